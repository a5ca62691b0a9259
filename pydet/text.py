"""Text files: class names, network descriptions and labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from pydet.errors import InputError

MAX_TEXT_BYTES = 4_000_000

_START_LETTERS = 100_000


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path}: the file is larger than the limit of {limit:,} bytes for its type")


@contextmanager
def open_text(path: Path, limit: int, errors: str = "strict") -> Iterator[TextIO]:
    """A UTF-8 file, with or without a byte order mark, whatever its line ends."""
    check_size(path, limit)
    with path.open(encoding="utf-8-sig", errors=errors) as file:
        try:
            yield file
        except UnicodeDecodeError as error:
            byte = cast(BinaryIO, file.buffer).tell() - len(error.object) + error.start
            raise InputError(f"{path}: byte {byte} is not UTF-8; save the file as UTF-8") from None


def read_text(path: Path, errors: str = "strict", limit: int = MAX_TEXT_BYTES) -> str:
    with open_text(path, limit, errors) as file:
        return file.read()


def read_start(path: Path) -> str:
    """The start of a file in any encoding. Its ASCII is right, which is enough to tell the file's kind."""
    with path.open(encoding="utf-8-sig", errors="ignore") as file:
        return file.read(_START_LETTERS).replace("\0", "")


def read_lines(path: Path, errors: str = "strict", limit: int = MAX_TEXT_BYTES) -> list[str]:
    return read_text(path, errors, limit).split("\n")


def read_class_names(path: Path) -> list[str]:
    """The names in a file that has one a line. Blank lines name nothing."""
    return [name for line in read_lines(path) if (name := line.strip())]
