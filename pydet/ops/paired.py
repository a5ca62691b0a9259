"""The IoU of pairs of boxes, and the IoU losses."""

import math
from typing import Any

import torch
from torch import Tensor

from pydet._private_torch import is_transformed, with_transforms
from pydet.ops import _codes, _onnx
from pydet.ops._arguments import arithmetic_dtype, check_boxes, common_shape, position_among, reduced
from pydet.ops._formats import for_pairing
from pydet.ops._registry import Gradient, backward_kernel, declare, saving_tensors
from pydet.ops.reference.paired import of_pairs

_SWAPPED = {_codes.FIRST: _codes.SECOND, _codes.SECOND: _codes.FIRST}  # The other kinds are symmetric.


def paired_box_iou(a: Tensor, b: Tensor, kind: str = "iou", eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    """Computes the overlap of each box in `a` with the box at the same position in `b`.

    Args:
        a: Boxes `[..., 4]`. Rotated boxes have 5 or 8 columns instead of 4.
        b: Boxes that broadcast with `a`.
        kind: "iou", "giou", "diou" or "ciou" for the IoU or one of its variants. "smaller" is the
            intersection divided by the area of the smaller box, and "first" divides it by the area of the box
            in `a`.
        eps: The same as in `distance_box_iou` and `complete_box_iou`.
        fmt: Any format of `box_convert`. Rotated boxes have no GIoU, DIoU or CIoU.

    Returns:
        One value for each pair, `[...]`, differentiable with respect to both inputs.
    """
    a, b = for_pairing("a", a, fmt), for_pairing("b", b, fmt)
    code = position_among(list(_codes.PAIR_KINDS), "kind", kind)
    return _of_pairs(a, b, code, 0.0 if code == _codes.GENERALIZED else eps, False)


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """The generalized IoU loss, `1 - GIoU` (Rezatofighi et al., 2019).

    Args:
        boxes1: Boxes `[..., 4]` as (x1, y1, x2, y2).
        boxes2: Boxes `[..., 4]` that broadcast with `boxes1`.
        reduction: "none" gives the loss of each pair, `[...]`. "mean" and "sum" give a scalar.
        eps: The minimum for the area of the enclosing box, which is a denominator.
    """
    return reduced(_loss(boxes1, boxes2, _codes.GENERALIZED, eps), reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """The distance IoU loss, `1 - DIoU` (Zheng et al., 2020).

    Args:
        boxes1: Boxes `[..., 4]` as (x1, y1, x2, y2).
        boxes2: Boxes `[..., 4]` that broadcast with `boxes1`.
        reduction: "none" gives the loss of each pair, `[...]`. "mean" and "sum" give a scalar.
        eps: The minimum for the squared diagonal of the enclosing box, which is a denominator.
    """
    return reduced(_loss(boxes1, boxes2, _codes.DISTANCE, eps), reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """The complete IoU loss, `1 - CIoU`: the distance IoU loss plus a penalty for different aspect ratios.

    Args:
        boxes1: Boxes `[..., 4]` as (x1, y1, x2, y2).
        boxes2: Boxes `[..., 4]` that broadcast with `boxes1`.
        reduction: "none" gives the loss of each pair, `[...]`. "mean" and "sum" give a scalar.
        eps: The minimum for the denominators of both penalties.
    """
    return reduced(_loss(boxes1, boxes2, _codes.COMPLETE, eps), reduction)


def _loss(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float) -> Tensor:
    check_boxes("boxes1", boxes1)
    check_boxes("boxes2", boxes2)
    return _of_pairs(boxes1, boxes2, kind, eps, True)


def _of_pairs(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float, as_loss: bool) -> Tensor:
    if not torch.jit.is_scripting() and is_transformed([boxes1, boxes2]):
        return of_pairs(boxes1, boxes2, kind, eps, as_loss)
    are_floats = boxes1.is_floating_point() and boxes2.is_floating_point()
    if are_floats and boxes1.dim() == 2 and boxes1.shape == boxes2.shape:
        return _op(boxes1, boxes2, kind, eps, as_loss)

    common_shape("boxes1", list(boxes1.shape[:-1]), "boxes2", list(boxes2.shape[:-1]))
    # Widened before expanding, or the gradients of the copies would be summed in half precision.
    dtype = arithmetic_dtype(boxes1, boxes2)
    boxes1, boxes2 = torch.broadcast_tensors(boxes1.to(dtype), boxes2.to(dtype))
    numbers = boxes1.shape[-1]
    return _op(boxes1.reshape(-1, numbers), boxes2.reshape(-1, numbers), kind, eps, as_loss).view(
        boxes1.shape[:-1]
    )


# Registration with PyTorch


def _fake(boxes1: Tensor, boxes2: Tensor, *_: object) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0], dtype=arithmetic_dtype(boxes1, boxes2))


def _fake_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *_: object) -> Tensor:
    return boxes1.new_empty(boxes1.shape, dtype=arithmetic_dtype(boxes1, boxes2))


def _backward_twin(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *options: Any) -> Tensor:
    boxes1 = boxes1.to(arithmetic_dtype(boxes1, boxes2))
    return torch.func.vjp(lambda boxes: of_pairs(boxes, boxes2, *options), boxes1)[1](grad)[0].contiguous()


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (boxes1, boxes2), (kind, *rest), needs = ctx.saved_tensors, ctx.options, ctx.needs_input_grad
    backward = backward_kernel(_backward_op, _backward_twin)
    grad1 = backward(grad, boxes1, boxes2, kind, *rest) if needs[0] else None
    grad2 = backward(grad, boxes2, boxes1, _SWAPPED.get(kind, kind), *rest) if needs[1] else None
    return grad1, grad2, None, None, None


def _in_onnx(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float, as_loss: bool) -> Tensor:
    if boxes1.shape[1] == 5:
        _onnx.refuse("paired_box_iou of rotated boxes")
    values = of_pairs(boxes1, boxes2, kind, eps, False)
    return (1 - values).where((boxes1.isfinite() & boxes2.isfinite()).all(1), math.nan) if as_loss else values


_op = declare(
    "paired_box_iou",
    fake=_fake,
    twin=of_pairs,
    gradient=Gradient(saving_tensors(2), _backward),
    onnx=_in_onnx,
)
_backward_op = declare("paired_box_iou_backward", fake=_fake_backward, twin=with_transforms(_backward_twin))
