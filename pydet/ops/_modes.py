"""Which of PyTorch's modes a call is made in. Only private parts of torch can tell."""

from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad


@torch.jit.unused
def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work. Neither can see into a compiled op."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@torch.jit.unused
def may_need_gradient(requires_grad: bool) -> bool:
    """Whether autograd must see a call. A recorded graph may be trained later, whatever it is given now."""
    return (
        (requires_grad and torch.is_grad_enabled()) or torch.compiler.is_compiling() or torch._C._is_tracing()
    )


def call_lightly(op: torch._ops.OpOverload, requires_grad: bool, *arguments: object) -> Any:
    """Calls an op, passing over its autograd layer where possible: that takes as long as a small kernel."""
    if may_need_gradient(requires_grad):
        return op(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


def with_transforms(kernel: Callable[..., object]) -> Callable[..., object]:
    """Lets a Python kernel use torch.func. Any dispatch mode above the op turns that off."""
    only_autocast = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)

    def call(*arguments: object) -> object:
        with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), only_autocast):
            return kernel(*arguments)

    return call
