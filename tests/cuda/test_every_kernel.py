"""A few small calls that together launch every CUDA kernel, for compute-sanitizer to watch.

Unlike its neighbours this file runs on any device, so that the emulator can check that it misses no kernel.
"""

from functools import partial

import pytest
import torch
from gpu_calls import (
    LAYOUTS,
    assign_by_every_rule,
    batch_of_detections,
    dense_head,
    dense_scores,
    detections,
    logits_and_classes,
    partners,
    rotated_detections,
    rotated_pairs,
    with_gradients,
)

from benchmarks import workloads
from pydet import ops


@pytest.fixture
def g():
    return workloads.rng(0)


@pytest.fixture
def check(device):
    def compare(function, reference, *inputs):
        results = function(*(tensor.to(device) for tensor in inputs))
        torch.testing.assert_close(results, reference(*inputs), rtol=1e-4, atol=1e-4, check_device=False)

    return compare


def both(name, **options):
    return [partial(getattr(module, name), **options) for module in (ops, ops.reference)]


@pytest.mark.parametrize("name", ["box_iou", "complete_box_iou"])
@pytest.mark.parametrize(("rows", "columns"), [(33, 260), (5, 1031), (300, 3)])
def test_iou(check, g, name, rows, columns):
    inputs = (
        workloads.objects(rows, g),
        workloads.objects(columns, g),
        torch.randn(rows, columns, generator=g),
    )
    check(*(with_gradients(iou, 2) for iou in both(name)), *inputs)


@pytest.mark.parametrize("count", [70, 1100, 5000])
def test_nms(check, g, count):
    boxes, scores, labels = detections(g, count, classes=5)
    check(*both("nms", iou_threshold=0.5), boxes, scores)
    check(*both("batched_nms", iou_threshold=0.5), boxes, scores, labels)


@pytest.mark.parametrize(("rows", "columns"), [(33, 260), (5, 1031), (300, 3)])
def test_rotated_iou(check, g, rows, columns):
    check(*both("box_iou", fmt="cxcywhr"), *rotated_pairs(g, rows, columns))


@pytest.mark.parametrize("count", [70, 1100])
def test_nms_by_other_measures(check, g, count):
    check(*both("batched_nms", iou_threshold=0.3, fmt="cxcywhr"), *rotated_detections(g, count, classes=2))
    for overlap in ("diou", "smaller"):
        check(*both("nms", iou_threshold=0.5, overlap=overlap), *detections(g, count)[:2])


@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_soft_nms(check, g, method):
    check(*both("soft_nms", method=method, score_threshold=0.6), *detections(g, 600, classes=3))


@pytest.mark.parametrize("method", ["weighted", "union"])
def test_merge_boxes(check, g, method):
    check(*both("merge_boxes", iou_threshold=0.5, method=method), *detections(g, 1500)[:2])


@pytest.mark.parametrize("count", [70, 2500])
def test_nms_padded(check, g, count):
    check(*both("nms_padded", iou_threshold=0.5, max_det=100), *batch_of_detections(g, 2, count)[:2])
    check(*both("nms_padded", iou_threshold=0.5, score_threshold=0.01), *dense_scores(g, 2, count, 7))


@pytest.mark.parametrize("allow", [False, True])
@pytest.mark.parametrize("objects", [5, 300])
def test_match_anchors(check, g, objects, allow):
    matchers = both("match_anchors", high_threshold=0.5, low_threshold=0.3, allow_low_quality_matches=allow)
    check(*matchers, workloads.objects(2 * objects, g).view(2, -1, 4), workloads.objects(1300, g))


def test_assigners(check, g):
    check(
        assign_by_every_rule, partial(assign_by_every_rule, module=ops.reference), *dense_head(g, 2, 7, 128)
    )


@pytest.mark.parametrize("shape", [(2, 9, 200), (2, 12, 5)])
def test_linear_assignment(check, g, shape):
    check(*both("linear_assignment"), torch.rand(shape, generator=g))


def test_losses(check, g):
    check(
        *(with_gradients(loss, 1) for loss in both("sigmoid_focal_loss", reduction="sum")),
        *logits_and_classes(g, 70),
    )
    check(*(with_gradients(loss, 2) for loss in both("complete_box_iou_loss")), *partners(g, 300))


def test_rotated_pairs(check, g):
    boxes = workloads.rotated(workloads.objects(300, g), g)
    inputs = boxes, boxes + torch.randn(300, 5, generator=g), torch.randn(300, generator=g)
    check(*(with_gradients(iou, 2) for iou in both("paired_box_iou", fmt="cxcywhr")), *inputs)


@pytest.mark.usefixtures("either_backward")
def test_deformable_attention(check, g):
    def on_two_levels(attend):
        return with_gradients(lambda value, *points: attend(value, [(5, 7), (2, 3)], *points), 3)

    inputs = workloads.deformable_encoder([(5, 7), (2, 3)], g, heads=2, channels=40)
    check(*map(on_two_levels, both("deformable_attention")), *inputs, torch.randn(1, 41, 80, generator=g))


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("channels", "regions"), [(3, 2), (40, 24)])
@pytest.mark.usefixtures("either_backward")
def test_roi(check, g, name, layout, channels, regions):
    features = torch.randn(2, channels, 13, 19, generator=g).contiguous(memory_format=layout)
    gradient = torch.randn(regions, channels, 7, 7, generator=g).contiguous(memory_format=layout)
    poolers = both(name, output_size=7, spatial_scale=1 / 64, memory_format=layout)
    rois = workloads.rois(regions, 2, g, largest=800)
    check(*(with_gradients(pooler, 1) for pooler in poolers), features, rois, gradient)


def test_roi_with_an_image_that_has_too_few_to_be_transposed(check, g):
    features, gradient = torch.randn(2, 32, 30, 40, generator=g), torch.randn(14, 32, 7, 7, generator=g)
    rois = workloads.rois(14, 1, g, largest=800)
    rois[0, 0] = 1
    poolers = both("roi_align", output_size=7, spatial_scale=1 / 32)
    check(*(with_gradients(pooler, 1) for pooler in poolers), features, rois, gradient)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("channels", "regions"), [(3, 2), (40, 24)])
@pytest.mark.usefixtures("either_backward")
def test_pyramid(check, g, layout, channels, regions):
    def over_two_levels(pooler):
        return with_gradients(lambda fine, coarse, rois: pooler([fine, coarse], rois), 2)

    fine, coarse, gradient = (
        torch.randn(count, channels, *size, generator=g).contiguous(memory_format=layout)
        for count, size in [(2, (13, 19)), (2, (7, 10)), (regions, (7, 7))]
    )
    options = {"output_size": 7, "strides": [64, 128], "canonical_level": 8, "memory_format": layout}
    rois = workloads.rois(regions, 2, g, largest=800)
    check(*map(over_two_levels, both("multiscale_roi_align", **options)), fine, coarse, rois, gradient)
