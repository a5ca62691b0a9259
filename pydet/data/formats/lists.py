"""Lists that name a split's pictures, one a line: VOC's ImageSets/Main/val.txt and darknet's train.txt."""

from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.labels import MAX_LABEL_BYTES
from pydet.data.problems import Problem
from pydet.data.split_names import split_in
from pydet.data.tree import as_path
from pydet.text import read_lines, read_start

_LINES_TRIED = 20


def split_listed_in(path: Path, pictures: Finder) -> str | None:
    """The split that a file lists. VOC's lists for one class (cat_val.txt) or other tasks are not splits."""
    folders = [part.lower() for part in path.parent.parts[-2:]]
    if path.suffix.lower() != ".txt" or pictures.has_namesake(path):
        return None
    if folders[0] == "imagesets" and folders[-1] != "main":
        return None
    split = split_in(path.stem)
    if split == path.stem or ("imagesets" in folders and "_" not in path.stem):
        return path.stem
    lines = read_start(path).split("\n")[:_LINES_TRIED] if split else []
    names = (as_path(line).name for line in lines)
    return split if any(pictures.knows(name) for name in names if name) else None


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
