"""Names and writes files without harm to those that are there."""

import fcntl
import os
import re
import secrets
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

PARTIAL_FILES = ".????????????????.partial"
"""Matches what `replacing` leaves behind if its process is killed."""


def cache_folder() -> Path:
    from platformdirs import user_cache_path  # `pydet.ops` does without it.

    return Path(os.environ.get("PYDET_CACHE") or user_cache_path("pydet"))


def try_to_lock(descriptor: int) -> bool:
    """False if another holds the lock. It lasts until the file is closed or the process ends."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # Some network file systems have no locks.
    return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once the block has succeeded."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with naming(path, str(partial)):
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def naming(path: Path, alias: str | None = None) -> Iterator[None]:
    """An error in the block names `path`, if it has no file or only `alias`. A full disk's has none."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, alias):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def numbered(path: Path, first: int = 1) -> Iterator[Path]:
    """dog.jpg, dog-2.jpg, dog-3.jpg and so on."""
    return (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(first))


@contextmanager
def creating(path: Path, tried: Counter[Path] | None = None) -> Iterator[Path]:
    """Gives dog.jpg, or dog-2.jpg and so on, to write to. No file is replaced, and a failure leaves none.

    Args:
        tried: One counter for all calls, so that each goes on from the last number that its name had.
    """
    tried = Counter() if tried is None else tried
    path.parent.mkdir(parents=True, exist_ok=True)
    for choice in numbered(path, 1 + tried[path]):
        with suppress(FileExistsError):
            choice.touch(exist_ok=False)
            break
        tried[path] += 1
    try:
        with naming(choice):
            yield choice
    except BaseException:
        choice.unlink(missing_ok=True)
        raise


_MOST_BYTES = 200  # Of 255, which leaves room for a number and an extension.
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def safe_name(text: str) -> str:
    """Never a path, and never hidden. Text that is a good name already stays as it is."""
    name = "".join(letter if letter.isprintable() else "_" for letter in text)
    name = _UNSAFE.sub("_", name.encode()[:_MOST_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _WINDOWS_DEVICE.match(name) else name


class UniqueNames:
    """Gives dog, then dog-2 and so on. Dog and dog count as one name, as they do on Windows and macOS."""

    def __init__(self) -> None:
        self._uses = Counter[str]()

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._uses

    def take(self, text: str) -> str:
        name = wanted = safe_name(text)
        while name in self:
            self._uses[_key(wanted)] += 1
            name = f"{wanted}-{self._uses[_key(wanted)]}"
        self._uses[_key(name)] = 1
        return name


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
