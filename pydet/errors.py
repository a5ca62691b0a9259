"""The errors that tell a user what to mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or an argument that cannot be used. The message is one line with the place and the cause."""


class MissingExtraError(ModuleNotFoundError):
    """A package of the `detectors` extra is not installed."""


@contextmanager
def detectors_extra() -> Iterator[None]:
    """Wraps imports of the `detectors` extra's packages, so that a missing one names its cure."""
    try:
        yield
    except ModuleNotFoundError as error:
        if isinstance(error, MissingExtraError) or (error.name or "").startswith("pydet"):
            raise
        raise MissingExtraError(
            f"this part of pydet needs {error.name}, which comes with the `detectors` extra: "
            'run pip install ".[detectors]" in pydet\'s source folder',
            name=error.name,
        ) from error


def printable(text: str) -> str:
    """Spells out control characters, which in a name could break the line or steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
