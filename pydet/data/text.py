"""Small text files that come with a model."""

from pathlib import Path

from pydet.errors import InputError

MAX_TEXT_BYTES = 4_000_000


def read_lines(path: Path, errors: str = "strict") -> list[str]:
    """The lines of a UTF-8 file, with or without a byte order mark, whatever its line ends."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES:,} bytes for a text file")
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors).split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def read_class_names(path: Path) -> list[str]:
    """The names in a file that has one a line. Blank lines name nothing."""
    return [name for line in read_lines(path) if (name := line.strip())]
