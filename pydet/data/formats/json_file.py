"""Reads JSON. A file is often one long line, so messages locate a value by its path of indices."""

import json
from pathlib import Path
from typing import Any

from pydet.data.formats.labels import MAX_LABEL_BYTES, Point, number
from pydet.errors import InputError
from pydet.text import check_size

Record = dict[str, Any]


def read_json(path: Path) -> Any:
    check_size(path, MAX_LABEL_BYTES)
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON: {error.msg}, column {error.colno}"
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON is nested too deeply, or a number in it is too long") from None


def records(parent: Record, key: str, above: str) -> list[tuple[str, Record]]:
    """The records under a key, each with its location for messages, which starts with `above`.

    A value of another type becomes an empty record, so that it fails alone.
    """
    found = parent.get(key) or []
    if not isinstance(found, list):
        raise InputError(f"{above}{key} must be a list of objects")
    return [(f"{above}{key}[{index}]", as_record(record)) for index, record in enumerate(found)]


def as_record(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def numbers(values: Any, name: str, place: str) -> list[float]:
    if not isinstance(values, list):
        raise InputError(f"{place}: {name} must be a list of numbers, got {values!r:.60}")
    return [number(value, name, place) for value in values]


def points(values: Any, place: str) -> list[Point]:
    if not (isinstance(values, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in values)):
        raise InputError(f"{place}: points must be a list of [x, y], got {values!r:.60}")
    return [(number(x, "x", place), number(y, "y", place)) for x, y in values]
