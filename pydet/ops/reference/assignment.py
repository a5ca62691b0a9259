"""Label assignment by way of matrices [B, G, N]. Whatever is ranked is first rounded to float32."""

import math

import torch
from torch import Tensor

from pydet.ops._arguments import common_float, position_among
from pydet.ops.reference.iou import box_iou, complete_box_iou, finite_corners


@torch.no_grad()
def assign_task_aligned(
    truth: Tensor,
    labels: Tensor,
    points: Tensor,
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None = None,
    topk: int = 13,
    alpha: float = 1.0,
    beta: float = 6.0,
    overlap: str = "iou",
    min_side: float = 0.0,
) -> tuple[Tensor, Tensor]:
    dtype = common_float([truth, points, boxes, scores])
    truth, real = _objects(truth.to(dtype), counts)
    iou = box_iou(truth, boxes)
    if position_among(["iou", "ciou"], "overlap", overlap):
        iou = (
            complete_box_iou(truth.double(), _corners(boxes.to(dtype)).double())
            .relu()
            .to(dtype)
            .where(iou > 0, 0)
        )
    alignment = (_of_own_class(_probabilities(scores), labels, real) ** alpha * iou.double() ** beta).to(
        dtype
    )
    claims = _best(alignment, real & _is_inside(points.to(dtype), _at_least(truth, min_side)), topk)
    index, won = _settle(claims, iou)

    alignment, iou = alignment * won, iou * won
    normalised = alignment / _largest(alignment, 2).clamp(min=torch.finfo(dtype).tiny) * _largest(iou, 2)
    return index, normalised.sum(1)


@torch.no_grad()
def assign_simota(
    truth: Tensor,
    labels: Tensor,
    points: Tensor,
    strides: Tensor,
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None = None,
    topk: int = 10,
    radius: float = 1.5,
    iou_weight: float = 3.0,
) -> tuple[Tensor, Tensor]:
    dtype = common_float([truth, points, boxes, scores])
    truth, real = _objects(truth.to(dtype), counts)
    iou = box_iou(truth, boxes)
    near = real & _is_near(points.to(dtype), truth, radius * strides.to(dtype))
    best_ious = iou.float() * _best(iou, near.any(1, keepdim=True).expand_as(near), topk)
    dynamic_k = best_ious.double().sum(2, keepdim=True).floor().clamp(min=1)

    chance = _probabilities(scores).sqrt()
    present, absent = -chance.log().clamp(min=-100), -(1 - chance).log().clamp(min=-100)
    class_cost = absent.sum(2).unsqueeze(1) + _of_own_class(present - absent, labels, real)
    cost = class_cost - iou_weight * (iou.double() + 1e-8).log()
    index, won = _settle(_best(-cost, near, dynamic_k), -cost)
    return index, (iou * won).sum(1)


@torch.no_grad()
def assign_atss(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None = None, topk: int = 9
) -> Tensor:
    dtype = common_float([truth, anchors])
    (truth, real), anchors = _objects(truth.to(dtype), counts), _corners(anchors.to(dtype))
    distance = (_centres(anchors) - _centres(truth).unsqueeze(2)).square().sum(3)
    nearest = [_best(-level, real.expand_as(level), topk) for level in distance.split(list(level_sizes), 2)]
    is_candidate, count = torch.cat(nearest, 2), sum(min(size, topk) for size in level_sizes)

    iou = box_iou(truth, anchors).float().double()
    mean = (iou * is_candidate).sum(2, keepdim=True) / count
    variance = ((iou - mean) * is_candidate).square().sum(2, keepdim=True) / max(count - 1, 1)
    is_good = iou >= (mean + variance.sqrt()).float()
    return _settle(is_candidate & is_good & _is_inside(_centres(anchors), truth), iou)[0]


@torch.no_grad()
def assign_fcos(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None = None, radius: float = 1.5
) -> Tensor:
    dtype = common_float([truth, anchors])
    (truth, real), anchors = _objects(truth.to(dtype), counts), _corners(anchors.to(dtype))
    points, strides = _centres(anchors), anchors[:, 2] - anchors[:, 0]
    farthest = torch.maximum(points - truth[:, :, None, :2], truth[:, :, None, 2:] - points).amax(3)
    number = torch.arange(len(anchors), device=anchors.device)
    is_finest, is_coarsest = number < level_sizes[0], number >= len(anchors) - level_sizes[-1]
    suits = (is_finest | (farthest > 4 * strides)) & (is_coarsest | (farthest < 8 * strides))
    claims = real & suits & _is_inside(points, truth) & _is_near(points, truth, radius * strides)
    return _settle(claims, -_areas(truth).unsqueeze(2))[0]


def _best(priority: Tensor, allowed: Tensor, count: Tensor | int) -> Tensor:
    """True at each object's `count` best points among the allowed ones."""
    order = priority.float().argsort(dim=2, descending=True, stable=True)
    ranked = allowed.gather(2, order)
    return torch.zeros_like(ranked).scatter(2, order, ranked & (ranked.cumsum(2) <= count))


def _settle(claims: Tensor, priority: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's object [B, N], and where an object has won a point [B, G, N]."""
    priority = priority.float().where(claims, -math.inf)
    is_best = claims & (priority == _largest(priority, 1))
    won = is_best & (is_best.cumsum(1) == 1)
    objects = torch.arange(claims.shape[1], device=claims.device).unsqueeze(1)
    return (won * (objects + 1)).sum(1) - 1, won


def _largest(values: Tensor, dim: int) -> Tensor:
    return values.amax(dim, keepdim=True) if values.shape[dim] > 0 else values


def _objects(truth: Tensor, counts: Tensor | None) -> tuple[Tensor, Tensor]:
    """The boxes, and which of them take part, as [B, G, 1]."""
    truth = _corners(truth)
    real = _areas(truth) > 0
    if counts is not None:
        real &= torch.arange(truth.shape[1], device=truth.device) < counts.unsqueeze(1)
    return truth, real.unsqueeze(2)


def _corners(boxes: Tensor) -> Tensor:
    return finite_corners(boxes, "xyxy")[0]


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _at_least(boxes: Tensor, side: float) -> Tensor:
    """With each shorter side stretched around its middle."""
    low, high, centres = boxes[..., :2], boxes[..., 2:], _centres(boxes)
    is_short = high - low < side
    return torch.cat(
        [(centres - side / 2).where(is_short, low), (centres + side / 2).where(is_short, high)], -1
    )


def _is_inside(points: Tensor, truth: Tensor) -> Tensor:
    return ((truth[:, :, None, :2] < points) & (points < truth[:, :, None, 2:])).all(3)


def _is_near(points: Tensor, truth: Tensor, reach: Tensor) -> Tensor:
    return ((points - _centres(truth).unsqueeze(2)).abs() < reach.unsqueeze(1)).all(3)


def _probabilities(scores: Tensor) -> Tensor:
    return scores.double().nan_to_num(0).clamp(0, 1)


def _of_own_class(values: Tensor, labels: Tensor, real: Tensor) -> Tensor:
    """From [B, N, C] to [B, G, N]."""
    return values.mT.gather(1, (labels.long().unsqueeze(2) * real).expand(-1, -1, values.shape[1]))
