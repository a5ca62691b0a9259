"""RoIAlign and RoIPool against their references and torchvision, forward and backward, on every path."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from . import torchvision_ops as tv
from .inputs import channels_last, contiguous, floats, rng

each_op = pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
each_layout = pytest.mark.parametrize("layout", [contiguous, channels_last])
each_variant = pytest.mark.parametrize(
    ("name", "options"),
    [("roi_align", {"sampling_ratio": 2, "aligned": True}), ("roi_align", {}), ("roi_pool", {})],
    ids=["align", "adaptive", "pool"],
)
memory_formats = st.sampled_from([torch.contiguous_format, torch.channels_last])
samplings = st.fixed_dictionaries(
    {"sampling_ratio": st.sampled_from([2, -1, 0, 1, 3]), "aligned": st.booleans()}
)
map_shapes = st.tuples(
    st.integers(1, 3),
    st.sampled_from([3, 1, 4, 7, 8, 9, 31, 32, 33, 36]),
    st.integers(1, 12),
    st.integers(1, 12),
)
output_sizes = st.tuples(st.integers(1, 4), st.integers(1, 4))


def assert_near(got, expected, dtype):
    """Equal but for the order of float sums, and for one rounding to `dtype` at the end."""
    largest = expected.abs().max().item() if expected.numel() else 0
    error = (1e-12 if dtype == torch.float64 else 3e-5) * max(largest, 1)
    assert got.dtype == dtype
    assert_close(got.cpu().to(expected.dtype), expected, rtol=torch.finfo(dtype).eps, atol=error)


def assert_agrees(name, oracle, features, rois, size, *, upstream_layout=contiguous, **options):
    """Compares the result, and the gradient in both of its modes, with the oracle's on wide CPU tensors."""
    memory_format = options.pop("memory_format", torch.contiguous_format)
    dtype = torch.promote_types(features.dtype, torch.float32)
    wide = features.detach().to("cpu", dtype).contiguous().requires_grad_()
    expected = getattr(oracle, name)(wide, rois.to("cpu", dtype), size, **options)
    upstream = torch.randn(expected.shape, generator=rng()).to(features.dtype)
    # The oracle's result has no graph when every bin is empty.
    (expected_gradient,) = torch.autograd.grad((expected * upstream).sum() + 0 * wide.sum(), wide)

    inferred = getattr(ops, name)(features, rois, size, **options, memory_format=memory_format)
    assert inferred.is_contiguous(memory_format=memory_format)
    assert_near(inferred, expected.detach(), features.dtype)
    if name == "roi_pool":
        assert torch.equal(inferred.to("cpu", dtype), expected)

    leaf = features.detach().requires_grad_()
    pooled = getattr(ops, name)(leaf, rois, size, **options, memory_format=memory_format)
    assert torch.equal(pooled, inferred)
    upstream = upstream_layout(upstream.to(features.device))
    for repeatable in (False, True):
        with inputs.deterministic(repeatable):
            (gradient,) = torch.autograd.grad(pooled, leaf, upstream, retain_graph=True)
        assert_near(gradient, expected_gradient, features.dtype)


def random_case(shape, count, device, dtype=torch.float32, largest=None):
    g = rng()
    features = torch.randn(shape, generator=g)
    return features.to(device, dtype), inputs.regions(count, features, g, largest).to(device)


@each_op
@given(
    g=inputs.generators,
    shape=map_shapes,
    count=st.sampled_from([5, 0, 1, 12]),
    size=output_sizes,
    scale=st.sampled_from([1.0, 0.25, 0.3, 2.0]),
    sampling=samplings,
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layouts=st.tuples(inputs.map_layouts, inputs.layouts, inputs.map_layouts),
    memory_format=memory_formats,
)
def test_equals_the_reference(
    device, name, g, shape, count, size, scale, sampling, dtypes, layouts, memory_format
):
    features = torch.randn(shape, generator=g).round(decimals=1)  # so that maxima tie
    rois = inputs.regions(count, features, g)
    rois[:, 1:] = inputs.spoil(rois[:, 1:], g, [0.0, 2.5, -40.0, 40.0]) / scale  # some end up inverted
    features, rois = layouts[0](features.to(device, dtypes[0])), layouts[1](rois.to(device, dtypes[1]))
    options = {"spatial_scale": scale, "memory_format": memory_format, "upstream_layout": layouts[2]}
    assert_agrees(
        name, reference, features, rois, size, **options, **(sampling if name == "roi_align" else {})
    )


@each_op
@given(g=inputs.generators, shape=map_shapes, size=output_sizes, sampling=samplings, whole=st.booleans())
def test_equals_torchvision(device, name, g, shape, size, sampling, whole):
    features = torch.randn(shape, generator=g).to(device)
    rois = inputs.regions(10, features, g).to(device) * floats([1, 4, 4, 4, 4], device)
    options = sampling if name == "roi_align" else {}
    assert_agrees(name, tv, features, rois.round() if whole else rois, size, spatial_scale=0.25, **options)


@each_variant
@each_layout
@pytest.mark.parametrize(
    ("shape", "count", "size"),
    [
        pytest.param((2, 43, 6, 7), 12, 3, id="channel blocks of 32, 8 and 1"),
        pytest.param((1, 41, 40, 50), 2, 2, id="few regions on a large map"),
        pytest.param((1, 32, 40, 50), 2, 2, id="few regions and whole blocks"),
        pytest.param((2, 68, 5, 6), 3, 7, id="past 64 channels"),
        pytest.param((1, 132, 4, 5), 2, (5, 11), id="past 128 channels and 49 bins"),
        pytest.param((3, 2, 5, 70), 40, (1, 5), id="wider than two tiles"),
        pytest.param((2, 1, 6, 6), 300, 2, id="more regions than a block has threads"),
    ],
)
def test_paths_that_size_selects(device, name, options, layout, shape, count, size):
    features, rois = random_case(shape, count, device, largest=min(shape[3], 12))
    assert_agrees(name, tv, layout(features), rois, size, **options)


@each_op
@pytest.mark.parametrize("layout", inputs.MAP_LAYOUTS)
@pytest.mark.parametrize("dtype", inputs.FLOATS)
def test_wide_channels_in_every_layout_and_dtype(device, name, layout, dtype):
    features, rois = random_case((2, 36, 4, 5), 4, device, dtype)
    options = {"memory_format": torch.channels_last}
    assert_agrees(name, tv, layout(features), rois, 2, upstream_layout=layout, **options)


@each_variant
@each_layout
@pytest.mark.parametrize("shape", [(1, 2, 2, 700), (1, 32, 600, 1)], ids=str)
def test_regions_hundreds_of_pixels_long(device, name, options, layout, shape):
    features = torch.randn(shape, generator=rng(), dtype=torch.float64).to(device)
    rois = floats([[0, -3.3, -3.3, shape[3] + 2.6, shape[2] + 2.6], [0, 0.2, 0.2, 1.9, 1.9]], device)
    assert_agrees(name, tv, layout(features), rois, (2, 3), **options)


@each_variant
@pytest.mark.parametrize("size", [(1, 300), (270, 2), (28, 28)], ids=str)
@pytest.mark.parametrize("channels", [2, pytest.param(40, marks=pytest.mark.large)])
def test_outputs_much_larger_than_the_map(device, name, options, size, channels):
    assert_agrees(name, tv, *random_case((1, channels, 5, 6), 2, device), size, **options)


@pytest.mark.parametrize("sampling_ratio", [7, 300])
def test_many_samples_a_bin(device, sampling_ratio):
    features, rois = random_case((1, 2, 9, 9), 2, device, torch.float64)
    assert_agrees("roi_align", reference, features, rois, 2, sampling_ratio=sampling_ratio)


@pytest.mark.large
@each_variant
@each_layout
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_at_a_detectors_size(device, name, options, layout, dtype):
    features, rois = random_case((3, 136, 38, 50), 200, device, dtype, largest=24)
    assert_agrees(name, tv, layout(features), rois, 7, **options)


@pytest.mark.large
@each_variant
def test_more_regions_than_a_cuda_grid_has_rows(device, name, options):
    assert_agrees(name, tv, *random_case((2, 1, 20, 20), 70_000, device, largest=4), 1, **options)


@each_op
def test_expanded_features_and_gradients(device, name):
    features, rois = random_case((1, 1, 6, 7), 6, device)
    rois[::2, 0] = 1
    assert_agrees(name, tv, features.expand(2, 32, 6, 7), rois, 2)
    gradients = []
    for module, place in ((ops, device), (tv, "cpu")):
        leaf = features.repeat(2, 32, 1, 1).to(place).requires_grad_()
        getattr(module, name)(leaf, rois.to(place), 2).sum().backward()  # sum's gradient has all strides 0
        gradients.append(leaf.grad.cpu())
    assert_close(*gradients)


@each_variant
def test_gradcheck(device, name, options):
    features, rois = random_case((2, 2, 4, 3), 3, device, torch.float64)

    def pool(features):
        return getattr(ops, name)(features, rois, 2, **options)

    with inputs.deterministic():
        assert gradcheck(pool, features.requires_grad_())
        assert gradgradcheck(pool, features, fast_mode=True)


@each_variant
@each_layout
def test_deterministic_gradients_are_bitwise_repeatable(device, name, options, layout):
    features, rois = random_case((2, 32, 5, 5), 30, device)
    leaf = layout(features).requires_grad_()
    pooled = getattr(ops, name)(leaf, rois, 2, **options)
    upstream = torch.randn(pooled.shape, generator=rng()).to(device)
    with inputs.deterministic():
        first, second = (torch.autograd.grad(pooled, leaf, upstream, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert first.stride() == leaf.stride()


@each_variant
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_images_with_many_few_and_no_rois(device, name, options, dtype):
    """CUDA transposes only the maps that have many."""
    g = rng()
    features = torch.randn(3, 36, 14, 15, generator=g).to(device, dtype)
    corners = 8 * torch.rand(46, 2, generator=g)
    images = torch.tensor([2.0] * 20 + [0.0] + [2.0] * 25)
    rois = torch.column_stack([images, corners, corners + 1 + 5 * torch.rand(46, 2, generator=g)])
    assert_agrees(name, reference, features, rois.to(device), (2, 2), **options)


@pytest.mark.parametrize(
    ("size", "map_size"), [((28, 28), (300, 280)), ((130, 120), (20, 30)), ((1, 1), (3, 2200))]
)
def test_masks_and_crops_whose_taps_are_many(device, size, map_size):
    features = torch.rand(1, 1, *map_size, generator=rng()).to(device)
    rois = torch.tensor([[0, 0.5, 0.25, map_size[1] - 1, map_size[0]], [0, 2, 1, 9, 3]], device=device)
    assert_agrees("roi_align", reference, features, rois, size)
