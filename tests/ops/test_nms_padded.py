import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from .greedy import greedy_nms
from .inputs import INF, NAN, floats, rng, row_of_boxes
from .test_nms import any_labels, score_makers, thresholds
from .test_nms_scenes import aerial


@pytest.mark.parametrize("grouping", ["none", "labels", "classes"])
@given(
    g=inputs.generators,
    shape=st.tuples(st.sampled_from([2, 1, 3, 0]), inputs.sizes, st.sampled_from([3, 1, 9, 0])),
    makers=st.tuples(inputs.box_makers, score_makers),
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layout=inputs.layouts,
    threshold=thresholds,
    score_threshold=st.sampled_from([None, 0.0, 0.25, 0.1, -INF, INF]),
    max_det=st.sampled_from([10, 0, 1, 40]),
)
def test_equals_the_reference(
    device, grouping, g, shape, makers, dtypes, layout, threshold, score_threshold, max_det
):
    images, n, _ = shape
    boxes = makers[0](images * n, g).view(images, n, 4).to(dtypes[0])
    scores = makers[1](shape if grouping == "classes" else (images, n), g).to(dtypes[1])
    labels = any_labels((images, n), g) if grouping == "labels" else None

    def run(module, place):
        limits = {"score_threshold": score_threshold, "max_det": max_det}
        placed_labels = None if labels is None else place(labels)
        return module.nms_padded(place(boxes), place(scores), threshold, labels=placed_labels, **limits)

    got = run(ops, lambda tensor: layout(tensor.to(device)))
    assert_close(got, run(reference, inputs.contiguous), check_device=False)


def test_results_worked_out_by_hand(device):
    boxes = floats([[0, 0, 4, 4], [0, 0, 4, 3], [9, 9, 12, 12]], device).expand(2, 3, 4)
    scores = floats([[[0.9, 0.1], [0.8, 0.7], [0.7, 0.2]], [[0.2, 0], [0, 0], [NAN, 0]]], device)
    index, label, count = ops.nms_padded(boxes, scores, 0.5, score_threshold=0.2, max_det=4)
    assert index.tolist() == [[0, 1, 2, -1], [-1, -1, -1, -1]]
    assert label.tolist() == [[0, 1, 0, -1], [-1, -1, -1, -1]]
    assert count.tolist() == [3, 0]


@pytest.mark.parametrize("dtype", inputs.FLOATS)
@pytest.mark.parametrize("score_threshold", [0.1, 0.3, 0.7, 1e-50, 1e6])
def test_the_score_threshold_compares_as_torch_does(device, dtype, score_threshold):
    nearby = score_threshold * (1 + torch.finfo(dtype).eps * torch.arange(-3, 4, dtype=torch.float64))
    scores = nearby.to(dtype)[None]
    boxes = row_of_boxes(7)[None].to(device)
    count = ops.nms_padded(boxes, scores.to(device), 0.5, score_threshold=score_threshold)[2]
    assert count.item() == (scores > score_threshold).sum().item()


def test_integer_inputs_of_any_width(device):
    boxes = torch.tensor([[[0, 0, 200, 200]] * 3], dtype=torch.uint8, device=device)
    scores, labels = torch.tensor([[[1, 2, 3]], [[7, 5, 7]]], dtype=torch.int16, device=device)
    index, label, _ = ops.nms_padded(boxes, scores, 0.5, labels=labels, max_det=3)
    assert (index.tolist(), label.tolist()) == ([[2, 1, -1]], [[7, 5, -1]])


def assert_greedy_prefix(device, boxes, scores, labels, max_det):
    on_device = boxes.to(device, scores.dtype), scores.to(device)
    index, label, count = ops.nms_padded(*on_device, 0.5, labels=labels.to(device), max_det=max_det)
    for image in range(len(boxes)):
        kept = greedy_nms(boxes[image].to(scores.dtype), scores[image], 0.5, labels[image])[:max_det]
        padding = [-1] * (max_det - len(kept))
        assert count[image].item() == len(kept)
        assert index[image].tolist() == kept + padding
        assert label[image].tolist() == labels[image, kept].tolist() + padding


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("max_det", [20, 300])
def test_the_best_thousands_are_nearly_all_duplicates(device, dtype, max_det):
    """Looking at the top scores alone is not enough: most survivors come after 4,500 other candidates."""
    g = rng()
    repeats = inputs.around(inputs.scattered(3, g), 4500, g, jitter=0.02)
    boxes = torch.cat([repeats, inputs.clustered(1000, g)])
    shuffle = torch.randperm(5500, generator=g)
    scores = -torch.arange(5500, dtype=dtype)
    labels = torch.randint(2, (1, 5500), generator=g)
    assert_greedy_prefix(device, boxes[None, shuffle], scores[None, shuffle], labels, max_det)


@pytest.mark.large
@pytest.mark.parametrize("max_det", [1, 100, 1024, 2048, 2049, 30_000])
@pytest.mark.parametrize("distinct_scores", [1, 5, 10**6])
def test_images_that_fill_up_early_late_and_never(device, max_det, distinct_scores):
    g, n = rng(), 20_000
    objects = [aerial(count, g) for count in (3, 150, 700)]
    boxes = torch.stack([inputs.around(some, n, g, jitter=0.06) for some in objects])
    scores = torch.randint(distinct_scores, (3, n), generator=g) / distinct_scores
    assert_greedy_prefix(device, boxes, scores, torch.randint(3, (3, n), generator=g), max_det)


@pytest.mark.parametrize(
    "shape", [(2, 300, 20), pytest.param((3, 2000, 80), marks=pytest.mark.large)], ids=str
)
@pytest.mark.parametrize("score_threshold", [None, 0.9])
def test_class_scores_equal_one_candidate_for_each_box_and_class(device, shape, score_threshold):
    images, n, _ = shape
    g = rng()
    boxes = inputs.around(inputs.scattered(5, g), images * n, g).view(images, n, 4)
    scores = torch.rand(shape, generator=g).round(decimals=3)
    index, label, count = ops.nms_padded(
        boxes.to(device), scores.to(device), 0.5, score_threshold=score_threshold, max_det=200
    )
    for image in range(images):
        box, column = torch.where(scores[image] > (score_threshold or -1))
        kept = greedy_nms(boxes[image, box], scores[image, box, column], 0.5, column)[:200]
        assert index[image, : count[image]].tolist() == box[kept].tolist()
        assert label[image, : count[image]].tolist() == column[kept].tolist()


@pytest.mark.large
def test_more_images_than_a_cuda_grid_has_rows(device):
    scores = torch.rand(66_000, 2, generator=rng()).to(device)
    boxes = floats([0, 0, 4, 4], device).expand(66_000, 2, 4)
    assert torch.equal(ops.nms_padded(boxes, scores, 0.5, max_det=1)[0][:, 0], scores.argmax(1))
