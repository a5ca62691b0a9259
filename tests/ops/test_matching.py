import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from . import torchvision_ops as tv
from .inputs import INF, NAN, floats, rng

thresholds = st.sampled_from(
    [(0.7, 0.3), (0.5, 0.5), (0.25, 0.2), (1.0, 1e-9), (0.3, 0.0), (0.0, 0.0), (2.0, -1.0), (INF, -INF)]
)


def anchor_grid(columns, rows):
    """Three shapes at each place, row by row, so that neighbours in memory are neighbours in the image."""
    centres = torch.cartesian_prod(torch.arange(rows) * 8.0, torch.arange(columns) * 8.0).flip(1)
    halves = floats([[-16, -16, 16, 16], [-22, -11, 22, 11], [-11, -22, 11, 22]])
    return (centres.repeat(1, 2)[:, None] + halves).view(-1, 4)


@given(
    g=inputs.generators,
    make=inputs.box_makers,
    shape=st.tuples(inputs.sizes, inputs.sizes | st.sampled_from([127, 128, 129, 255, 256, 257, 600])),
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layout=inputs.layouts,
    thresholds=thresholds,
)
@pytest.mark.parametrize("allow", [False, True])
def test_equals_the_reference(device, allow, g, make, shape, dtypes, layout, thresholds):
    sets = [boxes.to(dtype) for boxes, dtype in zip(make(sum(shape), g).split(shape), dtypes, strict=True)]
    got = ops.match_anchors(*(layout(boxes.to(device)) for boxes in sets), *thresholds, allow)
    assert_close(got.cpu(), reference.match_anchors(*sets, *thresholds, allow))


@pytest.mark.parametrize("batched", ["truth", "anchors", "both"])
@given(
    g=inputs.generators,
    images=st.sampled_from([3, 1, 0]),
    make=inputs.box_makers,
    layout=inputs.layouts,
    thresholds=thresholds,
    allow=st.booleans(),
    count_dtype=st.sampled_from([torch.int64, torch.int32, torch.uint8, None]),
)
def test_batches_equal_the_reference(
    device, batched, g, images, make, layout, thresholds, allow, count_dtype
):
    truth, anchors = make(4 * 146, g).view(4, 146, 4).split([6, 140], dim=1)
    truth = truth[0] if batched == "anchors" else truth[:images]
    anchors = anchors[0] if batched == "truth" else anchors[:images]
    with_counts = count_dtype is not None and batched != "anchors"
    counts = torch.randint(7, (images,), generator=g).to(count_dtype) if with_counts else None

    def run(module, place):
        placed_counts = None if counts is None else place(counts)
        return module.match_anchors(place(truth), place(anchors), *thresholds, allow, counts=placed_counts)

    got = run(ops, lambda tensor: layout(tensor.contiguous().to(device)))
    assert_close(got.cpu(), run(reference, inputs.contiguous))


@pytest.mark.parametrize("allow", [False, True])
@pytest.mark.parametrize(
    ("objects", "grid"),
    [
        (7, (30, 20)),
        (255, (10, 9)),
        (256, (10, 9)),
        (257, (10, 9)),
        (600, (10, 9)),
        pytest.param(60, (150, 100), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_equals_torchvision_on_a_grid_of_anchors(device, allow, objects, grid):
    """A small object lies wholly inside many anchors, in several tiles, which all tie as its best."""
    anchors = anchor_grid(*grid)
    truth = inputs.scattered(objects, rng(), canvas=8 * min(grid)).round()
    got = ops.match_anchors(truth.to(device), anchors.to(device), 0.7, 0.3, allow)
    assert_close(got.cpu(), tv.Matcher(0.7, 0.3, allow)(tv.box_iou(truth, anchors)))


@pytest.mark.large
@pytest.mark.parametrize("make", [inputs.broken, inputs.degenerate, inputs.scattered])
def test_many_objects_and_anchors_in_no_order(device, make):
    truth, anchors = make(2 * 3100, rng()).view(2, 3100, 4).split([600, 2500], dim=1)
    counts = torch.tensor([600, 300])
    got = ops.match_anchors(truth.to(device), anchors.to(device), 0.7, 0.3, True, counts=counts.to(device))
    assert_close(got.cpu(), reference.match_anchors(truth, anchors, 0.7, 0.3, True, counts=counts))


def test_an_object_that_overlaps_no_anchor_promotes_none(device):
    truth = floats([[900, 900, 910, 910], [0, 0, NAN, 4], [0, 0, 1, 1]], device)
    anchors = floats([[0, 0, 4, 4], [0, 0, 8, 8], [20, 20, 24, 24]], device)
    assert ops.match_anchors(truth, anchors, 0.7, 0.3, True).tolist() == [2, -1, -1]


def test_an_iou_equal_to_a_threshold_reaches_it(device):
    truth = torch.tensor([[0, 0, 10, 1]], device=device)
    anchors = torch.tensor([[0, 0, 7, 1], [0, 0, 3, 1], [0, 0, 2, 1]], device=device)
    assert ops.match_anchors(truth, anchors, 0.7, 0.3).tolist() == [0, -2, -1]


def test_without_objects_every_anchor_is_background(device):
    anchors = floats([[0, 0, 4, 4]] * 2, device)
    assert ops.match_anchors(anchors[:0], anchors, 0.0, 0.0, True).tolist() == [-1, -1]
    counts = torch.tensor([0], device=device)
    assert ops.match_anchors(anchors[None], anchors, 0.0, 0.0, True, counts=counts).tolist() == [[-1, -1]]


@pytest.mark.parametrize(("count", "clamped"), [(-1, [-1, -1]), (3, [0, 1]), (2**40, [0, 1])])
def test_counts_out_of_range(device, cuda_semantics, count, clamped):
    boxes, counts = inputs.row_of_boxes(2).to(device), torch.tensor([count], device=device)
    if cuda_semantics:
        assert ops.match_anchors(boxes[None], boxes, 0.7, 0.3, counts=counts).tolist() == [clamped]
    else:
        with pytest.raises(ValueError, match=f"counts.*{count}"):
            ops.match_anchors(boxes[None], boxes, 0.7, 0.3, counts=counts)


@given(g=inputs.generators, shape=st.tuples(st.integers(1, 6), st.integers(1, 30)), allow=st.booleans())
def test_matcher_equals_torchvision(device, g, shape, allow):
    quality = torch.randint(1, 11, shape, generator=g) / 10
    got = ops.Matcher(0.7, 0.3, allow)(quality.to(device))
    assert_close(got.cpu(), tv.Matcher(0.7, 0.3, allow)(quality))


@pytest.mark.parametrize(
    ("quality", "allow", "expected"),
    [
        pytest.param([[0.7, 0.3, 0.29]], False, [0, -2, -1], id="thresholds"),
        pytest.param([[0.8], [0.8]], False, [0], id="the first object wins a tie"),
        pytest.param([[0.2, 0.2, 0.1]], True, [0, 0, -1], id="all ties are promoted"),
        pytest.param([[0.9, 0.4], [0, 0.2]], True, [0, 0], id="promoted to the anchor's own best"),
        pytest.param([[0.8, 0.1, 0, 0], [0, 0, 0, 0]], True, [0, -1, -1, -1], id="no overlap promotes none"),
        pytest.param([[NAN, NAN, 0.1], [0.8, NAN, 0]], True, [1, -1, 0], id="NaN matches nothing"),
        pytest.param([[], []], True, [], id="no anchors"),
    ],
)
def test_matcher_conventions(device, quality, allow, expected):
    assert ops.Matcher(0.7, 0.3, allow)(floats(quality, device)).tolist() == expected


def test_matcher_without_objects(device):
    assert ops.Matcher(0.7, 0.3)(torch.zeros(0, 3, device=device)).tolist() == [-1, -1, -1]
