"""What is wrong with a dataset. Problems are gathered, so that one pass can list them all."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from pydet.errors import InputError

_MOST_WARNINGS = 50


class Problem(NamedTuple):
    """The message starts with the place. A fatal problem leaves the labels' meaning in doubt."""

    message: str
    fatal: bool = False

    @classmethod
    def of(cls, error: InputError | OSError) -> "Problem":
        if isinstance(error, OSError):
            return cls(f"{error.filename}: {error.strerror}", fatal=True)
        return cls(str(error), fatal=True)


def report(problems: Sequence[Problem]) -> None:
    """Raises the first fatal problem, or else warns of the others."""
    if fatal := [problem.message for problem in problems if problem.fatal]:
        more = f" ({len(fatal)} errors in all, which `pydet data` lists)" if len(fatal) > 1 else ""
        raise InputError(fatal[0] + more)
    for problem in problems[:_MOST_WARNINGS]:
        warnings.warn(problem.message, stacklevel=3)
    if len(problems) > _MOST_WARNINGS:
        warnings.warn(f"{len(problems)} problems in all, which `pydet data` lists", stacklevel=3)
