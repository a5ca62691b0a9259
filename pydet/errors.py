"""The errors that tell a user what to mend."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_MOST_CAUSES = 10
_LONGEST_CAUSE = 200


class InputError(ValueError):
    """A file or an argument that cannot be used. The message is one line with the place and the cause."""


class MissingExtraError(ModuleNotFoundError):
    """A package of an extra is not installed."""


@contextmanager
def detectors_extra() -> Iterator[None]:
    """Wraps imports of the `detectors` extra's packages, so that a missing one names its cure."""
    try:
        yield
    except ModuleNotFoundError as error:
        if isinstance(error, MissingExtraError) or (error.name or "").startswith("pydet"):
            raise
        raise _missing("this part of pydet", error.name, "detectors") from error


def check_extra(purpose: str, package: str, extra: str) -> None:
    """Refuses work that would fail later for want of a package, without importing it."""
    if find_spec(package) is None:
        raise _missing(purpose, package, extra)


def _missing(purpose: str, package: str | None, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{purpose} needs {package}, which comes with the `{extra}` extra: "
        f'run pip install ".[{extra}]" in pydet\'s source folder',
        name=package,
    )


def cause_of(error: BaseException) -> str:
    """One line for another library's error, with the first cause that it was raised from."""
    root = error
    for _ in range(_MOST_CAUSES):
        root = root.__cause__ or (root if root.__suppress_context__ else root.__context__) or root
    lines = (" ".join(str(one).split())[:_LONGEST_CAUSE] or type(one).__name__ for one in (error, root))
    return ": ".join(dict.fromkeys(lines))


def printable(text: str) -> str:
    """Spells out control characters, which in a name could break the line or steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
