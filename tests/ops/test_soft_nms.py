"""Soft NMS against values worked out by hand, and against the paper's loop."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference
from pydet.ops.reference.exponential import exp_of_negative

from . import inputs
from .inputs import INF, NAN, floats, rng
from .test_nms_scenes import SCENES

each_module = pytest.mark.parametrize("module", [ops, reference])
each_method = pytest.mark.parametrize("method", ["linear", "gaussian"])


def assert_equals_the_loop(
    device, boxes, scores, labels, method, iou_threshold, score_threshold, layout=None
):
    """To the last bit, since scores that are nearly tied would otherwise come out in another order."""
    given = [tensor.to(device) for tensor in (boxes, scores, labels) if tensor is not None]
    options = {"method": method, "sigma": 0.4, "iou_threshold": iou_threshold}
    got = ops.soft_nms(*map(layout or inputs.contiguous, given), **options, score_threshold=score_threshold)

    dtype = torch.float64 if torch.float64 in (boxes.dtype, scores.dtype) else torch.float32
    iou = reference.box_iou(boxes.to(dtype), boxes.to(dtype))
    iou = iou if labels is None else iou * (labels[:, None] == labels)
    if method == "linear":
        decay = torch.where(iou > iou_threshold, 1 - iou, 1).numpy()
    else:
        decay = exp_of_negative(-iou * iou / torch.tensor(0.4, dtype=dtype)).numpy()
    left, index, lowered = scores.to(dtype, copy=True).numpy(), [], []
    while (alive := left > left.dtype.type(score_threshold)).any():
        index.append(best := int(np.where(alive, left, 0).argmax()))
        lowered.append(float(left[best]))
        with np.errstate(invalid="ignore"):
            left = np.where(alive, left * decay[best], 0)
        left[best] = 0
    assert got[0].tolist() == index
    assert_close(got[1].cpu(), torch.tensor(lowered, dtype=dtype), rtol=0, atol=0)
    return len(index)


@each_module
def test_by_hand(device, module):
    # The second box has IoU 1/2 with the first. The third has 1/7 with the first and none with the second.
    boxes = floats([[0, 0, 4, 1], [0, 0, 2, 1], [3, 0, 7, 1]], device)

    def assert_gives(index, scores, **options):
        got = module.soft_nms(boxes, floats([0.9, 0.8, 0.7], device), **options)
        assert_close(got, (torch.tensor(index), floats(scores)), check_device=False)

    assert_gives([0, 2, 1], [0.9, 0.7 * math.exp(-2 / 49), 0.8 * math.exp(-1 / 2)])
    assert_gives([0, 1, 2], [0.9, 0.8 * math.exp(-1 / 20), 0.7 * math.exp(-1 / 245)], sigma=5.0)
    assert_gives([0, 2, 1], [0.9, 0.7, 0.4], method="linear")
    assert_gives([0, 2, 1], [0.9, 0.6, 0.4], method="linear", iou_threshold=0.1)
    assert_gives([0, 1, 2], [0.9, 0.8, 0.7], method="linear", iou_threshold=0.5)
    assert_gives([0, 2], [0.9, 0.7], method="linear", score_threshold=0.4)
    assert_gives([0, 1, 2], [0.9, 0.8, 0.7 * math.exp(-2 / 49)], labels=floats([0.5, 0.25, 0.5], device))


@each_method
@given(
    g=inputs.generators,
    make=inputs.box_makers,
    n=st.sampled_from([9, 33, 0, 1, 2, 7, 8, 17]),
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layout=inputs.layouts,
    spacing=st.sampled_from([None, 1, -127, 2**56]),  # on CUDA, labels 127 apart share a block
    thresholds=st.tuples(st.sampled_from([0.3, 0, 0.5, 1]), st.sampled_from([0.001, 0, 0.25])),
)
def test_few_boxes(device, method, g, make, n, dtypes, layout, spacing, thresholds):
    scores = inputs.spoil(torch.randint(1, 9, (n,), generator=g) / 8, g, [NAN, INF, -INF, -1, 0, -0.0])
    labels = spacing and torch.randint(3, (n,), generator=g) * spacing
    boxes, scores = make(n, g).to(dtypes[0]), scores.to(dtypes[1])
    assert_equals_the_loop(device, boxes, scores, labels, method, *thresholds, layout)


@pytest.mark.parametrize(
    ("method", "classes", "dtype"),
    [("linear", 1, torch.float32), ("gaussian", 3, torch.float64), ("gaussian", 200, torch.float32)],
)
def test_many_boxes(device, method, classes, dtype):
    g = rng()
    boxes, scores = inputs.clustered(700, g).to(dtype), torch.randint(1, 100, (700,), generator=g) / 100
    labels = torch.randint(classes, (700,), generator=g) if classes > 1 else None
    assert 100 < assert_equals_the_loop(device, boxes, scores, labels, method, 0.3, 0.05) < 700


@pytest.mark.large
@each_method
@pytest.mark.parametrize("scene", SCENES)
def test_scenes_that_shape_the_cpu_kernels_tree(device, method, scene):
    g = rng()
    scores = torch.randint(1, 5, (600,), generator=g) / 4
    assert assert_equals_the_loop(device, scene(600, g), scores, None, method, 0.1, 0.01) > 1


@each_module
def test_tied_scores_come_out_in_input_order(device, module):
    boxes, labels = inputs.row_of_boxes(70).to(device), torch.arange(70, device=device) % 3
    assert module.soft_nms(boxes, torch.ones(70, device=device), labels)[0].tolist() == list(range(70))


@each_module
def test_integers_are_widened(device, module):
    boxes = torch.tensor([[0, 0, 50_000, 50_000], [0, 0, 50_000, 25_000]], dtype=torch.int32, device=device)
    assert module.soft_nms(boxes, torch.tensor([9, 8], device=device), method="linear")[1].tolist() == [9, 4]


def test_the_inputs_are_left_alone_and_no_graph_is_built(device):
    boxes, scores = floats([[0, 0, 1, 1]] * 2, device), floats([1, 0.5], device)
    _, lowered = ops.soft_nms(boxes.requires_grad_(), scores.requires_grad_())
    assert scores.tolist() == [1, 0.5]
    assert not lowered.requires_grad


@each_method
def test_chains_in_which_each_box_overlaps_only_its_neighbours(device, method):
    """CUDA gives each chain to one block, and must find all its links in whatever order they come."""
    g = rng()
    place = torch.randperm(300, generator=g)
    left, top = 4.0 * (place % 60), 20.0 * (place // 60)
    boxes, scores = torch.stack([left, top, left + 10, top + 10], 1), torch.rand(300, generator=g)
    found = ops.soft_nms(boxes.to(device), scores.to(device), method=method)
    torch.testing.assert_close(found, reference.soft_nms(boxes, scores, method=method), check_device=False)
