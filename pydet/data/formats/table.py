"""CSV: a row for each object, with its picture, its class and its corners."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.csv_file import CORNERS, NEEDED, Layout, read_rows
from pydet.data.formats.labels import Entry, Labels, Object, flag, noting, number, stated_size, turned
from pydet.data.formats.output import Detail, Format, Output, OutputPicture, new_file
from pydet.data.problems import Problem
from pydet.errors import InputError
from pydet.files import safe_name

Cells = dict[str, str]

# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
_LIKE_A_FORMULA = re.compile(r"'*[=+@-]")


def read_table(path: Path, layout: Layout, pictures: Finder) -> Labels:
    """A row with only a file name is a picture without objects."""
    labels, entries = Labels("CSV", []), dict[str, Entry]()
    with noting(labels.problems):
        for place, row, cells in each_row(path, layout):
            if cells["filename"] not in entries:
                entries[cells["filename"]] = _entry(cells, place, path, pictures)
            entry = entries[cells["filename"]]
            with entry.reading():
                if any(row[len(layout.header) :]):
                    cure = f"put quotes around values that contain {layout.delimiter!r}"
                    raise InputError(f"{place}: the row has more than {len(layout.header)} cells; {cure}")
                entry.splits |= _splits(cells, place)
                if any(cells[name] for name in NEEDED[1:]):
                    entry.objects.append(object_in(cells, place))
                if cells.get("confidence"):
                    entry.unread["scores"] += 1
    labels.entries = list(entries.values())
    if not entries:
        labels.problems.append(Problem(f"{path}: the file has a header, but no rows"))
    return labels


def each_row(path: Path, layout: Layout) -> Iterator[tuple[str, list[str], Cells]]:
    """Its place, all its cells, and those that pydet knows by name."""
    for line, row in read_rows(path, layout.delimiter):
        if line <= layout.line or row == layout.header or not any(row):
            continue
        cells = {name: row[column] if column < len(row) else "" for name, column in layout.columns.items()}
        if layout.has_decimal_commas:
            cells |= {name: cells[name].replace(",", ".") for name in (*CORNERS, "rotation") if name in cells}
        yield f"{path}:{line}", row, cells


def object_in(cells: Cells, place: str) -> Object:
    x1, y1, x2, y2 = (number(cells[name], name, place) for name in CORNERS)
    if not cells["class"]:
        raise InputError(f"{place}: the box has no class")
    # Open Images has -1 for "not known".
    difficult, crowd = (
        cells.get(name) != "-1" and flag(cells.get(name), name, place) for name in ("difficult", "crowd")
    )
    degrees = number(cells.get("rotation") or 0, "rotation", place)
    return turned(Object(_unescaped(cells["class"]), (x1, y1, x2, y2), place, difficult, crowd), degrees)


def _entry(cells: Cells, place: str, path: Path, pictures: Finder) -> Entry:
    entry = Entry(place, size=_picture_size(cells))
    if not cells["filename"]:
        entry.faults.append(f"{place}: the row has no file name")
    else:
        entry.find_picture(cells["filename"], path, pictures)
    return entry


def _picture_size(cells: Cells) -> tuple[float, float] | None:
    """Some tables give the box's own width and height."""
    size = stated_size(cells.get("width"), cells.get("height"))
    try:
        x1, y1, x2, y2 = (number(cells[name], name, "") for name in CORNERS)
    except InputError:
        return size
    is_the_boxs = size is not None and max(abs(x2 - x1 - size[0]), abs(y2 - y1 - size[1])) <= 1
    return None if is_the_boxs and max(x1, y1) > 1 else size


def _splits(cells: Cells, place: str) -> set[str]:
    if named := cells.get("split"):
        return {named}
    marks = {
        name: flag(cells[key], key, place)
        for name in ("train", "val", "test")
        if (key := f"is {name}") in cells
    }
    if marks and not any(marks.values()):
        return {"train" if "train" not in marks else "val" if "test" in marks else "test"}
    return {name for name, is_set in marks.items() if is_set}


def write_table(output: Output, folder: Path) -> None:
    """A file for each split. The last columns are there only if an object needs them."""
    annotations = output.annotations
    needed = {
        "difficult": any(one.difficult for one in annotations),
        "crowd": any(one.crowd for one in annotations),
        "score": any(one.score is not None for one in annotations),
    }
    header = ["filename", "width", "height", "class", *CORNERS, *(name for name in needed if needed[name])]
    for split, pictures in output.by_split().items():
        with new_file(folder / (f"{split}_labels.csv" if split else "labels.csv")) as text:
            table = csv.DictWriter(text, header, extrasaction="ignore", lineterminator="\n")
            table.writeheader()
            table.writerows(row for picture in pictures for row in _rows_of(picture, output.classes))


def _rows_of(picture: OutputPicture, classes: Sequence[str]) -> list[dict[str, object]]:
    width, height = picture.size
    shared: dict[str, object] = {"filename": picture.file.as_posix(), "width": width, "height": height}
    rows = [
        shared
        | dict(zip(CORNERS, one.box, strict=True))
        | {"class": _escaped(classes[one.label]), "score": one.score}
        | {"difficult": int(one.difficult), "crowd": int(one.crowd)}
        for one in picture.annotations
    ]
    return rows or [shared]


def _escaped(name: str) -> str:
    return f"'{name}" if _LIKE_A_FORMULA.match(name) else name


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'") if _LIKE_A_FORMULA.match(cell) else cell


CSV = Format(
    "CSV",
    picture_folder="images",
    write=write_table,
    holds=frozenset({Detail.DIFFICULT, Detail.CROWD, Detail.SCORES, Detail.FRACTIONS}),
    holds_split=lambda split: safe_name(split) == split,
)
