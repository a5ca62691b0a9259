"""While `torch.onnx.export` runs, each op gives way to a translation in plain PyTorch and standard nodes.

Neither exporter looks for plug-ins. Both trace the model through the dispatcher, so a translation is a kernel
for the dispatch keys that only tracing turns on. Other calls never meet it.
"""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from pydet._private_torch import Op, is_tracing, kernel_for
from pydet.ops._arguments import first_tensor

_ATTRIBUTE_SUFFIXES = {int: "i", list: "i", float: "f", str: "s"}
_OPSET = 18

_kernels = torch.library.Library("pydet", "IMPL")  # They last as long as this object.


def translate(op: Op, translation: Callable[..., Any]) -> None:
    usual, traced = kernel_for(op, "PythonTLSSnapshot"), kernel_for(op, "Tracer")

    def for_the_default_exporter(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        # It traces twice. The first time it records each op whole, and the second time it functionalizes.
        if is_running() and type(first_tensor(arguments)).__name__ == "FunctionalTensor":
            return translation(*arguments)
        return usual.call_boxed(keys, *arguments)

    def for_torchscript(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        real = traced.call_boxed(keys, *arguments)
        if not is_running():
            return real
        results = translation(*arguments)
        # The model is traced with the values that it would really have.
        for result, value in zip(
            *([r] if isinstance(r, Tensor) else r for r in (results, real)), strict=True
        ):
            result.data = value.data
        return results

    _kernels.impl(op, for_the_default_exporter, "PythonTLSSnapshot", with_keyset=True)
    if traced is not None:
        _kernels.impl(op, for_torchscript, "Tracer", with_keyset=True)


@torch.jit.unused
def is_running() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"pydet.ops.{what} cannot be exported to ONNX")


def node(operator: str, inputs: list[Tensor], like: Tensor, **attributes: Any) -> Tensor:
    """The output of a standard ONNX operator. Tracing goes on with `like`, which is not in the file."""
    if is_tracing():
        return _TracedNode.apply(operator, attributes, like, *inputs)
    return torch.onnx.ops.symbolic(
        operator, inputs, attributes, dtype=like.dtype, shape=like.shape, version=_OPSET
    )


class _TracedNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: str, attributes: dict[str, Any], like: Tensor, *inputs: Tensor) -> Tensor:
        return like.clone()

    @staticmethod
    def symbolic(graph: Any, operator: str, attributes: dict[str, Any], like: Any, *inputs: Any) -> Any:
        typed = {f"{name}_{_ATTRIBUTE_SUFFIXES[type(value)]}": value for name, value in attributes.items()}
        return graph.op(operator, *inputs, **typed).setType(
            like.type().with_sizes([None] * like.type().dim())
        )
