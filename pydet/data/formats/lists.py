"""Lists that name a split's pictures, one a line: VOC's ImageSets/Main/val.txt and darknet's train.txt."""

from pathlib import Path

from pydet.data.formats.labels import MAX_LABEL_BYTES
from pydet.data.problems import Problem
from pydet.data.splits import split_in
from pydet.data.text import read_lines
from pydet.data.tree import Finder


def names_a_split(path: Path) -> bool:
    """VOC's lists for single classes, as cat_val.txt, and for its other tasks, are no splits."""
    folders = [part.lower() for part in path.parent.parts[-2:]]
    if path.suffix.lower() != ".txt" or (folders[0] == "imagesets" and folders[-1] != "main"):
        return False
    return split_in(path.stem) == path.stem or ("imagesets" in folders and "_" not in path.stem)


def read_list(path: Path, pictures: Finder, problems: list[Problem]) -> list[Path]:
    images = []
    for line, text in enumerate(read_lines(path, limit=MAX_LABEL_BYTES), start=1):
        if not text.strip():
            continue
        if image := pictures.named(text, path):
            images.append(image)
        else:
            problems.append(Problem(f"{path}:{line}: there is no picture {text.strip()!r:.200}"))
    return images
