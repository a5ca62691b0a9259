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
        forward = type(module).forward
        if replacement := _replacement(forward):
            vars(module)["forward"] = partial(replacement, module)
        elif type(module).__name__.endswith("DeformableAttention"):
            # Its formula is an attribute, as in D-FINE, or a function beside it, as in RT-DETRv2.
            vars(module).update(_replacements(vars(module)))
            changes = _replacements(forward.__globals__) | {"torch_compilable_check": _unchecked}
            vars(module)["forward"] = partial(WithGlobals(forward, changes), module)


class WithGlobals:
    """A copy of a function, for which some names of its module stand for other things."""

    def __init__(self, function: Any, changes: Mapping[str, Any]) -> None:
        self._made_from = function, changes
        names = function.__globals__ | changes
        self._copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._copy(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return WithGlobals, self._made_from


def _unchecked(*_: object) -> None:
    """The layer checks shapes that its own model made. That waits for a GPU, and has no form in ONNX."""


def _replacements(named: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: _replacement(value) for name, value in named.items() if isinstance(value, FunctionType)}
    return {name: replacement for name, replacement in found.items() if replacement}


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
