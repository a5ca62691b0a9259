"""The rows of a CSV file, and what each of its columns holds."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pydet.data.formats.labels import DECIMAL_COMMA, NotLabelsError
from pydet.data.split_names import is_only_a_split
from pydet.data.tree import names_a_picture
from pydet.errors import InputError
from pydet.text import open_text, read_start

MAX_CSV_BYTES = 4_000_000_000

CORNERS = ("xmin", "ymin", "xmax", "ymax")
NEEDED = ("filename", "class", *CORNERS)

# Each column's headings, the most telling first.
_HEADINGS = {
    "filename": ("filename", "file", "imagename", "imagepath", "filepath", "image", "path", "imageid"),
    "class": ("classname", "labelname", "class", "label", "category", "celltype", "name"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("imagewidth", "imgwidth", "width"),
    "height": ("imageheight", "imgheight", "height"),
    "difficult": ("difficult", "isdifficult", "ignore"),
    "crowd": ("iscrowd", "isgroupof", "crowd"),
    "rotation": ("rotation",),
    "confidence": ("score", "confidence"),
    "split": ("split", "datasplit", "splitname", "subset", "partition"),
    "is train": ("istrain", "istraining"),
    "is val": ("isval", "isvalid", "isvalidation"),
    "is test": ("istest",),
}
_SIZE = ("width", "height")
# Each cell after the file name is a number (n) or text (t). Where both fit, the class is last.
_WITHOUT_HEADER = {
    "nnnn[nt]": (*CORNERS, "class"),
    "nnnn[nt]n": (*CORNERS, "class", "confidence"),
    "nnnntnn": (*CORNERS, "class", *_SIZE),
    "nnnnnt": (*CORNERS, "confidence", "class"),
    "tnnnn": ("class", *CORNERS),
    "nntnnnn": (*_SIZE, "class", *CORNERS),
}
_ROWS_ABOVE_HEADER = 20


class Layout(NamedTuple):
    """How a table is laid out.

    Attributes:
        line: The header's, or 0.
        columns: The places of those that pydet knows.
        has_decimal_commas: Whether some of its corners show that 1,234 is no thousand.
    """

    delimiter: str
    line: int
    header: Sequence[str]
    columns: dict[str, int]
    has_decimal_commas: bool


def find_layout(path: Path) -> Layout:
    """Raises NotLabelsError for a table of another kind."""
    start, fewest_missing, line = read_start(path), list(NEEDED), 1
    for delimiter in ",;\t":
        rows = []
        with suppress(InputError):
            for number, row in _rows(io.StringIO(start), delimiter, path):
                rows += [(number, row)] if any(row) else []
        of_pictures = takewhile(lambda row: any(map(names_a_picture, row[:2])), (row for _, row in rows))
        if names := next(filter(None, map(_unnamed_columns, of_pictures)), None):
            columns = {name: place for place, name in enumerate(names)}
            return Layout(delimiter, 0, names, columns, _has_decimal_commas(rows, columns))
        for index, (number, row) in enumerate(rows[:_ROWS_ABOVE_HEADER]):
            columns = _named_columns(row)
            if not (missing := [name for name in NEEDED if name not in columns]):
                _refuse_repeats(row, columns, f"{path}:{number}")
                body = [cells for _, cells in rows[index + 1 :] if len(cells) == len(row)]
                columns = _split_column(body, columns) | columns
                return Layout(delimiter, number, row, columns, _has_decimal_commas(rows, columns))
            if len(missing) < len(fewest_missing):
                fewest_missing, line = missing, number
    if len(fewest_missing) == len(NEEDED):
        raise NotLabelsError(f"{path}:1: expected a header with the columns {', '.join(NEEDED)}")
    lacking = ", ".join(fewest_missing)
    raise NotLabelsError(f"{path}:{line}: the header has no column {lacking}", len(fewest_missing) == 1)


def read_rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with open_text(path, MAX_CSV_BYTES) as file:
        yield from _rows(file, delimiter, path)


def heading_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _rows(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None


def _named_columns(row: Sequence[str]) -> dict[str, int]:
    keys = list(map(heading_key, row))
    return {
        name: keys.index(heading)
        for name, headings in _HEADINGS.items()
        if (heading := next((heading for heading in headings if heading in keys), None))
    }


def _refuse_repeats(header: Sequence[str], columns: dict[str, int], place: str) -> None:
    keys = list(map(heading_key, header))
    for column in columns.values():
        if keys.count(keys[column]) > 1:
            raise InputError(f"{place}: two columns are named {keys[column]}")


def _split_column(body: Sequence[Sequence[str]], known: dict[str, int]) -> dict[str, int]:
    """Whatever its heading, a column that holds only names of splits tells the split."""
    for column, cells in enumerate(zip(*body, strict=True)):
        if column not in known.values() and any(cells) and all(map(is_only_a_split, set(cells) - {""})):
            return {"split": column}
    return {}


def _has_decimal_commas(rows: Iterable[tuple[int, Sequence[str]]], columns: dict[str, int]) -> bool:
    places = [columns[name] for name in CORNERS]
    return any(DECIMAL_COMMA.fullmatch(row[at]) for _, row in rows for at in places if at < len(row))


def _unnamed_columns(row: Sequence[str]) -> tuple[str, ...]:
    """What a row's cells are, if it is a box in a table without a header. A split may be first or last."""
    cells = row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]
    if len(cells) < len(NEEDED):
        return ()
    before = ("split",) if is_only_a_split(cells[0]) else ()
    after = ("split",) if len(cells) > len(NEEDED) and not before and is_only_a_split(cells[-1]) else ()
    name, *values = cells[len(before) : len(cells) - len(after)]
    if not names_a_picture(name):
        return ()
    kinds = "".join("n" if re.fullmatch(r"[-+.,\deE]*\d\.?", cell) else "t" for cell in values)
    names = next((names for pattern, names in _WITHOUT_HEADER.items() if re.fullmatch(pattern, kinds)), None)
    return (*before, "filename", *names, *after) if names else ()
