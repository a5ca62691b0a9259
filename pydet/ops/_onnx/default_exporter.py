"""Registers the translations with the exporter that is built on torch.export and onnxscript."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import ir, opset18

from pydet._private_torch import translate_to_onnx
from pydet.ops._onnx.graph import TORCH_DTYPES, Value, handles
from pydet.ops._registry import TRANSLATIONS, Kernel


class _Exporter:
    def node(self, operator: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int) -> Any:
        results = getattr(opset18, operator)(*inputs, **attributes)
        return results[0] if outputs == 1 and isinstance(results, Sequence) else results

    def constant(self, tensor: torch.Tensor) -> Any:
        return self.node("Constant", [], {"value": ir.tensor(tensor.numpy())}, 1)


def _operand(argument: Any) -> Any:
    if isinstance(argument, ir.Value) and argument.dtype is not None:
        return Value(_Exporter(), argument, TORCH_DTYPES[argument.dtype])
    return [_operand(item) for item in argument] if isinstance(argument, list | tuple) else argument


def _adapted(translation: Kernel) -> Callable[..., Any]:
    def translate(*arguments: Any, **options: Any) -> Any:
        return handles(translation(*_operand(arguments), **options))

    return translate


for _op, _translation in TRANSLATIONS.items():
    translate_to_onnx(_op, _adapted(_translation))
