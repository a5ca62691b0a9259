"""One call of each operator, forward and backward, on inputs of the sizes that real detectors have."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch

from benchmarks import dense_heads, workloads
from pydet import ops

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


@dataclass(frozen=True)
class Call:
    make_inputs: Callable  # From a generator, CPU tensors whose shapes are the same for every seed.
    function: Callable  # From those, a tuple of tensors.
    tolerance: float = 0.0

    def inputs(self, seed, device="cpu"):
        return [tensor.to(device) for tensor in self.make_inputs(workloads.rng(seed))]

    def assert_equals_cpu(self, results, seed):
        expected = self.function(*self.inputs(seed))
        torch.testing.assert_close(
            results, expected, rtol=self.tolerance, atol=self.tolerance, check_device=False
        )


def with_gradients(function, leaves):
    """Takes the result's gradient as a last argument, and adds those of the first `leaves` arguments."""

    def call(*arguments):
        variables = [tensor.detach().requires_grad_() for tensor in arguments[:leaves]]
        result = function(*variables, *arguments[leaves:-1])
        return result.detach(), *torch.autograd.grad(result, variables, arguments[-1])

    return call


def box_pairs(g, rows=300, columns=5001):
    return workloads.objects(rows, g), workloads.objects(columns, g), torch.randn(rows, columns, generator=g)


def detections(g, count=12_000, classes=80):
    return workloads.candidates(count, workloads.objects(100, g), g, classes=classes)


def batch_of_detections(g, images=8, count=8400, classes=80):
    columns = zip(*(detections(g, count, classes) for _ in range(images)), strict=True)
    return [torch.stack(column) for column in columns]


def dense_scores(g, images=4, count=8400, classes=80):
    boxes, _, _ = batch_of_detections(g, images, count)
    return boxes, torch.rand(images, count, classes, generator=g) ** 50


def objects_and_anchors(g, images=4, most=50):
    truth = workloads.objects(images * most, g).view(images, most, 4)
    return truth, workloads.fpn_anchors(), torch.randint(most + 1, (images,), generator=g)


def features_and_rois(g, layout, regions=512, channels=256):
    features = torch.randn(2, channels, 50, 76, generator=g).contiguous(memory_format=layout)
    gradient = torch.randn(regions, channels, 7, 7, generator=g).contiguous(memory_format=layout)
    return features, workloads.rois(regions, 2, g, largest=500), gradient


def rotated_pairs(g, rows=300, columns=5001):
    return [workloads.rotated(workloads.objects(count, g), g) for count in (rows, columns)]


def rotated_detections(g, count=12_000, classes=15):
    boxes, scores, labels = detections(g, count, classes)
    return workloads.rotated(boxes, g), scores, labels


def pyramid_and_rois(g, layout, regions=512, channels=64):
    levels = [level.contiguous(memory_format=layout) for level in workloads.pyramid(2, channels, g)]
    gradient = torch.randn(regions, channels, 7, 7, generator=g).contiguous(memory_format=layout)
    return *levels, workloads.rois(regions, 2, g, largest=700), gradient


def pool_pyramid(*levels_and_rois):
    *levels, rois = levels_and_rois
    return ops.multiscale_roi_align(
        levels, rois, 7, list(workloads.STRIDES), 2, memory_format=torch.preserve_format
    )


def rotated_iou(boxes1, boxes2):
    return (ops.box_iou(boxes1, boxes2, "cxcywhr"),)


def nms_padded_by_label(boxes, scores, labels):
    return ops.nms_padded(boxes, scores, 0.65, labels=labels)


def match(truth, anchors, counts):
    return (ops.match_anchors(truth, anchors, 0.7, 0.3, True, counts=counts),)


def dense_head(g, images=8, objects=100, side=640):
    return dense_heads.batch(images, objects, g, side, classes=20)[:-1]


def assign_by_every_rule(truth, labels, points, strides, boxes, scores, module=ops):
    """The levels have four times the points of the next."""
    level_sizes = [len(points) // 21 * share for share in (16, 4, 1)]
    batch = dense_heads.Batch(truth, labels, points, strides, boxes, scores, level_sizes)
    return (
        *module.assign_task_aligned(truth, labels, points, boxes, scores),
        *module.assign_simota(truth, labels, points, strides, boxes, scores),
        module.assign_atss(truth, batch.squares(), level_sizes),
        module.assign_fcos(truth, batch.squares(1), level_sizes),
    )


def logits_and_classes(g, rows=8400, classes=80):
    return (
        torch.randn(rows, classes, generator=g),
        torch.randint(-2, classes, (rows,), generator=g),
        torch.tensor(0.5),
    )


def partners(g, count=10_000):
    return workloads.objects(count, g), workloads.objects(count, g), torch.randn(count, generator=g)


POOLING = {"output_size": 7, "spatial_scale": 1 / 16, "memory_format": torch.preserve_format}
POOLERS = {
    "roi_align": partial(ops.roi_align, sampling_ratio=2, aligned=True, **POOLING),
    "roi_align_adaptive": partial(ops.roi_align, **POOLING),
    "roi_pool": partial(ops.roi_pool, **POOLING),
}

ROI_CALLS = {
    f"{name}-{layout_name}": Call(partial(features_and_rois, layout=layout), with_gradients(pooler, 1), 2e-4)
    for name, pooler in POOLERS.items()
    for layout_name, layout in LAYOUTS.items()
}

PYRAMID_CALLS = {
    f"pyramid-{name}": Call(partial(pyramid_and_rois, layout=layout), with_gradients(pool_pyramid, 4), 2e-4)
    for name, layout in LAYOUTS.items()
}

IOU_CALLS = {
    iou.__name__: Call(box_pairs, with_gradients(iou, 2), 1e-4)
    for iou in (ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou)
}

# The shapes of these results do not depend on the data, so the host never has to wait for them.
ASYNCHRONOUS_CALLS = {
    **IOU_CALLS,
    **ROI_CALLS,
    **PYRAMID_CALLS,
    "assigners": Call(dense_head, assign_by_every_rule, 1e-6),
    "linear_assignment": Call(
        lambda g: [torch.rand(8, 100, 300, generator=g)], lambda cost: (ops.linear_assignment(cost),)
    ),
    "sigmoid_focal_loss": Call(
        logits_and_classes, with_gradients(partial(ops.sigmoid_focal_loss, reduction="sum"), 1), 1e-5
    ),
    "complete_box_iou_loss": Call(partners, with_gradients(ops.complete_box_iou_loss, 2), 1e-5),
    "rotated_iou": Call(rotated_pairs, rotated_iou),
    "match_anchors": Call(objects_and_anchors, match),
    "nms_padded-small": Call(partial(batch_of_detections, count=200), nms_padded_by_label),
    "nms_padded-labels": Call(batch_of_detections, nms_padded_by_label),
    "nms_padded-classes": Call(
        dense_scores, partial(ops.nms_padded, iou_threshold=0.6, score_threshold=0.01)
    ),
}

CALLS = {
    **ASYNCHRONOUS_CALLS,
    "nms": Call(lambda g: detections(g)[:2], lambda *inputs: (ops.nms(*inputs, 0.7),)),
    "batched_nms": Call(partial(detections, count=30_000), lambda *inputs: (ops.batched_nms(*inputs, 0.65),)),
    "nms-rotated": Call(rotated_detections, lambda *inputs: (ops.batched_nms(*inputs, 0.5, "cxcywhr"),)),
    "nms-diou": Call(detections, lambda *inputs: (ops.batched_nms(*inputs, 0.5, overlap="diou"),)),
    "nms-exponent": Call(detections, lambda *inputs: (ops.batched_nms(*inputs, 0.5, "xyxy", "diou", 0.6),)),
    "merge_boxes": Call(
        detections, lambda boxes, scores, labels: ops.merge_boxes(boxes, scores, 0.5, labels)
    ),
    "nms-smaller": Call(detections, lambda *inputs: (ops.batched_nms(*inputs, 0.8, overlap="smaller"),)),
    "soft_nms-gaussian": Call(detections, ops.soft_nms),
    "soft_nms-linear": Call(lambda g: detections(g, 3000)[:2], partial(ops.soft_nms, method="linear")),
    "rotated_iou-gradients": Call(
        lambda g: [*rotated_pairs(g, 100, 500), torch.randn(100, 500, generator=g)],
        with_gradients(partial(ops.box_iou, fmt="cxcywhr"), 2),
        1e-3,
    ),
}


def for_each(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)
