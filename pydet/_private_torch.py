"""All that pydet takes from torch's private API, each with a public way to go on without it.

The names are looked up once, on import. The public ways give the same results, a little more slowly.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

if TYPE_CHECKING:
    from torch._ops import OpOverload as Op
else:
    Op = Any

FOUND: dict[str, Any] = {}
"""Each private name below `torch`, and its value or else None."""


def _find(name: str) -> Any:
    value: Any = torch
    for part in name.split("."):
        value = getattr(value, part, None)
    FOUND[name] = value
    return value


_are_transforms_active = _find("_C._are_functorch_transforms_active")
_has_dual_level = _find("autograd.forward_ad._current_level") is not None
_has_exporting_flag = torch.__version__ < "2.12" and _find("compiler._is_exporting_flag") is not None
_included_keys = _find("_C._dispatch_tls_local_include_set")
_forcing_keys = _find("_C._ForceDispatchKeyGuard")
_register_builtin = _find("jit._builtins._register_builtin")
_get_schema = _find("_C._get_schema")
_scoped_library = _find("library._scoped_library")
_parse_key = _find("_C._dispatch_key_parse")
_assert_async = _find("_assert_async")
_foreach_lerp = _find("_foreach_lerp_")

is_tracing: Callable[[], bool] = _find("_C._is_tracing") or torch.jit.is_tracing
below_autograd: Callable[[], AbstractContextManager] = _find("_C._AutoDispatchBelowAutograd") or torch.no_grad


@torch.jit.unused
def is_transformed(tensors: list[Tensor]) -> bool:
    """Whether torch.func or forward-mode differentiation is at work. Neither can see into a compiled op."""
    if _are_transforms_active is not None and _has_dual_level:
        return _are_transforms_active() or forward_ad._current_level >= 0
    return not torch.compiler.is_compiling() and any(
        torch.func.debug_unwrap(tensor) is not tensor or forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )


def is_exporting() -> bool:
    """Under torch.compile, `is_exporting()` is always true before torch 2.12. The flag behind it is not."""
    compiler: Any = torch.compiler
    return compiler._is_exporting_flag if _has_exporting_flag else compiler.is_exporting()


def with_transforms(kernel: Callable[..., object]) -> Callable[..., object]:
    """Lets a Python kernel use torch.func. Any dispatch mode above the op turns that off."""
    if _forcing_keys is None or _included_keys is None:
        return kernel
    keys = torch.DispatchKey
    only_autocast = torch.DispatchKeySet(keys.AutocastCPU) | torch.DispatchKeySet(keys.AutocastCUDA)

    def call(*arguments: object) -> object:
        with _forcing_keys(_included_keys(), only_autocast):
            return kernel(*arguments)

    return call


def scriptable(op: Op) -> Op:
    """TorchScript knows only the packet of an op's overloads, which takes longer to call."""
    if _register_builtin is None:
        return op.overloadpacket
    _register_builtin(op, op.name().partition(".")[0])
    return op


def parameter_types(op: Op) -> dict[str, str] | None:
    """By name, as in {"rois": "Tensor"}. None if torch does not tell."""
    if _get_schema is None:
        return None
    name, _, overload = op.name().partition(".")
    return {parameter.name: str(parameter.type) for parameter in _get_schema(name, overload).arguments}


@contextmanager
def temporary_kernels(namespace: str) -> Iterator[Callable[..., None]]:
    """Gives `Library.impl`, for kernels that are removed again at the end."""
    if _scoped_library is not None:
        with _scoped_library(namespace, "IMPL") as library:
            yield library.impl
        return
    held = [torch.library.Library(namespace, "IMPL")]  # Its kernels go when nothing refers to it.
    try:
        yield lambda *arguments, **options: held[0].impl(*arguments, **options)
    finally:
        held.clear()


def kernel_for(op: Op, key: str) -> Any:
    """`torch.library.get_kernel`, also for the keys that `torch.DispatchKey` does not name. Or else None."""
    known = torch.DispatchKey.__members__.get(key) or (_parse_key and _parse_key(key))
    return known and torch.library.get_kernel(op, known)


def assert_on_device(holds: Tensor, message: str) -> None:
    """Without making the host wait."""
    if _assert_async is not None:
        _assert_async(holds, message)
    elif not holds:
        raise RuntimeError(message)


def lerp_each_(tensors: Sequence[Tensor], ends: Sequence[Tensor], weight: Any) -> None:
    if _foreach_lerp is not None:
        _foreach_lerp(tensors, ends, weight)
        return
    for tensor, end in zip(tensors, ends, strict=True):
        tensor.lerp_(end, weight)


def has_hooks(module: torch.nn.Module) -> bool:
    """True also if torch no longer tells."""
    kinds = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
    return any(getattr(module, kind, True) for kind in kinds)
