"""Text files: class names, network descriptions and labels."""

from pathlib import Path

from pydet.errors import InputError

MAX_TEXT_BYTES = 4_000_000


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes for a file of its kind")


def read_text(path: Path, errors: str = "strict", limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file, with or without a byte order mark, whatever its line ends."""
    check_size(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def read_lines(path: Path, errors: str = "strict", limit: int = MAX_TEXT_BYTES) -> list[str]:
    return read_text(path, errors, limit).split("\n")


def read_class_names(path: Path) -> list[str]:
    """The names in a file that has one a line. Blank lines name nothing."""
    return [name for line in read_lines(path) if (name := line.strip())]
