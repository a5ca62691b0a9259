"""Registers a compiled op with PyTorch: fake tensors, other devices, autograd and ONNX."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from pydet._private_torch import Op, below_autograd, is_tracing, scriptable
from pydet.ops import _library, _onnx
from pydet.ops._arguments import check_same_device, first_tensor

Kernel = Callable[..., Any]

DECLARED: list[Op] = []

_kernels = torch.library.Library("pydet", "IMPL")  # They last as long as this object.


class Gradient(NamedTuple):
    """As `torch.library.register_autograd` takes them."""

    setup_context: Callable[..., None]
    backward: Kernel


def declare(
    name: str,
    *,
    fake: Kernel,
    twin: Kernel | None = None,
    gradient: Gradient | None = None,
    onnx: Kernel | None = None,
    is_compiled: bool = True,
) -> Op:
    """Registers the op `name` or `name.overload`, and returns it. Each function takes the op's parameters.

    Args:
        fake: Returns empty results of the right shape, dtype and strides. It must name each tensor parameter.
        twin: The same op in plain PyTorch, for devices that have no compiled kernel. Without it, the tensors
            are copied to the CPU and back.
        onnx: The op as ONNX can express it. Without it, export raises an error.
        is_compiled: False if `twin` is the only kernel.
    """
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.pydet, packet), overload or "default")
    names = list(inspect.signature(fake).parameters)
    torch.library.register_fake(op, _on_one_device(fake, names))
    _kernels.impl(op, _on_one_device(twin or _through_the_cpu(op), names), "CompositeExplicitAutograd")
    if is_compiled and _library.cuda_problem() is not None:
        _kernels.impl(op, _refuse_cuda, "CUDA")
    if gradient:
        torch.library.register_autograd(op, gradient.backward, setup_context=gradient.setup_context)
    _onnx.translate(op, onnx or (lambda *_: _onnx.refuse(packet)))
    DECLARED.append(op)
    return scriptable(op)


def saving_tensors(count: int) -> Callable[..., None]:
    """The `setup_context` of an op that takes so many tensors and then its options."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.options = inputs[count:]

    return save


def backward_kernel(op: Op, twin: Kernel) -> Kernel:
    """Backward ops have no derivatives, so their twins run when a graph of the gradient is recorded."""
    return twin if torch.is_grad_enabled() else op


@torch.jit.unused
def may_need_gradient(requires_grad: bool) -> bool:
    """Whether autograd must see a call. A recorded graph may be trained later, whatever it is given now."""
    return (requires_grad and torch.is_grad_enabled()) or torch.compiler.is_compiling() or is_tracing()


@torch.jit.unused
def note_change(tensor: Tensor) -> None:
    """Lets autograd notice if it has saved a tensor that a kernel has since overwritten."""
    torch.autograd.graph.increment_version(tensor)


def call_lightly(op: Op, requires_grad: bool, *arguments: object) -> Any:
    """Calls an op, and skips its autograd layer if possible: that layer takes as long as a small kernel."""
    if may_need_gradient(requires_grad):
        return op(*arguments)
    with below_autograd():
        return op(*arguments)


def _on_one_device(kernel: Kernel, names: list[str]) -> Kernel:
    """Refuses tensors on several devices, as the compiled kernels do."""

    def checked(*arguments: Any) -> object:
        for name, value in zip(names, arguments, strict=False):  # Trailing defaults are not passed.
            for tensor in value if isinstance(value, list) else [value]:
                if isinstance(tensor, Tensor):
                    check_same_device(names[0], first_tensor(arguments), name, tensor)
        return kernel(*arguments)

    return checked


def _through_the_cpu(op: Op) -> Kernel:
    return lambda *arguments: _moved(op(*_moved(arguments, "cpu")), first_tensor(arguments).device)


def _moved(values: Any, device: torch.device | str) -> Any:
    if isinstance(values, list | tuple):
        return type(values)(_moved(value, device) for value in values)
    return values.to(device) if isinstance(values, Tensor) else values


def _refuse_cuda(*_: object) -> NoReturn:
    raise RuntimeError(_library.cuda_problem())
