"""Small inputs with their right values.

Those named *_conventions pin what torchvision does and a drop-in must do too. On the others torchvision
0.29.1 gives a wrong value, an error or a crash.
"""

import contextlib
import sys

import pytest
import torch

from pydet import ops

from .inputs import INF, NAN, rng, row_of_boxes
from .test_process import run_python
from .test_registrations import Calls

T = torch.tensor
S2, S3 = T([0.9, 0.8]), T([0.9, 0.8, 0.7])
UNIT, POINT = T([[0.0, 0, 4, 4]]), T([[3.0, 3, 3, 3]])


def same(got, want):
    assert (got.tolist() if isinstance(got, torch.Tensor) else got) == want


def near(got, want, tol=1e-5):
    assert got.flatten().tolist() == pytest.approx(want, rel=0, abs=tol)


def rejects(fn):
    with pytest.raises(ValueError, match="must"):
        fn()


def ramp():
    return torch.arange(16.0).view(1, 1, 4, 4)


def _scene(dtype):
    g = rng()
    corner = torch.rand(100, 2, generator=g) * 500
    objects = torch.cat([corner, corner + torch.rand(100, 2, generator=g) * 100 + 4], 1)
    boxes = (objects.repeat_interleave(10, 0) + torch.randn(1000, 4, generator=g)).clamp(min=0).to(dtype)
    scores, labels = (
        torch.rand(1000, generator=g),
        torch.randint(80, (100,), generator=g).repeat_interleave(10),
    )
    want = sum(len(ops.nms(boxes[labels == c].float(), scores[labels == c], 0.5)) for c in labels.unique())
    with torch.autocast("cpu", dtype=dtype):
        same(len(ops.batched_nms(boxes, scores, labels, 0.5)), want)


def _first_of_two_images():
    return torch.stack([torch.zeros(1, 4, 4), torch.full((1, 4, 4), 7.0)])[:1]


def _past_int32(op):
    x = torch.empty(2049, 1, 1024, 1024, dtype=torch.half)  # 4 GiB of address space, 4 MiB touched
    x[2047:] = 1
    near(op(x, T([[2047.0, 0, 0, 2, 2]]).half(), 1), [1])  # control: just below 2**31
    near(op(x, T([[2048.0, 0, 0, 2, 2]]).half(), 1), [1])


def test_bnms_negative_coords():
    """Different classes never interact, wherever the boxes lie."""
    same(ops.batched_nms(T([[500.0, 500, 640, 640], [-100, -100, 30, 30]]), S2, T([0, 1]), 0.3), [0, 1])


def test_bnms_fp16_overflow():
    """Identical boxes of one class have IoU 1."""
    with torch.autocast("cpu", dtype=torch.half):
        same(ops.batched_nms(T([[0.0, 0, 1000, 1000]] * 2).half(), S2.half(), T([70, 70]), 0.5), [0])


def test_bnms_scene_fp16():
    """100 objects x 10 candidates, 80 classes: must equal per-class NMS on the same rounded boxes."""
    _scene(torch.half)


def test_bnms_fp32_large_image():
    """Class 1200 on a 100000 px canvas: the offset leaves no bits for a 4 px box."""
    boxes = T([[0.0, 0, 4, 4], [0, 0, 4, 4], [0, 0, 1e5, 1e5]])
    same(ops.batched_nms(boxes, S3, T([1200, 1200, 0]), 0.5), [0, 2])


def test_bnms_short_idxs():
    rejects(
        lambda: ops.batched_nms(row_of_boxes(1001), torch.ones(1001), torch.zeros(3, dtype=torch.long), 0.5)
    )


def test_bnms_tie_order():
    """Tied scores come out in input order, with 1001 boxes as with 1000."""
    for n in (1000, 1001):
        same(
            ops.batched_nms(row_of_boxes(n), torch.ones(n), torch.zeros(n, dtype=torch.long), 0.5)[:3],
            [0, 1, 2],
        )


def test_nms_nan_score():
    """A NaN score must not beat a real detection."""
    same(ops.nms(UNIT.repeat(2, 1), T([0.9, NAN]), 0.5), [0])


def test_nms_iou_equal_to_threshold():
    """IoU is exactly 3/10 and the documented rule is strictly greater."""
    same(ops.nms(T([[0.0, 0, 10, 1], [0, 0, 3, 1]]), S2, 0.3), [0, 1])


def test_nms_half_types():
    for dtype in (torch.bfloat16, torch.half):
        same(ops.nms(T([[0.0, 0, 400, 400]] * 2).to(dtype), S2.to(dtype), 0.5), [0])


@pytest.mark.large
def test_bnms_export_after_filter():
    def post(boxes, scores, labels):
        ok = scores > 0.75
        return ops.batched_nms(boxes[ok], scores[ok], labels[ok], 0.5)

    arguments = row_of_boxes(3), S3, torch.arange(3)
    same(torch.export.export(Calls(post), arguments).module()(*arguments), [0, 1])


def test_nms_conventions():
    same(ops.nms(UNIT.repeat(40, 1), torch.ones(40), 0.5), [0])  # ties: first wins
    same(ops.nms(T([[0.0, 0, 2, 1], [0, 0, 1, 1]]), S2, 0.5), [0, 1])  # strict >
    same(ops.nms(T([[0.0, 0, 1, 1], [1, 0, 2, 1]]), S2, 0.0), [0, 1])  # touching; no +1
    same(ops.nms(POINT.repeat(2, 1), S2, 0.5), [0, 1])  # zero-area boxes survive
    same(ops.nms(row_of_boxes(2), T([-INF, -1.0]), 0.5), [1, 0])  # no score floor
    same(ops.batched_nms(UNIT.repeat(2, 1), S2, T([-1.0, 3.0]), 0.5), [0, 1])  # float, negative ids
    for keep in (ops.nms(UNIT[:0], S2[:0], 0.5), ops.batched_nms(T([]), T([]), T([]), 0.5)):
        same((keep.shape, keep.dtype), ((0,), torch.int64))


def test_iou_zero_area():
    near(ops.box_iou(POINT, POINT), [0])


def test_iou_variants_zero_area():
    got = T(
        [
            f(POINT, POINT).item()
            for f in (ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou)
        ]
        + [ops.complete_box_iou(POINT, UNIT).item()]
    )
    assert got.isfinite().all(), f"got {got.tolist()}, want finite"


def test_iou_int32_overflow():
    b = T([[0, 0, 50000, 50000], [0, 0, 50000, 25000]], dtype=torch.int32)
    near(ops.box_iou(b[:1], b[1:]), [0.5])


def test_convert_uint8_centre():
    near(ops.box_convert(T([[150, 0, 170, 8]], dtype=torch.uint8), "xyxy", "cxcywh"), [160, 4, 20, 8])


def test_ciou_loss_flat_prediction():
    pred = T([[0.0, 2, 4, 2]], requires_grad=True)
    loss = ops.complete_box_iou_loss(pred, UNIT)
    loss.sum().backward()
    assert pred.grad.isfinite().all(), f"loss {loss.item():.3g}, grad {pred.grad.tolist()}, want finite"


def test_giou_loss_tiny_normalised_box():
    """A perfect prediction costs 0 at any scale (here 1 px of a 1000 px image)."""
    b = T([[0.5, 0.5, 0.501, 0.501]])
    near(ops.generalized_box_iou_loss(b, b), [0], 1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.large
def test_iou_peak_memory():
    """In a fresh process. The output is 38 MiB; allow twice that."""
    script = """
from ops.peak_memory import inputs, ops, peak_mib
a, b = inputs.row_of_boxes(100), inputs.row_of_boxes(100_000)
before = peak_mib()
ops.box_iou(a, b)
print(peak_mib() - before)
"""
    assert float(run_python("-c", script)) <= 2 * 38


def test_rotated_iou_half_turn():
    """A rectangle turned by 180 degrees is the same rectangle."""
    near(ops.box_iou(T([[0.0, 0, 42, 64, 134]]), T([[0.0, 0, 42, 64, 314]]), fmt="cxcywhr"), [1], 1e-3)


def test_rotated_iou_batch_dims():
    """The docstring promises [..., N, K]."""
    b = T([0.0, 0, 2, 2, 0]).repeat(2, 3, 1)
    same(list(ops.box_iou(b, b, fmt="cxcywhr").shape), [2, 3, 3])


def test_iou_conventions():
    for f in (ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou):
        same(list(f(UNIT.expand(2, 3, 4), UNIT.expand(5, 4)).shape), [2, 3, 5])
        same(list(f(UNIT[:0], UNIT).shape), [0, 1])
    b = T([[0.0, 0, 600, 600], [0, 0, 600, 300]])
    near(ops.box_iou(b[:1].half(), b[1:].half()), [0.5])
    for dtype in (torch.half, torch.bfloat16, torch.int64):
        same(ops.box_iou(b.to(dtype), b.to(dtype)).dtype, torch.float32)
    same(ops.box_iou(b, b.double()).dtype, torch.float64)
    near(ops.box_iou(T([[0.0, 0, 2, 2]]), T([[1.0, 0, 2, 2]]), fmt="xywh"), [1 / 3])
    near(ops.box_iou(T([[0.0, 0, 2, 2]]), T([[0.0, 0, 4, 4]]), fmt="cxcywh"), [0.25])


@pytest.mark.cpu_only
def test_roi_align_index_off_by_one():
    """A one-image batch of zeros; a 7 in the output came from outside the tensor."""
    rejects(lambda: ops.roi_align(_first_of_two_images(), T([[1.0, 0, 0, 3, 3]]), 1))


@pytest.mark.cpu_only
def test_roi_align_index_far_out():
    rejects(lambda: ops.roi_align(ramp(), T([[1e8, 0, 0, 3, 3]]), 1))


@pytest.mark.cpu_only
def test_roi_align_non_finite_box():
    """A clean error or a finite result, never a crash."""
    for bad in (NAN, INF):
        with contextlib.suppress(ValueError, RuntimeError):
            assert ops.roi_align(ramp(), T([[0, 0, 0, bad, 3]]), 2, 1.0, 2).isfinite().all()


def test_roi_align_huge_box():
    """Unit-spaced samples; 4x4 of 30000x30000 land on the map."""
    near(ops.roi_align(torch.ones(1, 1, 4, 4), T([[0, 0, 0, 3e4, 3e4]]), 1) * 9e8, [16], 1e-2)


@pytest.mark.large
def test_roi_align_past_int32():
    _past_int32(ops.roi_align)
    _past_int32(lambda x, rois, size: ops.multiscale_roi_align([x, x[..., ::2, ::2]], rois, size, [1, 2]))


def test_roi_align_fp16_mean():
    """The mean of ones is one."""
    near(ops.roi_align(torch.ones(1, 1, 64, 64).half(), [T([[0.0, 0, 60, 60]]).half()], 1), [1], 1e-3)


def test_roi_bf16():
    rois = T([[0.0, 0, 0, 3, 3]]).bfloat16()
    near(ops.roi_align(ramp().bfloat16(), rois, 1), [7.5])
    near(ops.roi_pool(ramp().bfloat16(), rois, 1), [15])


def test_roi_half_features_float_boxes():
    near(ops.roi_align(ramp().half(), T([[0.0, 0, 0, 3, 3]]), 1), [7.5])


def test_multiscale_stale_scale():
    """The second call must not depend on the first. Stride 4, column j holds j, box centre x = 44."""
    x, boxes = {"a": torch.arange(64.0).expand(1, 1, 8, 64)}, [T([[40.0, 4, 48, 12]])]
    pool = ops.MultiScaleRoIAlign(["a"], 1, 2)
    near(pool(x, boxes, [(20, 256)]), [11])  # a thin image, padded to 32 rows
    near(pool(x, boxes, [(32, 256)]), [11])


def test_roi_conventions():
    cell, point = [T([[1.0, 1, 2, 2]])], [T([[2.0, 2, 2, 2]])]
    near(ops.roi_align(ramp(), cell, 1), [7.5])  # default aligned=False: half a pixel off
    near(ops.roi_align(ramp(), cell, 1, aligned=True), [5])
    near(ops.roi_align(ramp(), point, 1), [12.5])  # grown to 1x1
    near(ops.roi_align(ramp(), point, 1, aligned=True), [0])  # adaptive: no samples
    near(ops.roi_align(ramp(), point, 1, 1.0, 2, aligned=True), [7.5])
    for x, want in ((-1.25, 0), (-1.0, 1), (4.0, 1), (4.25, 0)):  # clamped in [-1, W], else zero
        near(ops.roi_align(torch.ones(1, 1, 4, 4), [T([[x - 0.5, 1, x + 0.5, 2]])], 1, 1.0, 1), [want])
    for x2, want in ((0.49, 0), (0.5, 1), (2.5, 3)):  # half rounds away from zero, end is inclusive
        near(ops.roi_pool(ramp(), [T([[0.0, 0, x2, 0]])], 1), [want])
    near(ops.roi_pool(ramp() + 1, [UNIT + 10], 1), [0])  # empty bin
    flat = torch.ones(1, 1, 2, 2, requires_grad=True)
    ops.roi_pool(flat, [T([[0.0, 0, 1, 1]])], 1).sum().backward()
    near(flat.grad, [1, 0, 0, 0])  # first maximum takes the gradient
    for op in (ops.roi_align, ops.roi_pool):
        same(list(op(ramp(), torch.zeros(0, 5), 2).shape), [0, 1, 2, 2])


def test_matcher_gt_without_overlap():
    """GT 1 touches nothing, so it must promote nothing."""
    same(ops.Matcher(0.7, 0.3, True)(T([[0.8, 0.1, 0, 0], [0, 0, 0, 0]])), [0, -1, -1, -1])


def test_matcher_no_ground_truth():
    same(ops.Matcher(0.7, 0.3)(torch.zeros(0, 3)), [-1, -1, -1])


def test_matcher_conventions():
    same(ops.Matcher(0.7, 0.3)(T([[0.7, 0.3, 0.29]])), [0, -2, -1])
    same(ops.Matcher(0.7, 0.3)(T([[0.8], [0.8]])), [0])
    same(ops.Matcher(0.7, 0.3, True)(T([[0.2, 0.2, 0.1]])), [0, 0, -1])  # all ties are promoted
    same(ops.Matcher(0.7, 0.3, True)(T([[0.9, 0.4], [0.0, 0.2]])), [0, 0])  # to the anchor's own best GT


def test_boxcoder_bf16_deltas():
    """Zero deltas give back the float32 anchor."""
    coder = ops.BoxCoder((1.0, 1.0, 1.0, 1.0))
    near(
        coder.decode_single(torch.zeros(1, 4).bfloat16(), T([[1100.0, 500, 1110, 510]])),
        [1100, 500, 1110, 510],
    )
