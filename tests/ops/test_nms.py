import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pydet import ops
from pydet.ops import reference

from . import inputs
from . import torchvision_ops as tv
from .greedy import greedy_nms
from .inputs import INF, NAN, floats, rng, row_of_boxes

thresholds = st.sampled_from([0.5, 0.0, 1e-9, 0.25, 0.3, 1 / 3, 0.7, 0.99, 1.0])


def distinct_scores(shape, g):
    return torch.randn(shape, generator=g)


def tied_scores(shape, g):
    return torch.randint(-2, 3, shape, generator=g) / 4


def odd_scores(shape, g):
    return inputs.spoil(
        torch.randn(shape, generator=g), g, [NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-42], share=0.5
    )


score_makers = st.sampled_from([distinct_scores, tied_scores, odd_scores])


def any_labels(shape, g):
    return torch.tensor([0, 1, -1, 2**32, 2**63 - 1, -(2**63)])[torch.randint(6, shape, generator=g)]


def copies(n, device):
    return floats([[0, 0, 4, 4]], device).repeat(n, 1)


@given(
    g=inputs.generators,
    n=inputs.sizes,
    makers=st.tuples(inputs.box_makers, score_makers),
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layout=inputs.layouts,
    threshold=thresholds,
    fmt=st.sampled_from(["xyxy", "xyxy", "xywh", "cxcywh"]),
)
@pytest.mark.parametrize("name", ["nms", "batched_nms"])
def test_equals_the_reference(device, name, g, n, makers, dtypes, layout, threshold, fmt):
    tensors = [makers[0](n, g).to(dtypes[0]), makers[1]((n,), g).to(dtypes[1])]
    if name == "batched_nms":
        tensors.append(any_labels((n,), g))
    kept = getattr(ops, name)(*(layout(tensor.to(device)) for tensor in tensors), threshold, fmt=fmt)
    assert (kept.dtype, kept.device.type) == (torch.int64, device)
    assert kept.tolist() == getattr(reference, name)(*tensors, threshold, fmt=fmt).tolist()


@given(g=inputs.generators, n=st.integers(0, 300), threshold=thresholds, double=st.booleans())
def test_equals_torchvision_class_by_class(device, g, n, threshold, double):
    dtype = torch.float64 if double else torch.float32
    boxes, scores = inputs.clustered(n, g).to(dtype), torch.randperm(n, generator=g).to(dtype)
    labels = torch.randint(3, (n,), generator=g)
    on_device = boxes.to(device), scores.to(device)
    assert ops.nms(*on_device, threshold).tolist() == tv.nms(boxes, scores, threshold).tolist()

    groups = [torch.where(labels == label)[0] for label in range(3)]
    kept = torch.cat([group[tv.nms(boxes[group], scores[group], threshold)] for group in groups])
    expected = kept[scores[kept].argsort(descending=True)]
    assert ops.batched_nms(*on_device, labels.to(device), threshold).tolist() == expected.tolist()


@given(g=inputs.generators, make=inputs.box_makers, threshold=thresholds)
def test_the_numpy_oracle_equals_the_reference(g, make, threshold):
    boxes, scores, labels = make(40, g), tied_scores((40,), g), torch.randint(2, (40,), generator=g)
    expected = reference.batched_nms(boxes, scores, labels, threshold).tolist()
    assert greedy_nms(boxes, scores, threshold, labels) == expected


@given(g=inputs.generators, dtype=st.sampled_from(inputs.FLOATS[:2]))
def test_suppresses_exactly_when_box_iou_is_above_the_threshold(device, g, dtype):
    pair = inputs.around(floats([[10, 10, 50, 40]]), 2, g, jitter=0.1).to(device, dtype)
    iou = ops.box_iou(pair[:1], pair[1:]).cpu()
    scores = floats([0.9, 0.8], device)
    assert ops.nms(pair, scores, iou.item()).tolist() == [0, 1]
    assert ops.nms(pair, scores, iou.nextafter(iou * 0).item()).tolist() == [0]


@pytest.mark.parametrize(
    ("boxes", "threshold"),
    [
        pytest.param([[0, 0, 10, 1], [0, 0, 3, 1]], 0.3, id="IoU rounds as the threshold does"),
        pytest.param([[0, 0, 2, 1], [0, 0, 1, 1]], 0.5, id="IoU equals the threshold"),
        pytest.param([[0, 0, 1, 1], [1, 0, 2, 1]], 0.0, id="touching"),
        pytest.param([[3, 3, 3, 3], [3, 3, 3, 3]], 0.0, id="points"),
        pytest.param([[4, 4, 0, 0], [4, 4, 0, 0]], 0.0, id="inverted"),
        pytest.param([[0, 0, INF, 4], [0, 0, INF, 4]], 0.0, id="infinite"),
        pytest.param([[0, 0, 4, 4], [0, 0, 4, 4]], 1.0, id="equal"),
    ],
)
def test_pairs_that_both_survive(device, boxes, threshold):
    assert ops.nms(floats(boxes, device), floats([0.9, 0.8], device), threshold).tolist() == [0, 1]


def test_a_dropped_box_drops_no_other(device):
    chain = row_of_boxes(5, step=0.25).to(device)  # IoU is 3/5 with a neighbour, and 1/3 with the next
    assert ops.nms(chain, floats([5, 4, 3, 2, 1], device), 0.5).tolist() == [0, 2, 4]


@pytest.mark.parametrize("dtype", inputs.FLOATS)
def test_order_of_scores(device, dtype):
    scores = floats([NAN, -INF, -0.0, 0.0, -1, INF, -NAN, 0.5, -0.0], device).to(dtype)
    assert ops.nms(row_of_boxes(9).to(device), scores, 0.5).tolist() == [5, 7, 2, 3, 8, 4, 1, 0, 6]
    assert ops.nms(copies(2, device), scores[:2], 0.5).tolist() == [1]


@pytest.mark.parametrize("n", [40, 1000, 1001, 1025])
def test_the_lower_index_wins_a_tie(device, n):
    scores, labels = floats([1], device).expand(n), torch.zeros(1, dtype=torch.int64, device=device).expand(n)
    assert ops.nms(copies(1, device).expand(n, 4), scores, 0.5).tolist() == [0]
    assert ops.batched_nms(row_of_boxes(n).to(device), scores, labels, 0.5).tolist() == list(range(n))


def test_scores_are_not_rounded(device):
    close = torch.tensor([1, 1 + 1e-12], dtype=torch.float64, device=device)
    assert ops.nms(copies(2, device), close, 0.5).tolist() == [1]
    assert ops.nms(copies(2, device), torch.tensor([2**40, 2**40 + 1], device=device), 0.5).tolist() == [1]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.int16])
def test_narrow_boxes_are_widened(device, dtype):
    boxes = (copies(2, device) * 250).to(dtype)
    assert ops.nms(boxes, floats([2, 1], device).to(dtype), 0.5).tolist() == [0]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_autocast_changes_nothing(device, dtype):
    g = rng()
    boxes = inputs.around(inputs.scattered(30, g, canvas=1000, largest=600), 300, g, jitter=0.02).to(dtype)
    scores, labels = torch.rand(300, generator=g), torch.randint(76, 80, (300,), generator=g)
    with torch.autocast(device, dtype=dtype):
        kept = ops.batched_nms(boxes.to(device), scores.to(device), labels.to(device), 0.5)
    assert kept.tolist() == greedy_nms(boxes.float(), scores, 0.5, labels)


def test_labels_are_never_added_to_coordinates(device):
    scores = floats([0.9, 0.8, 0.7], device)
    apart = floats([[500, 500, 640, 640], [-100, -100, 30, 30]], device)
    assert ops.batched_nms(apart, scores[:2], torch.tensor([0, 1], device=device), 0.3).tolist() == [0, 1]
    mixed = floats([[0, 0, 4, 4], [0, 0, 4, 4], [0, 0, 1e5, 1e5]], device)
    assert ops.batched_nms(mixed, scores, torch.tensor([1200, 1200, 0], device=device), 0.5).tolist() == [
        0,
        2,
    ]


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([0.25, 0.5, 0.25], torch.float32),
        ([-1.0, 3.0, -1.0], torch.bfloat16),
        ([0.0, 1.0, -0.0], torch.half),
        ([1.0, 1 + 1e-12, 1.0], torch.float64),
        ([2**60, 2**60 + 1, 2**60], torch.int64),
        ([-7, 7, -7], torch.int8),
        ([255, 0, 255], torch.uint8),
        ([True, False, True], torch.bool),
    ],
    ids=str,
)
def test_labels_of_any_dtype_are_compared_exactly(device, labels, dtype):
    labels = torch.tensor(labels, dtype=dtype, device=device)
    assert ops.batched_nms(copies(3, device), floats([3, 2, 1], device), labels, 0.5).tolist() == [0, 1]


def test_no_boxes(device):
    nothing = floats([], device)
    for kept in (ops.nms(copies(0, device), nothing, 0.5), ops.batched_nms(nothing, nothing, nothing, 0.5)):
        assert (kept.shape, kept.dtype) == ((0,), torch.int64)
