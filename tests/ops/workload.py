"""Calls that are big enough to be split among threads. `python -m ops.workload FILE` saves their results."""

import sys

import torch

from benchmarks import dense_heads, workloads
from pydet import ops
from pydet.ops import _library

from . import inputs


def results():
    g = inputs.rng()
    found = {}
    for dtype in (torch.float32, torch.float64):
        boxes = inputs.broken(1301, g).to(dtype)
        for op in (ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou):
            leaves = boxes[:300].requires_grad_(), boxes[300:].requires_grad_()
            name = f"{op.__name__} {dtype}"
            found[name] = matrix = op(*leaves)
            found[f"{name} gradient"] = torch.cat(torch.autograd.grad(matrix, leaves, _noise(matrix, g)))

    boxes = inputs.around(inputs.scattered(3000, g, canvas=2000), 40_000, g)
    scores, labels = torch.randint(2000, (2, 40_000), generator=g)
    found["nms"] = ops.nms(boxes, scores, 0.5)
    found["batched_nms"] = ops.batched_nms(boxes, scores, labels % 20, 0.5)
    found["nms_padded"] = ops.nms_padded(boxes.view(8, -1, 4), scores.view(8, -1), 0.5)[0]
    found["match_anchors"] = ops.match_anchors(boxes[:200].view(2, 100, 4) + 1, boxes, 0.7, 0.3, True)

    batch = dense_heads.batch(1, 200, g, classes=12)
    truth, classes, points, strides, predicted, chances, level_sizes = batch
    found["task-aligned"], found["quality"] = ops.assign_task_aligned(
        truth, classes, points, predicted, chances
    )
    found["simota"] = ops.assign_simota(truth, classes, points, strides, predicted, chances)[0]
    found["atss"] = ops.assign_atss(truth, batch.squares(), level_sizes)
    found["linear_assignment"] = ops.linear_assignment(chances.view(6, 100, -1))
    found["paired_box_iou"] = ops.paired_box_iou(boxes, boxes + 3, "diou")

    turned = inputs.rotated(6000, g)
    found["rotated box_iou"] = ops.box_iou(turned[:300], turned[300:1500], "cxcywhr")
    found["rotated nms"] = ops.batched_nms(turned, scores[:6000], labels[:6000] % 3, 0.5, "cxcywhr")
    for overlap in ("diou", "smaller"):
        found[f"nms by {overlap}"] = ops.batched_nms(boxes, scores, labels % 20, 0.5, overlap=overlap)
    found["soft_nms"], found["soft_nms scores"] = ops.soft_nms(boxes[:6000], scores[:6000], labels[:6000] % 9)

    features = torch.randn(2, 75, 30, 40, generator=g)
    rois = inputs.regions(150, features, g)
    for op in (ops.roi_align, ops.roi_pool):
        for layout in (inputs.contiguous, inputs.channels_last):
            leaf = layout(features).detach().requires_grad_()
            name = f"{op.__name__} {layout.__name__}"
            found[name] = pooled = op(leaf, rois, 7)
            (found[f"{name} gradient"],) = torch.autograd.grad(pooled, leaf, _noise(pooled, g))
    levels = [features.requires_grad_(), features[..., ::2, ::2]]
    found["multiscale_roi_align"] = pooled = ops.multiscale_roi_align(levels, rois, 7, [1, 2], 2, True, 150)
    (found["multiscale_roi_align gradient"],) = torch.autograd.grad(pooled, features, _noise(pooled, g))

    shapes = [(15, 20), (8, 10)]
    value, *points = leaves = [
        each.requires_grad_() for each in workloads.deformable_encoder(shapes, g, 5, 24)
    ]
    found["deformable_attention"] = attended = ops.deformable_attention(value, shapes, *points)
    gradients = torch.autograd.grad(attended, leaves, _noise(attended, g))
    found["deformable_attention gradient"] = torch.cat([gradient.flatten() for gradient in gradients])
    return {name: result.detach() for name, result in found.items()}


def _noise(like, g):
    return torch.rand(like.shape, generator=g, dtype=like.dtype) - 0.5


if __name__ == "__main__":
    torch.save((_library.instruction_set(), results()), sys.argv[1])
