"""Sizes past the limits of grids and of 32-bit offsets, and working memory at large sizes."""

from functools import partial

import pytest
import torch
from gpu_calls import LAYOUTS, Call, for_each, match, needs_gpu, nms_padded_by_label, with_gradients

from benchmarks import workloads
from pydet import ops

pytestmark = needs_gpu

MANY = 66_000  # More blocks than a grid can have along y or z.
POOLERS = pytest.mark.parametrize("pooler", [ops.roi_align, ops.roi_pool])
EACH_LAYOUT = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture
def roomy_gpu():
    if torch.cuda.mem_get_info()[1] < 24 << 30:
        pytest.skip("needs 24 GiB of GPU memory")
    yield
    torch.cuda.empty_cache()  # Other processes may be testing on this GPU.


def small_boxes(g, *shape):
    corner = 4 * torch.rand(*shape, 2, generator=g)
    return torch.cat([corner, corner + 1 + 4 * torch.rand(*shape, 2, generator=g)], -1)


def many_box_pairs(g):
    return small_boxes(g, MANY, 2), small_boxes(g, MANY, 3), torch.randn(MANY, 2, 3, generator=g)


def many_detections(g):
    labels = torch.randint(2, (MANY, 5), generator=g)
    return small_boxes(g, MANY, 5), torch.rand(MANY, 5, generator=g), labels


def many_objects(g):
    return small_boxes(g, MANY, 3), small_boxes(g, 9), torch.randint(4, (MANY,), generator=g)


def features_and_rois(g, images, channels):
    rois = torch.cat([torch.randperm(images, generator=g)[:, None], small_boxes(g, images)], 1)
    features = torch.randn(images, channels, 6, 6, generator=g)
    return features, rois, torch.randn(images, channels, 2, 2, generator=g)


def peak_bytes_and_result(function, *inputs):
    inputs = [tensor.cuda() for tensor in inputs]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = function(*inputs)
    return torch.cuda.max_memory_allocated() - before, result


@for_each(
    {
        "iou": Call(many_box_pairs, with_gradients(ops.generalized_box_iou, 2), 1e-4),
        "nms_padded": Call(many_detections, nms_padded_by_label),
        "match_anchors": Call(many_objects, match),
    }
)
def test_more_images_than_a_grid_has_rows(call):
    call.assert_equals_cpu(call.function(*call.inputs(0, "cuda")), seed=0)


@POOLERS
@pytest.mark.parametrize(("images", "channels"), [(MANY, 2), (2, MANY)])
@pytest.mark.usefixtures("either_backward")
def test_more_feature_planes_than_a_grid_has_rows(pooler, images, channels):
    inputs = partial(features_and_rois, images=images, channels=channels)
    call = Call(inputs, with_gradients(partial(pooler, output_size=2), 1), 1e-4)
    call.assert_equals_cpu(call.function(*call.inputs(0, "cuda")), seed=0)


@pytest.mark.parametrize(("rows", "columns"), [(5_000_000, 2), (2, 5_000_000)])
def test_iou_of_a_very_thin_matrix(rows, columns):
    call = Call(lambda g: (small_boxes(g, rows), small_boxes(g, columns)), ops.box_iou)
    call.assert_equals_cpu(call.function(*call.inputs(0, "cuda")), seed=0)


@pytest.mark.parametrize("classes", [1, 80, 100_000])
def test_nms_of_200_000_boxes_takes_little_memory(classes):
    g = workloads.rng(0)
    boxes, scores = workloads.spread_out(200_000, g)
    labels = torch.randint(classes, (len(boxes),), generator=g)
    suppress = partial(ops.batched_nms, iou_threshold=0.5)
    peak, kept = peak_bytes_and_result(suppress, boxes, scores, labels)
    assert torch.equal(kept.cpu(), suppress(boxes, scores, labels))
    assert peak < 200 << 20  # A bit for each pair would take 5 GB.


def test_matching_builds_no_matrix():
    truth, anchors = workloads.objects(1000, workloads.rng(0)), workloads.fpn_anchors()
    match_all = partial(
        ops.match_anchors, high_threshold=0.7, low_threshold=0.3, allow_low_quality_matches=True
    )
    peak, matches = peak_bytes_and_result(match_all, truth, anchors)
    assert torch.equal(matches.cpu(), match_all(truth, anchors))
    assert peak < 20 << 20  # The matrix would take 972 MB.


@pytest.mark.usefixtures("roomy_gpu")
def test_iou_matrix_past_32_bit_offsets():
    g = workloads.rng(0)
    boxes1, boxes2 = small_boxes(g, 32_770), small_boxes(g, 65_537)
    leaf = boxes1.cuda().requires_grad_()
    matrix = ops.box_iou(leaf, boxes2.cuda())
    (gradient,) = torch.autograd.grad(matrix, leaf, matrix.detach())

    ends = [0, -3, -2, -1]
    expected = ops.box_iou(boxes1[ends], boxes2)
    assert torch.equal(matrix.detach()[ends].cpu(), expected)
    exact_inputs = boxes1[ends].double(), boxes2.double(), expected.double()
    _, expected_gradient = with_gradients(ops.box_iou, 1)(*exact_inputs)
    torch.testing.assert_close(gradient[ends].double().cpu(), expected_gradient, rtol=1e-3, atol=0.1)


@pytest.mark.usefixtures("roomy_gpu")
def test_boxes_and_scores_past_32_bit_offsets():
    g = workloads.rng(0)
    boxes, scores = small_boxes(g, 3, 100).half(), torch.rand(3, 100, generator=g).half()
    far_apart = torch.empty(2**31 + 1000, dtype=torch.half, device="cuda").as_strided(
        (3, 100, 5), (2**30, 5, 1)
    )
    far_boxes, far_scores = far_apart[..., :4].copy_(boxes), far_apart[..., 4].copy_(scores)
    for function in (
        lambda boxes, scores: ops.nms_padded(boxes, scores, 0.5),
        lambda boxes, _: ops.match_anchors(boxes[:, :10], boxes, 0.7, 0.3, True),
    ):
        results, expected = function(far_boxes, far_scores), function(boxes, scores)
        torch.testing.assert_close(results, expected, check_device=False)


@POOLERS
@EACH_LAYOUT
@pytest.mark.usefixtures("roomy_gpu", "either_backward")
def test_feature_map_past_32_bit_offsets(pooler, layout):
    g = workloads.rng(0)
    image = torch.randn(1, 64, 128, 128, generator=g).half()
    roi, gradient = torch.tensor([[0.0, 3, 5, 120, 100]]), torch.randn(1, 64, 7, 7, generator=g).half()
    call = with_gradients(partial(pooler, output_size=7), 1)
    expected = call(image, roi, gradient)

    features = torch.empty(2049, 64, 128, 128, dtype=torch.half, device="cuda", memory_format=layout).zero_()
    features[-1:] = image
    roi[0, 0] = 2048
    pooled, features_gradient = call(features, roi.cuda(), gradient.cuda())
    torch.testing.assert_close(
        (pooled, features_gradient[-1:]), expected, rtol=2e-3, atol=1e-3, check_device=False
    )
    assert not features_gradient[:-1].any()


@POOLERS
@EACH_LAYOUT
@pytest.mark.usefixtures("roomy_gpu")
def test_pooled_result_past_32_bit_offsets(pooler, layout):
    g = workloads.rng(0)
    features = torch.randn(1, 512, 8, 8, generator=g).half().contiguous(memory_format=layout)
    rois = torch.cat([torch.zeros(65_540, 1), small_boxes(g, 65_540)], 1)
    pooled = pooler(features.cuda(), rois.cuda(), 8, memory_format=layout)
    torch.testing.assert_close(pooled[-8:].cpu(), pooler(features, rois[-8:], 8), rtol=2e-3, atol=1e-3)
