"""Writing files without harm to those that are there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

PARTIAL_FILES = ".????????????????.partial"
"""Matches what `replacing` leaves behind if its process is killed."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once the block has succeeded."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def claim_new(path: Path) -> Path:
    """Creates dog.jpg, or dog-2.jpg and so on, empty. Exclusive creation means that no file is replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    choices = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    while True:
        choice = next(choices)
        try:
            choice.touch(exist_ok=False)
        except FileExistsError:
            continue
        return choice
