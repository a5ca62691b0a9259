"""Open Images: a table of boxes as fractions, whose classes are ids that another table names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.csv_file import Layout, heading_key, read_rows
from pydet.data.formats.labels import LARGEST_FRACTION, Entry, Labels, check_fractions, noting
from pydet.data.formats.table import each_row, object_in
from pydet.data.problems import Problem
from pydet.errors import InputError
from pydet.text import read_start

_CLASS_ID = re.compile(r"/[mg]/\w+", re.IGNORECASE)


def is_open_images(layout: Layout) -> bool:
    return {"imageid", "labelname", "xmin", "xmax"} <= set(map(heading_key, layout.header))


def read_open_images(path: Path, layout: Layout, tables: Sequence[Path], pictures: Finder) -> Labels:
    """Reads the table. Users download few of its millions of pictures, so missing ones are only counted."""
    labels, names = Labels("Open Images", []), _class_names(tables)
    entries, absent = dict[str, Entry](), set[str]()
    with noting(labels.problems):
        for place, _, cells in each_row(path, layout):
            image = cells["filename"]
            if image not in entries and image not in absent:
                if not pictures.knows(image):
                    absent.add(image)
                    continue
                entries[image] = Entry(place)
                entries[image].find_picture(image, path, pictures)
            if entry := entries.get(image):
                with entry.reading():
                    found = object_in(cells, place)
                    entry.objects.append(found._replace(name=names.get(found.name.lower(), found.name)))
    labels.entries = list(entries.values())
    # Other programs borrow these headings for pixels.
    fits = [max(found.box) <= LARGEST_FRACTION for entry in labels.entries for found in entry.objects]
    in_fractions = 2 * sum(fits) >= len(fits)
    for entry in labels.entries:
        entry.in_fractions = in_fractions
        with entry.reading():
            entry.objects = list(map(check_fractions, entry.objects)) if in_fractions else entry.objects
    if absent:
        message = f"{path}: {len(absent)} of its pictures, such as {min(absent)!r:.60}, were not found"
        labels.problems.append(Problem(f"{message}; their labels are left out"))
    return labels


def _class_names(tables: Sequence[Path]) -> dict[str, str]:
    """From class-descriptions-boxable.csv, classes.csv and their like."""
    names: dict[str, str] = {}
    for path in (path for path in tables if "class" in path.stem.lower()):
        with suppress(InputError):
            for _, row in read_rows(path, max(",;\t", key=read_start(path).count)):
                ids = [cell for cell in row if _CLASS_ID.fullmatch(cell)]
                texts = [cell for cell in row if cell and cell not in ids]
                names |= {ids[0].lower(): texts[0]} if ids and texts else {}
    return names
