"""Checks and conversions that the operators and their references share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# The compiled ops name a box format by its position here, and a kind of IoU by these numbers.
FORMATS = ("xyxy", "xywh", "cxcywh")
PLAIN, GENERALIZED, DISTANCE, COMPLETE = range(4)


def format_code(fmt: str, name: str = "fmt") -> int:
    if fmt not in FORMATS:
        raise ValueError(f"{name} must be 'xyxy', 'xywh' or 'cxcywh', got {fmt!r}")
    return FORMATS.index(fmt)


def check_boxes(name: str, boxes: Tensor, min_dims: int = 1) -> None:
    if boxes.dim() < min_dims or boxes.shape[-1] != 4:
        shape = "[..., 4]" if min_dims == 1 else "[..., N, 4]"
        raise ValueError(f"{name} must have shape {shape}, got {list(boxes.shape)}")


def check_same_device(name1: str, tensor1: Tensor, name2: str, tensor2: Tensor) -> None:
    if tensor1.device != tensor2.device:
        raise ValueError(f"{name2} must be on the device of {name1}, {tensor1.device}, got {tensor2.device}")


def on_one_device(op: torch._ops.OpOverload, kernel: Callable[..., object]) -> Callable[..., object]:
    """A Python kernel for `op` that refuses tensors on several devices, as the compiled kernels do."""
    names = [argument.name for argument in op._schema.arguments]

    def checked(*arguments: Any) -> object:
        for name, value in zip(names, arguments, strict=True):
            if isinstance(value, Tensor):
                check_same_device(names[0], arguments[0], name, value)
        return kernel(*arguments)

    return checked


def common_shape(name1: str, shape1: Sequence[int], name2: str, shape2: Sequence[int]) -> list[int]:
    """What two shapes broadcast to."""
    padded1 = [1] * (len(shape2) - len(shape1)) + list(shape1)
    padded2 = [1] * (len(shape1) - len(shape2)) + list(shape2)
    shape = []
    for size1, size2 in zip(padded1, padded2, strict=True):
        if size1 != size2 and size1 != 1 and size2 != 1:
            raise ValueError(
                f"the leading dimensions of {name1}, {list(shape1)}, do not broadcast with those of "
                f"{name2}, {list(shape2)}"
            )
        shape.append(size2 if size1 == 1 else size1)
    return shape


def arithmetic_dtype(first: Tensor, second: Tensor | None = None) -> torch.dtype:
    """float64 if either tensor is, else float32."""
    double = first.dtype == torch.float64 or (second is not None and second.dtype == torch.float64)
    return torch.float64 if double else torch.float32


def widen(values: Tensor) -> Tensor:
    """Floats as float32 or float64, and integers as int64."""
    return values.to(arithmetic_dtype(values) if values.is_floating_point() else torch.int64)


def as_float(values: Tensor) -> Tensor:
    """Anything but float64 as float32."""
    return values.to(arithmetic_dtype(values))


def as_int64(values: Tensor | None) -> Tensor | None:
    """Integers as int64. Floats are left as they are, for the operator to refuse."""
    if values is None or values.dtype == torch.int64 or values.is_floating_point():
        return values
    return values.long()


def as_rois(boxes: Tensor | Sequence[Tensor], features: Tensor) -> Tensor:
    """Float rows of (image index, x1, y1, x2, y2), from such rows or from one [L, 4] tensor an image."""
    if isinstance(boxes, Tensor):
        return boxes if boxes.is_floating_point() else boxes.float()
    rows = []
    for image, corners in enumerate(boxes):
        if corners.dim() != 2 or corners.shape[1] != 4:
            raise ValueError(f"boxes[{image}] must have shape [L, 4], got {list(corners.shape)}")
        # Widened first, since bfloat16 cannot count past 256 images.
        rows.append(torch.constant_pad_nd(as_float(corners), [1, 0], image))
    if not rows:
        return features.new_empty((0, 5), dtype=torch.float32)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def as_height_and_width(output_size: int | Sequence[int]) -> tuple[int, int]:
    if isinstance(output_size, int) or not isinstance(output_size, Sequence):
        return output_size, output_size
    if len(output_size) != 2:
        raise ValueError(f"output_size must be one integer or (height, width), got {output_size}")
    return output_size[0], output_size[1]


def is_channels_last(features: Tensor) -> bool:
    """Whether the channels of a pixel are neighbours in memory, as they also are in a crop of such a map."""
    return bool(features.dim() == 4 and features.stride(1) == 1)


def wants_channels_last(memory_format: torch.memory_format, features: Tensor) -> bool:
    if memory_format == torch.contiguous_format:
        return False
    if memory_format == torch.channels_last:
        return True
    if memory_format == torch.preserve_format:
        return is_channels_last(features)
    raise ValueError(
        "memory_format must be torch.contiguous_format, torch.channels_last or torch.preserve_format, "
        f"got {memory_format}"
    )


def layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format
