"""Writing files without harm to those that are there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

PARTIAL_FILES = ".????????????????.partial"
"""Matches what `replacing` leaves behind if its process is killed."""


def cache_folder() -> Path:
    from platformdirs import user_cache_path  # `pydet.ops` does without it.

    return Path(os.environ.get("PYDET_CACHE") or user_cache_path("pydet"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once the block has succeeded."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Gives dog.jpg, or dog-2.jpg and so on, to write to. No file is replaced, and a failure leaves none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        choice = path.with_stem(f"{path.stem}-{number}") if number > 1 else path
        with suppress(FileExistsError):
            choice.touch(exist_ok=False)
            break
    try:
        yield choice
    except BaseException:
        choice.unlink(missing_ok=True)
        raise
