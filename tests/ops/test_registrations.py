"""The ops inside PyTorch's machinery: fake tensors, other devices, and gradients of recorded graphs."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from pydet import ops
from pydet.ops import _registry, reference

from . import inputs
from .inputs import floats, rng
from .test_roi import random_case

native = torch.ops.pydet


def native_calls(device, dtype=torch.float32, last=False):
    """Each dispatcher op, with arguments."""
    g = rng()
    boxes = inputs.clustered(24, g).view(2, 12, 4).to(device, dtype)
    scores = torch.rand(2, 12, 3, generator=g).to(device, dtype)
    labels = torch.randint(3, (2, 12), generator=g).to(device)
    features, rois = random_case((2, 3, 5, 6), 4, device, dtype)
    features = inputs.channels_last(features) if last else features
    pooled, argmax = native.roi_pool(features, rois, 1.0, 2, 3, last, True)
    few = boxes[:, :3].clone()
    turned = inputs.rotated(24, g).view(2, 12, 5).to(device, dtype)
    pyramid = [1.0, 0.5], [6.0]

    def leaf(tensor):
        return tensor.clone().requires_grad_()

    points, strides = boxes[0, :, :2] + 3, boxes.new_full([12], 20)
    objects = few, labels[:, :3], points
    paired = boxes[0], boxes[0].roll(1, 0) + 1
    attention = features, *(torch.rand(2, 4, 5, 3, *xy, generator=g).to(device) for xy in ([2], []))
    levels = [1, 1], [2, 1], [1, 2]
    return {
        "deformable_attention": (native.deformable_attention.default, (*map(leaf, attention), *levels)),
        "deformable_attention_backward": (
            native.deformable_attention_backward.default,
            (features.new_ones(2, 4, 30), *attention, *levels, True),
        ),
        "box_iou_into": (native.box_iou_into.default, (boxes, few, 1, 0, 0.0, scores.float().clone())),
        "paired_box_iou rotated": (
            native.paired_box_iou.default,
            (leaf(turned[0]), leaf(turned[0] + 1), 0, 0.0, False),
        ),
        "assign_task_aligned": (
            native.assign_task_aligned.default,
            (*objects, boxes, scores, None, 3, 1.0, 6.0),
        ),
        "assign_simota": (
            native.assign_simota.default,
            (*objects, strides, boxes, scores, labels[:, 0], 3, 1.5, 3.0),
        ),
        "assign_atss": (native.assign_atss.default, (few, boxes[0], [8, 4], None, 3)),
        "assign_fcos": (native.assign_fcos.default, (few, boxes[0], [8, 4], labels[:, 0], 1.5)),
        "linear_assignment": (native.linear_assignment.default, (scores, None)),
        "paired_box_iou": (native.paired_box_iou.default, (*map(leaf, paired), 5, 0.0, False)),
        "paired_box_iou_backward": (
            native.paired_box_iou_backward.default,
            (scores[0, :, 0].float(), *paired, 3, 1e-7, True),
        ),
        "sigmoid_focal_loss": (
            native.sigmoid_focal_loss.default,
            (leaf(scores[0]), leaf(scores[1]), 0.25, 2.0, False),
        ),
        "sigmoid_focal_loss of classes": (
            native.sigmoid_focal_loss.default,
            (leaf(scores[0]), labels[0] - 2, 0.25, 2.0, True),
        ),
        "sigmoid_focal_loss_backward": (
            native.sigmoid_focal_loss_backward.default,
            (scores[1].float(), scores[0], labels[0], -1.0, 1.5),
        ),
        "box_iou": (native.box_iou.default, (leaf(boxes), leaf(few), 1, 0, 0.0)),
        "box_iou.inference": (native.box_iou.inference, (boxes[0], few[1], 2, 1, 1e-7)),
        "box_iou_backward": (native.box_iou_backward.default, (scores.float(), boxes, few, 3, 0, 1e-7)),
        "nms": (native.nms.default, (boxes[0], scores[0, :, 0], labels[0], 0.3)),
        "box_iou rotated": (native.box_iou.default, (leaf(turned), leaf(turned[:, :3] + 1), 0, 3, 0.0)),
        "rotated_iou_backward": (
            native.rotated_iou_backward.default,
            (scores.float(), turned, turned[:, :3] + 1),
        ),
        "nms rotated": (native.nms.default, (turned[0], scores[0, :, 0], None, 0.3, 3, 2)),
        "merge_boxes": (native.merge_boxes.default, (boxes[0], scores[0, :, 0], labels[0], 0.3, 2, True)),
        "soft_nms_scores": (
            native.soft_nms_scores.default,
            (boxes[0], scores[0, :, 0], labels[0], True, 0.5, 0.3, 0.2),
        ),
        "multiscale_roi_align": (
            native.multiscale_roi_align.default,
            ([leaf(features), leaf(features[..., ::2, ::2])], rois, *pyramid, 2, 3, 2, True, last),
        ),
        "multiscale_roi_align of one level": (
            native.multiscale_roi_align.default,
            ([leaf(features)], rois, [1.0], [], 2, 3, 2, True, last),
        ),
        "multiscale_roi_align_backward": (
            native.multiscale_roi_align_backward.default,
            (pooled, rois, 2, [5, 3], [6, 3], *pyramid, -1, False, last, True),
        ),
        "nms_padded": (native.nms_padded.default, (boxes, scores, None, 0.3, 0.2, 30)),
        "match_anchors": (native.match_anchors.default, (few, boxes[0], labels[:, 0], 0.5, 0.1, True)),
        "roi_align": (native.roi_align.default, (leaf(features), rois, 1.0, 2, 3, 2, True, last)),
        "roi_align_backward": (
            native.roi_align_backward.default,
            (pooled, rois, 2, 5, 6, 1.0, -1, False, last, True),
        ),
        "roi_pool": (native.roi_pool.default, (leaf(features), rois, 1.0, 2, 3, last, True)),
        "roi_pool without argmax": (native.roi_pool.default, (features, rois, 1.0, 2, 3, last, False)),
        "roi_pool_backward": (
            native.roi_pool_backward.default,
            (pooled, rois, argmax, 2, 5, 6, 1.0, last, True),
        ),
    }


each_native_op = pytest.mark.parametrize("name", list(native_calls("cpu")))


def run_as_on_another_device(op, arguments):
    """Runs on CPU tensors the kernel that the dispatcher would pick for a device without compiled kernels."""
    with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.XPU), *arguments)


@each_native_op
@pytest.mark.parametrize(("dtype", "last"), [(torch.float32, False), (torch.bfloat16, True)])
@pytest.mark.large
def test_opcheck(device, name, dtype, last):
    report = torch.library.opcheck(*native_calls(device, dtype, last)[name])
    assert set(report.values()) == {"SUCCESS"}


@each_native_op
@pytest.mark.parametrize("last", [False, True])
def test_other_devices_get_the_same_results(name, last):
    op, arguments = native_calls("cpu", last=last)[name]
    assert_close(run_as_on_another_device(op, arguments), op(*arguments), check_stride=True)


def test_every_op_is_declared_and_has_a_call_here():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("pydet::")}
    assert {op.name() for op in _registry.DECLARED} == names - {"pydet::instruction_set"}
    assert {op for op, _ in native_calls("cpu").values()} == set(_registry.DECLARED)


def detector_step(features, boxes, scores):
    """Every compiled op of fixed shape, and the plain ones around them."""
    index, _, count = ops.nms_padded(boxes, scores, 0.5, score_threshold=0.1, max_det=4)
    matches = ops.match_anchors(boxes[:, :2], boxes[0], 0.7, 0.3, True)
    regions = [ops.clip_boxes_to_image(image.detach(), (200, 200)) for image in boxes]
    aligned = ops.roi_align(features, regions, 2, 1 / 32, memory_format=torch.channels_last)
    pooled = ops.roi_pool(features, regions, (1, 2), 1 / 32)
    overlap = ops.generalized_box_iou(boxes, ops.box_convert(boxes[1] + 1, "xyxy", "xywh"), "xywh")
    loss = ops.complete_box_iou_loss(boxes[0], boxes[1], "mean")
    loss = loss + ops.sigmoid_focal_loss(features[:, 0, 0], scores[:, :1].expand(-1, 7), reduction="sum")
    levels = ops.multiscale_roi_align([features, features[..., ::2, ::2]], regions, 2, [32, 64], 2, True, 8)
    turned = torch.cat([boxes, 90 * scores[..., None]], -1)
    loss = loss + levels.sum() + ops.box_iou(turned[0], turned[1], "xywhr").sum()
    return aligned.square().sum() + pooled.sum() + overlap.sum() + loss, index, count, matches


def step_inputs(device, n, requires_grad=True):
    g = rng(n)
    features, boxes = torch.randn(2, 3, n, 7, generator=g), inputs.clustered(2 * n, g).view(2, n, 4)
    leaves = [tensor.to(device).requires_grad_(requires_grad) for tensor in (features, boxes)]
    return *leaves, torch.rand(2, n, generator=g).to(device)


def assert_same_step(function, arguments):
    got, expected = function(*arguments), detector_step(*arguments)
    assert_close(got, expected)
    assert_close(torch.autograd.grad(got[0], arguments[:2]), torch.autograd.grad(expected[0], arguments[:2]))


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


@pytest.mark.large
def test_a_graph_exported_for_inference_can_be_trained(device):
    program = torch.export.export(Calls(detector_step), step_inputs(device, 6, requires_grad=False))
    assert_same_step(program.module(), step_inputs(device, 6))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@pytest.mark.large
@pytest.mark.torchscript
def test_a_graph_traced_for_inference_can_be_trained(device):
    traced = torch.jit.trace(detector_step, step_inputs(device, 6, requires_grad=False))
    assert_same_step(traced, step_inputs(device, 6))


@pytest.mark.parametrize(
    "step",
    [
        lambda *candidates: ops.batched_nms(*candidates, 0.5),
        lambda boxes, scores, labels: ops.batched_nms(boxes, scores, labels.float(), 0.5, overlap="diou"),
        lambda boxes, scores, _: ops.nms(torch.cat([boxes, scores[:, None]], 1), scores, 0.9, "xywhr"),
        lambda *candidates: ops.soft_nms(*candidates)[0],
        lambda boxes, scores, labels: ops.merge_boxes(boxes, scores, 0.5, labels),
        lambda boxes, scores, _: ops.nms_padded(boxes[None], scores[None], 0.5)[0],
        lambda boxes, *_: ops.match_anchors(boxes[:1], boxes, 0.5, 0.5),
        lambda boxes, *_: ops.generalized_box_iou(boxes, boxes[None]),
        lambda boxes, *_: ops.complete_box_iou_loss(boxes, boxes + 1, "mean"),
        lambda boxes, _, labels: ops.sigmoid_focal_loss(boxes, labels),
        lambda boxes, *_: ops.linear_assignment(boxes[None]),
        lambda boxes, *_: ops.roi_pool(boxes.new_ones(1, 1, 8, 8), [boxes], 2),
        lambda boxes, *_: ops.multiscale_roi_align([boxes.new_ones(1, 1, 8, 8)] * 2, [boxes], 2, [1, 2]),
    ],
)
@pytest.mark.large
def test_exports_after_a_score_filter(device, step):
    def postprocess(boxes, scores, labels):
        confident = scores > 0.75
        return step(boxes[confident], scores[confident], labels[confident])

    boxes, labels = inputs.row_of_boxes(3).to(device), torch.arange(3, device=device)
    exported = torch.export.export(Calls(postprocess), (boxes, floats([0.9, 0.8, 0.7], device), labels))
    for scores in floats([[0.8, 0.85, 0.9], [0, 1, 0], [0, 0, 0]], device):
        assert_close(exported.module()(boxes, scores, labels), postprocess(boxes, scores, labels))


def test_gradients_under_a_dispatch_mode(device):
    arguments = step_inputs(device, 6)
    with FlopCounterMode(display=False):
        watched = torch.autograd.grad(detector_step(*arguments)[0], arguments[:2])
    assert_close(watched, torch.autograd.grad(detector_step(*arguments)[0], arguments[:2]))


def test_iou_under_function_transforms(device):
    boxes = inputs.scattered(12, rng(), canvas=30).view(3, 4, 4).to(device).requires_grad_()
    others = boxes.detach()[0] + 1
    (expected,) = torch.autograd.grad(ops.box_iou(boxes, others).sum(), boxes)
    per_image = torch.func.vmap(torch.func.grad(lambda image: ops.box_iou(image, others).sum()))
    assert_close(per_image(boxes), expected)
    mapped = torch.func.vmap(ops.box_iou, (0, None))(boxes, others)
    assert_close(torch.autograd.grad(mapped.sum(), boxes)[0], expected)
    assert_close(mapped, reference.box_iou(boxes, others))


@pytest.mark.parametrize("op", [ops.roi_align, ops.roi_pool])
def test_roi_ops_under_function_transforms(device, op):
    features, rois = random_case((2, 3, 5, 6), 4, device)
    leaf = features.clone().requires_grad_()
    (expected,) = torch.autograd.grad(op(leaf, rois, 2).sum(), leaf)
    per_sample = torch.func.vmap(torch.func.grad(lambda maps: op(maps, rois, 2).sum()))
    assert_close(per_sample(features[None])[0], expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_agrees_with_reverse_mode(device):
    features, boxes, scores = step_inputs(device, 6)
    gradients = torch.autograd.grad(detector_step(features, boxes, scores)[0], (features, boxes))
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, (features, boxes), gradients)
        slope = forward_ad.unpack_dual(detector_step(*duals, scores)[0]).tangent
    assert_close(slope, sum(gradient.square().sum() for gradient in gradients), rtol=1e-4, atol=0)
