"""CSV: a row for each object, with its picture, its class and its corners."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from pydet.data.formats.labels import (
    MAX_LABEL_BYTES,
    Entry,
    Labels,
    Object,
    flag,
    noting,
    number,
    stated_size,
)
from pydet.data.images import IMAGE_SUFFIXES
from pydet.data.problems import Problem
from pydet.data.text import read_text
from pydet.data.tree import Finder, as_path
from pydet.errors import InputError

# Each column's headings, the most telling first.
_HEADINGS = {
    "filename": ("filename", "file", "imagename", "imagepath", "filepath", "image", "path", "imageid"),
    "class": ("classname", "labelname", "class", "label", "category", "celltype", "name"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width",),
    "height": ("height",),
    "difficult": ("difficult",),
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NEEDED = ("filename", "class", *_CORNERS)
_WITHOUT_HEADER = ("filename", *_CORNERS, "class")
_ROWS_ABOVE_HEADER = 20
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")  # Three digits could be thousands.


def read_table(path: Path, pictures: Finder) -> Labels | None:
    """None for a table of another kind. A row with only a file name is a picture without objects."""
    text = read_text(path, limit=MAX_LABEL_BYTES)
    for delimiter in ",;\t":
        if layout := _layout(text, delimiter, path):
            break
    else:
        if path.stem.lower().endswith("labels"):
            raise InputError(f"{path}:1: expected a header with the columns {', '.join(_NEEDED)}")
        return None
    header_line, header, columns = layout

    labels, entries = Labels("CSV", []), dict[str, Entry]()
    with noting(labels.problems):
        for line, row in _rows(text, delimiter, path):
            if line <= header_line or row == header or not any(row):
                continue
            place = f"{path}:{line}"
            cells = {name: row[column] if column < len(row) else "" for name, column in columns.items()}
            if cells["filename"] not in entries:
                entries[cells["filename"]] = _entry(cells, place, path, pictures)
            entry = entries[cells["filename"]]
            with noting(entry.problems):
                if any(row[len(header) :]):
                    raise InputError(
                        f"{place}: has more than {len(header)} cells; quote any with {delimiter!r}"
                    )
                if any(cells[name] for name in _NEEDED[1:]):
                    entry.objects.append(_object(cells, place))
    labels.entries = list(entries.values())
    if not entries:
        labels.problems.append(Problem(f"{path}: has a header, but no rows"))
    return labels


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None


def _layout(text: str, delimiter: str, path: Path) -> tuple[int, Sequence[str], dict[str, int]] | None:
    """The header's line and cells, and where each column is."""
    for line, row in islice(_rows(text[:100_000], delimiter, path), _ROWS_ABOVE_HEADER):
        keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
        columns = {}
        for name, headings in _HEADINGS.items():
            if heading := next((heading for heading in headings if heading in keys), None):
                if keys.count(heading) > 1:
                    raise InputError(f"{path}:{line}: two columns are named {heading}")
                columns[name] = keys.index(heading)
        if columns.keys() >= set(_NEEDED):
            return line, row, columns
        if len(missing := [name for name in _NEEDED if name not in columns]) == 1:
            raise InputError(f"{path}:{line}: the header has no column {missing[0]}")
        if (
            line == 1
            and len(row) == len(_WITHOUT_HEADER)
            and as_path(row[0]).suffix.lower() in IMAGE_SUFFIXES
        ):
            return 0, _WITHOUT_HEADER, {name: column for column, name in enumerate(_WITHOUT_HEADER)}
    return None


def _entry(cells: dict[str, str], place: str, path: Path, pictures: Finder) -> Entry:
    entry = Entry(place, size=stated_size(cells.get("width"), cells.get("height")))
    if cells["filename"]:
        entry.find_picture(cells["filename"], path, pictures)
    else:
        entry.problems.append(Problem(f"{place}: the row names no picture", fatal=True))
    return entry


def _object(cells: dict[str, str], place: str) -> Object:
    x1, y1, x2, y2 = (number(_with_decimal_point(cells[name]), name, place) for name in _CORNERS)
    if not cells["class"]:
        raise InputError(f"{place}: the box has no class")
    return Object(cells["class"], (x1, y1, x2, y2), place, flag(cells.get("difficult"), "difficult", place))


def _with_decimal_point(cell: str) -> str:
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
