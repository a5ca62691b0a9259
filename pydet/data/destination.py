"""The folder to write a dataset into. It gets a whole dataset or none, even if the process is killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydet.errors import InputError
from pydet.files import try_to_lock

_UNFINISHED = ".unfinished"  # `read_dataset` does not look into hidden folders.
_JOURNAL = "moving"  # Locked while its process lives. It lists what is being moved out of _UNFINISHED.


def check_free(out: Path) -> None:
    """Raises unless `out` is new, or holds at most what an unfinished run has left."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file; choose a new or empty folder")
    ours = {out / _UNFINISHED, *_half_moved(out)}
    if out.is_dir() and (first := next((path for path in out.iterdir() if path not in ours), None)):
        raise InputError(f"{out}: the folder already contains {first.name}; choose a new or empty folder")


@contextmanager
def unfinished_folder(out: Path) -> Iterator[Path]:
    """An empty folder in `out`, which is removed with all that `move_out` has not taken from it."""
    is_new, folder = not out.exists(), out / _UNFINISHED
    folder.mkdir(parents=True, exist_ok=True)
    if folder.is_symlink():
        raise InputError(f"{folder}: this is a link; choose a new or empty folder")
    with (folder / _JOURNAL).open("a") as journal:
        if not try_to_lock(journal.fileno()):
            raise InputError(f"{out}: another process is writing a dataset there")
        try:
            _clear(out)
            yield folder
        finally:
            _clear(out)
            shutil.rmtree(folder, ignore_errors=True)
            if is_new and not any(out.iterdir()):
                out.rmdir()


def move_out(folder: Path, last: str) -> None:
    """The pictures go last, since labels without any picture cannot be read as a dataset."""
    out = folder.parent
    names = sorted(
        {path.name for path in folder.iterdir()} - {_JOURNAL}, key=lambda name: (name == last, name)
    )
    if taken := [name for name in names if (out / name).exists()]:
        raise InputError(
            f"{out / taken[0]}: this was created while the dataset was being written, and is not overwritten"
        )
    (folder / _JOURNAL).write_text("\n".join(names), "utf-8")
    for name in names:
        (folder / name).rename(out / name)


def _half_moved(out: Path) -> list[Path]:
    """What is in `out` of a dataset whose other files never followed."""
    folder = out / _UNFINISHED
    names = set(
        (folder / _JOURNAL).read_text("utf-8", "replace").splitlines() if (folder / _JOURNAL).exists() else ()
    )
    waiting = {name for name in names if (folder / name).exists()}
    return [path for path in out.iterdir() if path.name in names - waiting] if waiting else []


def _clear(out: Path) -> None:
    journal = out / _UNFINISHED / _JOURNAL
    for path in _half_moved(out):
        path.rename(journal.with_name(path.name))
    journal.write_bytes(b"")
    for path in set(journal.parent.iterdir()) - {journal}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
