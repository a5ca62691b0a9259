"""A few lines of notation for ONNX graphs, so that one translation serves both exporters.

It uses only operators whose inputs and attributes are the same in every opset from 16 on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import torch

ONNX_DTYPES = {
    torch.float32: 1,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}
TORCH_DTYPES = {code: dtype for dtype, code in ONNX_DTYPES.items()}


class Exporter(Protocol):
    def node(self, operator: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int) -> Any:
        """Adds a node, and returns its output, or a sequence if there are several."""

    def constant(self, tensor: torch.Tensor) -> Any: ...


@dataclass(frozen=True)
class Value:
    """A tensor in the graph. A Python number or list beside it becomes a constant of its dtype."""

    exporter: Exporter
    handle: Any
    dtype: torch.dtype

    def apply(
        self, operator: str, *others: Operand, dtype: torch.dtype | None = None, **attributes: Any
    ) -> Value:
        """The output of a node whose first input is this value. By default it has the same dtype."""
        handle = self.exporter.node(operator, self._handles(others), attributes, 1)
        return Value(self.exporter, handle, dtype or self.dtype)

    def constant(self, numbers: float | Sequence[float], dtype: torch.dtype | None = None) -> Value:
        tensor = torch.tensor(numbers, dtype=dtype or self.dtype)
        return Value(self.exporter, self.exporter.constant(tensor), tensor.dtype)

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=ONNX_DTYPES[dtype])

    def __add__(self, other: Operand) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("Div", other)

    def __and__(self, other: Value) -> Value:
        return self.apply("And", other)

    def __gt__(self, other: Operand) -> Value:
        return self.apply("Greater", other, dtype=torch.bool)

    def __ge__(self, other: Operand) -> Value:
        return self.apply("GreaterOrEqual", other, dtype=torch.bool)

    def equals(self, other: Operand) -> Value:
        return self.apply("Equal", other, dtype=torch.bool)

    def maximum(self, *others: Operand) -> Value:
        return self.apply("Max", *others)

    def minimum(self, *others: Operand) -> Value:
        return self.apply("Min", *others)

    def where(self, condition: Value, otherwise: Operand) -> Value:
        return condition.apply("Where", self, self._value(otherwise), dtype=self.dtype)

    def is_finite_row(self, count: int) -> Value:
        """Whether all `count` numbers along the last axis are finite."""
        # Not sum(-1), which has the wrong shape for an empty tensor in ONNX Runtime 1.23 and earlier.
        return reduce(Value.__add__, (self - self).columns(count)).equals(0)

    def sum(self, axis: int) -> Value:
        return self.apply("ReduceSum", self.integers(axis), keepdims=0)

    def size(self, axis: int) -> Value:
        """The length of an axis, as a scalar."""
        return self.shape().select(0, axis)

    def shape(self) -> Value:
        return self.apply("Shape", dtype=torch.int64)

    def integers(self, *entries: Value | int) -> Value:
        """A list of int64, such as a shape, from scalars."""
        parts = [e.unsqueeze(0) if isinstance(e, Value) else self.constant([e], torch.int64) for e in entries]
        return concatenate(parts, 0)

    def reshape(self, *sizes: Value | int) -> Value:
        return self.apply("Reshape", self.integers(*sizes), allowzero=1)

    def unsqueeze(self, axis: int) -> Value:
        return self.apply("Unsqueeze", self.integers(axis))

    def select(self, axis: int, index: Value | int | list[int]) -> Value:
        index = index if isinstance(index, Value) else self.constant(index, torch.int64)
        return self.apply("Gather", index, axis=axis)

    def columns(self, count: int) -> list[Value]:
        return [self.select(-1, column) for column in range(count)]

    def zeros(self, *sizes: Value | int) -> Value:
        return self.constant(0).apply("Expand", self.integers(*sizes))

    def top(self, count: Value | int) -> tuple[Value, Value]:
        """The largest numbers of each row, falling, and their indices. The lower index wins a tie."""
        values, indices = self.exporter.node("TopK", self._handles([self.integers(count)]), {"axis": -1}, 2)
        return Value(self.exporter, values, self.dtype), Value(self.exporter, indices, torch.int64)

    def _value(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand)

    def _handles(self, others: Sequence[Operand]) -> list[Any]:
        return [self.handle, *(self._value(other).handle for other in others)]


Operand = Value | float | Sequence[float]


def concatenate(values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else values[0].apply("Concat", *values[1:], axis=axis)


def stack(values: Sequence[Value]) -> Value:
    """The values as the columns of a new last axis."""
    return concatenate([value.unsqueeze(-1) for value in values], -1)


def graph_dtype(*values: Value) -> torch.dtype:
    return torch.float64 if any(value.dtype == torch.float64 for value in values) else torch.float32


def handles(result: Value | tuple[Value, ...]) -> Any:
    """A translation's result as the exporter's own values."""
    return result.handle if isinstance(result, Value) else tuple(value.handle for value in result)
