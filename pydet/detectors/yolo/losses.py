"""YOLO's losses. In both, a slot with no object trains only its Pc."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pydet import ops
from pydet.detectors.yolo.assignment import (
    NO_OBJECT,
    Grid,
    assign_by_anchor,
    assign_by_prediction,
    is_background,
)
from pydet.nn.losses import Mean
from pydet.structures import Targets

_LAMBDA_COORD = 5.0
_LAMBDA_NOOBJ = 0.5

_BOX_WEIGHT = 5.0


def classic_loss(grid: Grid, raw: Tensor, targets: Targets) -> dict[str, Mean]:
    """Squared errors with YOLOv1's weights, on YOLOv2's encoding of a box, averaged over the images.

    box     lambda_coord sum_obj |sigmoid(tx, ty) - (x, y) in the cell|^2 + |(tw, th) - ln(w/pw, h/ph)|^2
    object  sum_obj (Pc - 1)^2 + lambda_noobj sum_noobj Pc^2
    class   sum_obj sum_c (p(c) - [c is the class])^2
    """
    head, logits = grid.head, grid.head.logits(raw)
    objects = assign_by_anchor(grid, targets)
    background = is_background(head.decode(raw.detach(), grid.input_size)[0], objects, targets)
    images, slots = (objects != NO_OBJECT).nonzero(as_tuple=True)
    truth, labels = (
        targets.boxes[images, objects[images, slots]],
        targets.labels[images, objects[images, slots]],
    )
    chosen = logits[images, slots]

    anchors = torch.as_tensor(head.anchors).to(truth)[slots % len(head.anchors)]
    centre_error = chosen[:, 0:2].sigmoid() - grid.centres_in_cells(truth).frac()
    size_error = chosen[:, 2:4] - ((truth[:, 2:] - truth[:, :2]) / anchors).log()
    pc = logits[..., 4].sigmoid()
    class_error = chosen[:, 5:].softmax(dim=1) - F.one_hot(labels, head.class_count)
    totals = {
        "box": _LAMBDA_COORD * (centre_error.square().sum() + size_error.square().sum()),
        "object": (pc[images, slots] - 1).square().sum() + _LAMBDA_NOOBJ * (pc.square() * background).sum(),
        "class": class_error.square().sum(),
    }
    return {name: Mean(total, len(raw)) for name, total in totals.items()}


def modern_loss(grids: Sequence[Grid], outputs: Sequence[Tensor], targets: Targets) -> dict[str, Mean]:
    """Overlap and cross-entropy, averaged over the slots that have an object.

    box     5 sum_obj 1 - GIoU
    object  sum_obj CE(Pc, IoU) + sum_noobj CE(Pc, 0), so that a better box scores higher
    class   sum_obj CE(p, the class)
    """
    decoded = [grid.head.decode(raw, grid.input_size) for grid, raw in zip(grids, outputs, strict=True)]
    boxes, scores = (torch.cat(parts, dim=1) for parts in zip(*decoded, strict=True))
    logits = torch.cat([grid.head.logits(raw) for grid, raw in zip(grids, outputs, strict=True)], dim=1)
    objects = assign_by_prediction(grids, boxes.detach(), scores.detach(), targets)
    has_object = objects != NO_OBJECT
    images, slots = has_object.nonzero(as_tuple=True)
    truth, labels = (
        targets.boxes[images, objects[images, slots]],
        targets.labels[images, objects[images, slots]],
    )
    chosen = boxes[images, slots]

    wanted_pc = torch.zeros_like(logits[..., 4])
    wanted_pc[images, slots] = ops.box_iou(chosen.detach().unsqueeze(1), truth.unsqueeze(1)).flatten()
    counted = has_object | is_background(boxes.detach(), objects, targets)
    totals = {
        "box": _BOX_WEIGHT * ops.generalized_box_iou_loss(chosen, truth, "sum"),
        "object": F.binary_cross_entropy_with_logits(
            logits[..., 4], wanted_pc, counted.float(), reduction="sum"
        ),
        "class": _class_loss(logits[images, slots, 5:], labels, grids[0].head.exclusive_classes),
    }
    return {name: Mean(total, len(slots)) for name, total in totals.items()}


def _class_loss(logits: Tensor, labels: Tensor, exclusive: bool) -> Tensor:
    if exclusive:
        return F.cross_entropy(logits, labels, reduction="sum")
    wanted = F.one_hot(labels, logits.shape[1]).to(logits.dtype)
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
