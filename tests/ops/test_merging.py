"""Merging against values worked out by hand, and against its twin."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from .inputs import INF, NAN, floats, rng

each_module = pytest.mark.parametrize("module", [ops, reference])
each_method = pytest.mark.parametrize("method", ["weighted", "union"])


def assert_equals_the_twin(device, boxes, scores, threshold, labels, layout=inputs.contiguous, **options):
    moved = [None if tensor is None else layout(tensor.to(device)) for tensor in (boxes, scores, labels)]
    got = ops.merge_boxes(*moved[:2], threshold, moved[2], **options)
    expected = reference.merge_boxes(boxes, scores, threshold, labels, **options)
    rounding = 1e-12 if boxes.dtype == torch.float64 else 2e-7
    assert_close(got, expected, rtol=rounding, atol=1e-10, equal_nan=True, check_device=False)
    return len(got[2])


@each_module
def test_by_hand(device, module):
    boxes = floats([[2, 0, 12, 10], [50, 0, 60, 10], [0, 0, 10, 10], [1, 1, 3, 3]], device)
    scores = floats([0.25, 0.5, 0.75, 0.25], device)

    def assert_gives(merged, index, **options):
        expected = floats(merged, device), scores[index], torch.tensor(index, device=device)
        assert_close(module.merge_boxes(boxes, scores, 0.5, **options), expected)

    assert_gives([[0.5, 0, 10.5, 10], [50, 0, 60, 10], [1, 1, 3, 3]], [2, 1, 3])
    assert_gives([[0, 0, 12, 10], [50, 0, 60, 10], [1, 1, 3, 3]], [2, 1, 3], method="union")
    assert_gives([[0.6, 0.2, 9, 8.6], [50, 0, 60, 10]], [2, 1], overlap="smaller")
    labels = floats([0.5, 0.25, 0.25, 0.25], device)
    assert_gives(
        [[0.25, 0.25, 8.25, 8.25], [50, 0, 60, 10], [2, 0, 12, 10]],
        [2, 1, 0],
        labels=labels,
        overlap="smaller",
    )


@each_module
def test_a_box_goes_to_the_best_survivor_and_not_to_the_closest(device, module):
    boxes, scores = floats([[0, 0, 10, 1], [9, 0, 19, 1], [6, 0, 16, 1]], device), floats([3, 2, 1], device)
    merged = module.merge_boxes(boxes, scores, 0.2, method="union")[0]
    assert merged.tolist() == [[0, 0, 16, 1], [9, 0, 19, 1]]


@each_module
@pytest.mark.parametrize(
    ("scores", "left"),
    [
        ([1, 0], 0),
        ([1, -5], 0),
        ([1, NAN], 0),
        ([0, 0], 0),
        ([-2, -1], 2),
        ([NAN, NAN], 0),
        ([1, INF], 2),
        ([INF, INF], 1),
        ([3e38, 3e38], 1),
        ([1e-45, 1e-45], 1),
    ],
)
def test_odd_scores(device, module, scores, left):
    boxes, scores = floats([[0, 0, 10, 10], [2, 0, 12, 10]], device), floats(scores, device)
    assert module.merge_boxes(boxes, scores, 0.5)[0].tolist() == [[left, 0, left + 10, 10]]
    assert module.merge_boxes(boxes, scores, 0.5, method="union")[0].tolist() == [[0, 0, 12, 10]]


@each_module
@each_method
def test_degenerate_boxes_stay_alone_and_unchanged(device, module, method):
    boxes = floats([[0, 0, 9, 9], [5, 5, 5, 5], [9, 9, 0, 0], [0, NAN, 9, 9], [-INF, 0, INF, 9]], device)
    merged = module.merge_boxes(boxes, torch.ones(5, device=device), 0, overlap="smaller", method=method)[0]
    assert_close(merged, boxes, rtol=0, atol=0, equal_nan=True)


@each_method
@given(
    g=inputs.generators,
    make=inputs.box_makers,
    n=inputs.sizes,
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layout=inputs.layouts,
    threshold=st.sampled_from([0.5, 0, 0.25, 1]),
    classes=st.sampled_from([0, 3]),
    overlap=st.sampled_from(["iou", "diou", "smaller"]),
)
def test_few_boxes(device, method, g, make, n, dtypes, layout, threshold, classes, overlap):
    scores = inputs.spoil(torch.randint(1, 9, (n,), generator=g) / 8, g, [NAN, INF, -INF, -1, 0])
    labels = torch.randint(classes, (n,), generator=g) if classes else None
    boxes, scores = make(n, g).to(dtypes[0]), scores.to(dtypes[1])
    assert_equals_the_twin(device, boxes, scores, threshold, labels, layout, overlap=overlap, method=method)


# The CPU kernel's grid, its sweep for sparse scenes and its threads; and several of the CUDA kernel's rounds.
@pytest.mark.parametrize(
    ("objects", "others", "classes", "overlap"),
    [
        (700, 1800, 0, "iou"),
        (700, 1800, 2, "smaller"),
        (1100, 40, 0, "iou"),
        (3, 2100, 0, "iou"),
        (60, 4200, 5, "iou"),
    ],
)
def test_many_boxes(device, objects, others, classes, overlap):
    g = rng()
    boxes = inputs.scattered(objects, g, canvas=6000, smallest=10, largest=60)
    boxes = torch.cat([boxes, inputs.around(boxes, others, g)])
    scores = torch.randint(1, 200, (len(boxes),), generator=g) / 200
    labels = torch.randint(classes, scores.shape, generator=g) if classes else None
    assert (
        objects / 2 < assert_equals_the_twin(device, boxes, scores, 0.4, labels, overlap=overlap) < len(boxes)
    )


def test_the_same_bits_every_time_on_any_number_of_threads(device):
    g, threads = rng(), torch.get_num_threads()
    boxes = inputs.scattered(5000 if device == "cpu" else 300, g, canvas=9000, smallest=10, largest=60)
    boxes = torch.cat([boxes, inputs.around(boxes, 1000, g)]).double()
    scores, labels = torch.rand(len(boxes), generator=g), torch.randint(2, (len(boxes),), generator=g)
    results = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(ops.merge_boxes(boxes.to(device), scores.to(device), 0.3, labels.to(device)))
    finally:
        torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)


@each_module
def test_integers_and_no_boxes(device, module):
    boxes, scores = (
        torch.tensor([[0, 0, 4, 4], [0, 0, 4, 5]], device=device),
        torch.tensor([3, 1], device=device),
    )
    assert_close(module.merge_boxes(boxes, scores, 0.5)[:2], (floats([[0, 0, 4, 4.25]], device), scores[:1]))
    nothing = floats([], device)
    assert [result.shape for result in module.merge_boxes(nothing, nothing, 0.5)] == [(0, 4), (0,), (0,)]


def test_no_graph_is_built(device):
    boxes, scores = floats([[0, 0, 1, 1]] * 2, device), floats([1, 0.5], device)
    results = ops.merge_boxes(boxes.requires_grad_(), scores.requires_grad_(), 0.5)
    assert not any(result.requires_grad for result in results)
