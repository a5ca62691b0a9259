"""RoIAlign and RoIPool on inputs whose right answer can be worked out by hand."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from .inputs import INF, NAN, floats
from .test_roi import each_layout, each_op, each_variant, random_case

each_module = pytest.mark.parametrize("module", [ops, reference], ids=["compiled", "reference"])


def ramp(device):
    """Pixel (y, x) holds 4 y + x."""
    return torch.arange(16.0, device=device).view(1, 1, 4, 4)


@each_module
@pytest.mark.parametrize(
    ("box", "options", "expected"),
    [
        pytest.param([1, 1, 2, 2], {}, 7.5, id="half a pixel off by default"),
        pytest.param([1, 1, 2, 2], {"aligned": True}, 5, id="aligned"),
        pytest.param([2, 2, 2, 2], {}, 12.5, id="a point grows to one pixel"),
        pytest.param([2, 2, 2, 2], {"aligned": True}, 0, id="an aligned point has no adaptive samples"),
        pytest.param([2, 2, 2, 2], {"aligned": True, "sampling_ratio": 2}, 7.5, id="but has fixed ones"),
        pytest.param([3, 3, 1, 1], {"aligned": True}, 0, id="nor has an inverted region"),
        pytest.param([3, 3, 1, 1], {"aligned": True, "sampling_ratio": 2}, 7.5, id="sampled backwards"),
    ],
)
def test_align_conventions(device, module, box, options, expected):
    assert module.roi_align(ramp(device), [floats([box], device)], 1, **options).item() == expected


@each_module
@pytest.mark.parametrize(("x", "expected"), [(-1.25, 0), (-1.0, 1), (4.0, 1), (4.25, 0)])
def test_align_extends_the_border_by_one_pixel(device, module, x, expected):
    ones, box = torch.ones(1, 1, 4, 4, device=device), floats([[x - 0.5, 1, x + 0.5, 2]], device)
    assert module.roi_align(ones, [box], 1, sampling_ratio=1).item() == expected


@each_module
@pytest.mark.parametrize(("x2", "expected"), [(0.49, 0), (0.49999997, 0), (0.5, 1), (2.5, 3)])
def test_pool_rounds_halves_away_from_zero_and_includes_the_end(device, module, x2, expected):
    assert module.roi_pool(ramp(device), [floats([[0, 0, x2, 0]], device)], 1).item() == expected


@each_module
def test_pool_gives_zero_off_the_map(device, module):
    assert module.roi_pool(ramp(device) + 1, [floats([[10, 10, 14, 14]], device)], 1).item() == 0


@each_module
@each_layout
@pytest.mark.parametrize("channels", [1, 32])
@pytest.mark.parametrize(
    ("pixels", "expected", "gradient"),
    [
        pytest.param([1, 1, 1, 1], 1, [1, 0, 0, 0], id="the first maximum wins"),
        pytest.param([0, 2, 2, 0], 2, [0, 1, 0, 0], id="first by rows"),
        pytest.param([NAN, -3, NAN, -4], -3, [0, 1, 0, 0], id="NaN is passed over"),
        pytest.param([NAN, -INF, NAN, -INF], -INF, [0, 0, 0, 0], id="nothing to take"),
    ],
)
def test_pool_maximum(device, module, layout, channels, pixels, expected, gradient):
    features = layout(floats(pixels, device).view(1, 1, 2, 2).repeat(1, channels, 1, 1)).requires_grad_()
    pooled = module.roi_pool(features, floats([[0, 0, 0, 1, 1]], device), 1)
    pooled.backward(torch.ones_like(pooled))
    assert pooled.flatten().tolist() == [expected] * channels
    assert features.grad.flatten().tolist() == gradient * channels


@each_variant
@each_layout
def test_non_finite_features_outside_a_region_stay_out_of_it(device, name, options, layout):
    features = torch.full((1, 32, 12, 12), NAN, device=device)
    features[:, :, 3:9, 3:9] = 1
    rois = floats([[0, 4.2, 4.2, 7.3, 7.3], [0, 30, 30, 40, 40]], device)
    pooled = getattr(ops, name)(layout(features), rois, 3, **options)
    assert_close(pooled, floats([1, 0], device).view(2, 1, 1, 1).expand(2, 32, 3, 3))


@each_module
def test_align_of_a_huge_region_counts_the_samples_that_miss(device, module):
    """Of 30,000 x 30,000 samples, one pixel apart, 4 x 4 land on the map."""
    pooled = module.roi_align(torch.ones(1, 1, 4, 4, device=device), floats([[0, 0, 0, 3e4, 3e4]], device), 1)
    assert pooled.item() * 9e8 == pytest.approx(16, abs=1e-2)


@each_layout
@pytest.mark.parametrize("reach", [1e3, 1e6])
def test_huge_regions_equal_the_reference(device, layout, reach):
    features, _ = random_case((1, 32, 5, 6), 0, "cpu", torch.float64)
    rois = floats([[0, -reach, -reach, reach, reach], [0, 1.3, -reach, 4.1, 3], [0, 2, 1, reach, reach / 2]])
    for name in ("roi_align", "roi_pool"):
        got = getattr(ops, name)(layout(features.to(device)), rois.to(device), 3)
        assert_close(got.cpu(), getattr(reference, name)(features, rois, 3), rtol=1e-6, atol=1e-18)


@each_variant
@pytest.mark.parametrize("reach", [3e9, 1e19, 3e38])
@pytest.mark.parametrize("repeatable", [False, True])
def test_regions_beyond_any_integer_finish_with_finite_results(device, name, options, reach, repeatable):
    features = torch.ones(1, 2, 4, 4, device=device, requires_grad=True)
    corners = floats([[-1, -1, 1, 1], [0, 0, 1, 1], [-1, -1, 0, 0], [1, 1, -1, -1], [1, 1, 1, 1]], device)
    pooled = getattr(ops, name)(features, [corners * reach], 2, 4.0, **options)
    with inputs.deterministic(repeatable):
        pooled.sum().backward()
    assert ((pooled >= 0) & (pooled <= 1)).all()
    assert features.grad.isfinite().all()


@each_op
@each_layout
@pytest.mark.parametrize("channels", [2, 32])
@pytest.mark.parametrize(
    "bad",
    [
        [2, 0, 0, 3, 3],
        [-1, 0, 0, 3, 3],
        [1e8, 0, 0, 3, 3],
        [NAN, 0, 0, 3, 3],
        [0, 0, 0, NAN, 3],
        [1, -INF, 0, 3, 3],
    ],
    ids=str,
)
def test_a_bad_region(device, cuda_semantics, name, layout, channels, bad):
    features, rois = random_case((2, channels, 4, 4), 3, device)
    features, op = layout(features).requires_grad_(), getattr(ops, name)
    rois[1] = floats(bad, device)
    if not cuda_semantics:
        with pytest.raises(ValueError, match="row 1"):
            op(features, rois, 2)
        return

    pooled, without = op(features, rois, 2), op(features, rois[::2], 2)
    assert pooled[1].isnan().all()
    assert_close(pooled[::2], without)
    (expected,) = torch.autograd.grad(without.sum(), features)
    for repeatable in (False, True):
        with inputs.deterministic(repeatable):  # the bad row's NaN comes back as its upstream gradient
            (gradient,) = torch.autograd.grad(pooled, features, pooled.detach() * 0 + 1, retain_graph=True)
        assert_close(gradient, expected)


@each_op
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_features_are_summed_in_float32(device, name, dtype):
    features = torch.ones(1, 1, 64, 64, dtype=dtype, device=device, requires_grad=True)
    for box_dtype in (dtype, torch.float32, torch.int64):
        assert getattr(ops, name)(features, [floats([[0, 0, 60, 60]], device).to(box_dtype)], 1).item() == 1

    # Adding 1 at a time, bfloat16 stops at 256 and half at 2,048.
    pixel = features[:, :, :1, :1]
    pooled = getattr(ops, name)(pixel, floats([[0, 0, 0, 0, 0]], device).expand(48, 5), 8)
    assert torch.autograd.grad(pooled.sum(), pixel)[0].item() == 48 * 64


@each_op
def test_a_list_of_bfloat16_boxes_keeps_its_image_numbers(device, name):
    features = torch.arange(260.0, device=device).view(260, 1, 1, 1)
    boxes = [torch.zeros(int(image > 255), 4, dtype=torch.bfloat16, device=device) for image in range(260)]
    assert getattr(ops, name)(features, boxes, 1).flatten().tolist() == [256, 257, 258, 259]


@each_op
@each_module
def test_empty_inputs(device, module, name):
    op, features = getattr(module, name), ramp(device)
    for nothing in (torch.zeros(0, 5, device=device), [torch.zeros(0, 4, device=device)], []):
        assert op(features, nothing, (2, 3)).shape == (0, 1, 2, 3)
    assert op(features[:0], [], 2).shape == (0, 1, 2, 2)
    box = floats([[0, 0, 0, 3, 3]], device)
    assert op(features[:, :0], box, 2).shape == (1, 0, 2, 2)
    assert op(features[:, :, :0], box, 1).tolist() == [[[[0]]]]


@each_op
@each_layout
def test_the_result_is_contiguous_unless_asked_otherwise(device, name, layout):
    features, rois = random_case((1, 3, 4, 4), 2, device)
    features, op = layout(features), getattr(ops, name)
    assert op(features, rois, 2).stride() == (12, 4, 2, 1)
    assert op(features, rois, 2, memory_format=torch.channels_last).stride() == (12, 1, 6, 3)
    preserved = op(features, rois, 2, memory_format=torch.preserve_format)
    assert preserved.stride() == layout(preserved).stride()


def test_layers_pass_on_their_settings_and_survive_copying(device):
    features, rois = random_case((1, 3, 6, 6), 4, device)
    align, pool = ops.RoIAlign((2, 3), 0.5, 2, True, torch.channels_last), ops.RoIPool(3, 0.5)
    aligned = ops.roi_align(features, rois, (2, 3), 0.5, 2, True, torch.channels_last)
    assert_close(pickle.loads(pickle.dumps(align))(features, rois), aligned, check_stride=True)
    assert_close(copy.deepcopy(pool)(features, [rois[:, 1:]]), ops.roi_pool(features, rois, 3, 0.5))
    assert repr(align) == "RoIAlign(output_size=(2, 3), spatial_scale=0.5, sampling_ratio=2, aligned=True)"


@pytest.mark.large
@each_op
def test_features_past_two_to_the_31_elements(device, name):
    features = torch.empty(
        2049, 1, 1024, 1024, dtype=torch.half, device=device
    )  # 4 GiB, nearly all untouched
    features[2047], features[2048] = 1, 2
    rois = floats([[2047, 0, 0, 2, 2], [2048, 1000, 1000, 1002, 1002]], device)
    assert getattr(ops, name)(features, rois, 1).flatten().tolist() == [1, 2]
