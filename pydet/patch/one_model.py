"""The replacements of `patch_transformers` for the modules of one model. Other models stay as they are."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any

from torch import nn

from pydet.patch import deformable, hungarian, hungarian_trial
from pydet.patch.redirection import UnexpectedTarget

_FAMILIES = (deformable.REPLACEMENTS, deformable.compare), (hungarian.REPLACEMENTS, hungarian_trial.compare)


def use_kernels(model: nn.Module) -> None:
    """Gives its matchers and deformable attention to pydet's operators."""
    for module in model.modules():
        if replacement := _replacement(type(module).forward):
            vars(module)["forward"] = partial(replacement, module)
        for name, value in vars(module).items():  # D-FINE keeps its attention function as an attribute.
            if isinstance(value, FunctionType) and (replacement := _replacement(value)):
                vars(module)[name] = replacement


@cache
def _replacement(function: FunctionType) -> Callable[..., Any] | None:
    """None if there is none, or if this version of transformers has another formula."""
    target = f"{function.__module__}:{function.__qualname__}"
    for replacements, compare in _FAMILIES:
        if target in replacements:
            try:
                compare(function, replacements[target])
            except UnexpectedTarget:
                return None
            return partial(replacements[target], function)
    return None


def with_globals(function: FunctionType, changes: Mapping[str, Any]) -> FunctionType:
    """A copy of the function, for which some names of its module stand for other things."""
    return FunctionType(
        function.__code__, function.__globals__ | dict(changes), argdefs=function.__defaults__
    )
