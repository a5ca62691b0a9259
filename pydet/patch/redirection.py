"""Redirects the calls of a Python function, also through references that already exist.

Assigning to a module attribute would miss `from torchvision.ops import nms`, and the functions that existing
models have stored. So the function object stays, and its code is replaced.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from types import CodeType, FunctionType
from typing import Any

Replacement = Callable[..., Any]

# The new code runs with the original module's globals, so it looks up its replacement here. Entries are never
# removed, because another thread may be about to read one when the patch is undone.
DESTINATIONS: dict[str, Callable[..., Any]] = {}


class UnexpectedTarget(Exception):
    """What was to be replaced is missing, or is not what the replacement was written for."""


class MissingTarget(UnexpectedTarget):
    """It cannot be imported."""


@contextmanager
def redirected(
    target: str, replacement: Replacement, trial: Callable[[FunctionType, Replacement], None] | None = None
) -> Iterator[None]:
    """Turns calls of `target`, as in "module:Class.method", into `replacement(original, *arguments)`.

    `trial` is first given the original and the replacement, and may raise `UnexpectedTarget`.
    """
    parameters = list(inspect.signature(replacement).parameters)[1:]
    function = _find(target, parameters)
    original = _copy(function)
    if trial:
        trial(original, replacement)
    DESTINATIONS[target] = partial(replacement, original)
    function.__wrapped__ = original  # type: ignore[attr-defined]  # so TorchScript reads the original's source
    function.__code__ = _forwarding_code(target, function.__name__, parameters)
    try:
        yield
    finally:
        function.__code__ = original.__code__
        del function.__wrapped__  # type: ignore[attr-defined]


def _find(target: str, parameters: list[str]) -> FunctionType:
    module, name = target.split(":")
    try:
        function = inspect.unwrap(pkgutil.resolve_name(target))
    except (ImportError, AttributeError):
        raise MissingTarget(f"{module} has no {name}") from None
    if not isinstance(function, FunctionType) or function.__module__ != module or function.__closure__:
        raise UnexpectedTarget(f"{module}.{name} has been replaced with {function!r}")
    found = list(inspect.signature(function).parameters)
    if found != parameters or function.__code__.co_argcount != len(parameters):
        raise UnexpectedTarget(f"{module}.{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")
    return function


def _copy(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    update_wrapper(copy, function)
    del copy.__wrapped__  # type: ignore[attr-defined]
    return copy


def _forwarding_code(target: str, name: str, parameters: list[str]) -> CodeType:
    """With the original's parameters, keywords and the function's own defaults work as they did."""
    arguments = ", ".join(parameters)
    source = (
        f"def {name}({arguments}):\n"
        f"    from {__name__} import DESTINATIONS\n"
        f"    return DESTINATIONS[{target!r}]({arguments})\n"
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, f"<pydet's patch of {target}>", "exec"), namespace)
    return namespace[name].__code__
