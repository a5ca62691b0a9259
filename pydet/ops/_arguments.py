"""Checks and conversions that the operators and their references share.

Whatever a public operator calls must stay within the Python that TorchScript can compile.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pydet.ops import _codes

OutputSize = int | tuple[int, int] | list[int]
if TYPE_CHECKING:
    MemoryFormat = torch.memory_format
else:
    MemoryFormat = int  # which is what TorchScript takes it for


def position_among(choices: list[str], name: str, value: str) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got '{value}'")
    return choices.index(value)


def format_code(fmt: str, name: str = "fmt") -> int:
    return position_among(list(_codes.FORMATS), name, fmt)


def check_boxes(name: str, boxes: Tensor, min_dims: int = 1, fmt: str = "xyxy") -> None:
    numbers = 8 if fmt == "xyxyxyxy" else 5 if fmt in ("cxcywhr", "xywhr") else 4
    if boxes.dim() < min_dims or boxes.shape[-1] != numbers:
        leading = "..." if min_dims == 1 else "..., N"
        raise ValueError(f"{name} must have shape [{leading}, {numbers}], got {list(boxes.shape)}")


def check_same_device(name1: str, tensor1: Tensor, name2: str, tensor2: Tensor) -> None:
    if tensor1.device != tensor2.device:
        raise ValueError(f"{name2} must be on the device of {name1}, {tensor1.device}, got {tensor2.device}")


def common_shape(name1: str, shape1: list[int], name2: str, shape2: list[int]) -> list[int]:
    """What two shapes broadcast to."""
    shape: list[int] = []
    for dim in range(-max(len(shape1), len(shape2)), 0):
        size1 = shape1[dim] if -dim <= len(shape1) else 1
        size2 = shape2[dim] if -dim <= len(shape2) else 1
        if size1 != size2 and size1 != 1 and size2 != 1:
            raise ValueError(
                f"the leading dimensions of {name1}, {shape1}, do not broadcast with those of "
                f"{name2}, {shape2}"
            )
        # Equality first: torch.export can tell that of sizes which it does not know.
        shape.append(size1 if size1 == size2 or size2 == 1 else size2)
    return shape


def arithmetic_dtype(first: Tensor, second: Tensor | None = None) -> torch.dtype:
    """float64 if either tensor is, else float32."""
    double = first.dtype == torch.float64 or (second is not None and second.dtype == torch.float64)
    return torch.float64 if double else torch.float32


def common_float(tensors: list[Tensor]) -> torch.dtype:
    """`arithmetic_dtype` of any number of tensors."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


def kernel_floats(values: Tensor) -> Tensor:
    """For a kernel that has no gradient: floats as they are, and integers as float32."""
    return values.detach() if values.is_floating_point() else values.float()


def reduced(loss: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum()
    if reduction == "mean":
        return loss.sum() / max(loss.numel(), 1)
    raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got '{reduction}'")


def copied_to(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    if out.shape != result.shape or out.dtype != result.dtype:
        raise ValueError(
            f"out must have shape {list(result.shape)} and dtype {result.dtype}, "
            f"got {list(out.shape)} and {out.dtype}"
        )
    check_same_device("boxes1", result, "out", out)
    return out.copy_(result)


def largest_coordinate(boxes: Tensor) -> float:
    """Within this no area or squared distance of float32 or float64 boxes can overflow."""
    return 2.0**500 if boxes.dtype == torch.float64 else 2.0**60


def first_tensor(arguments: tuple[Any, ...]) -> Tensor:
    """Of an op's arguments, which may begin with a list of tensors."""
    return arguments[0][0] if isinstance(arguments[0], list) else arguments[0]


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


def as_rois(boxes: Tensor | list[Tensor], features: Tensor) -> Tensor:
    """Float rows of (image index, x1, y1, x2, y2), from such rows or from one [L, 4] tensor an image."""
    if isinstance(boxes, Tensor):
        return boxes if boxes.is_floating_point() else boxes.float()
    rows: list[Tensor] = []
    for image, corners in enumerate(boxes):
        if corners.dim() != 2 or corners.shape[1] != 4:
            raise ValueError(f"boxes[{image}] must have shape [L, 4], got {list(corners.shape)}")
        # Widened first, since bfloat16 cannot count past 256 images.
        rows.append(torch.constant_pad_nd(as_float(corners), [1, 0], image))
    if len(rows) == 0:
        return features.new_empty((0, 5), dtype=torch.float32)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def as_height_and_width(output_size: OutputSize) -> tuple[int, int]:
    if isinstance(output_size, int):
        return output_size, output_size
    if isinstance(output_size, list):
        return _two_sides(output_size)
    if torch.jit.is_scripting():
        return output_size  # the one type that is left
    if isinstance(output_size, Sequence):
        return _two_sides(list(output_size))
    if getattr(output_size, "ndim", 0) == 1:
        return _two_sides(output_size.tolist())
    return output_size, output_size  # a NumPy or symbolic integer


def _two_sides(sides: list[int]) -> tuple[int, int]:
    if len(sides) != 2:
        raise ValueError(f"output_size must be one integer or (height, width), got {sides}")
    return sides[0], sides[1]


def is_channels_last(features: Tensor) -> bool:
    """Whether the channels of a pixel are neighbours in memory, as they also are in a crop of such a map."""
    return bool(features.dim() == 4 and features.stride(1) == 1)


def wants_channels_last(memory_format: MemoryFormat, features: Tensor) -> bool:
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
