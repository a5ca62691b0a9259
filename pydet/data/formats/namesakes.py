"""Keeps the labels of a missing picture from another picture of the same name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.labels import Entry
from pydet.data.tree import as_path


def return_borrowed_pictures(entries: Sequence[Entry], pictures: Finder) -> None:
    """Pictures get moved, renamed and converted, so a loose match is accepted. Here it yields to a close one.

    If other labels call a folder cam2, those that say cam1 mean another folder. If other labels say a.jpg,
    those that say a.png mean another picture.
    """
    matches = []
    called_by_name: dict[Path, set[str]] = defaultdict(set)
    named_exactly = set()
    for entry in entries:
        if entry.image is not None and entry.reference is not None:
            written, near = entry.reference
            said, actual = pictures.folder_names(near, written), pictures.folder_names(entry.image)
            is_exact = as_path(written).name in (entry.image.name, entry.image.stem) and (
                near.stem == entry.image.stem or str(near) != entry.place
            )
            called_by_name[entry.image.parent] |= said & actual
            named_exactly |= {entry.image} if is_exact else set()
            matches.append((entry, entry.image, written, said, actual, is_exact))

    for entry, image, written, said, actual, is_exact in matches:
        means_another_folder = said - actual and called_by_name[image.parent] - said
        if means_another_folder or (image in named_exactly and not is_exact):
            entry.lacks_picture(written)
