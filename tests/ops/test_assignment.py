import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks import dense_heads
from benchmarks.peers import assigners
from pydet import ops
from pydet.ops import reference

from . import inputs
from .inputs import INF, NAN, floats, rng

RULES = ["assign_task_aligned", "assign_simota", "assign_atss", "assign_fcos"]
each_rule = pytest.mark.parametrize("rule", RULES)


def assign(module, rule, batch, **options):
    """Always a tuple."""
    truth, labels, points, strides, boxes, scores, level_sizes = batch
    if rule == "assign_task_aligned":
        return module.assign_task_aligned(truth, labels, points, boxes, scores, **options)
    if rule == "assign_simota":
        return module.assign_simota(truth, labels, points, strides, boxes, scores, **options)
    anchors = batch.squares(8 if rule == "assign_atss" else 1)
    return (getattr(module, rule)(truth, anchors, level_sizes, **options),)


def assert_as_twin(rule, batch, device, counts=None, **options):
    got = assign(
        ops, rule, batch.to(device), counts=counts if counts is None else counts.to(device), **options
    )
    assert_close(got, assign(reference, rule, batch, counts=counts, **options), check_device=False)
    return got[0]


def in_a_row(truth, boxes, scores, device):
    """One image with points at x = 1, 3, 5, ... and y = 1. All boxes are given by their x1 and x2."""

    def corners(spans):
        return floats([[[x1, 0, x2, 2] for x1, x2 in spans]], device)

    points = floats([[2 * i + 1, 1] for i in range(len(boxes))], device)
    labels = torch.zeros(1, len(truth), dtype=torch.int64, device=device)
    return corners(truth), labels, points, corners(boxes), floats([scores], device)[..., None]


def test_task_aligned_by_hand(device):
    # With the first object the IoUs are 1/2, 1, 3/4 and 1/2, and the last point is outside it.
    boxes = [(0, 4), (0, 8), (2, 8), (4, 8), (0, 8)]
    truth, *rest = in_a_row([(0, 8)], boxes, [0.9, 0.1, 0.8, 0.1, 1.0], device)
    index, quality = ops.assign_task_aligned(truth, *rest, topk=2, beta=1.0)
    assert index.tolist() == [[0, -1, 0, -1, -1]]
    assert_close(quality, floats([[0.45 / 0.6 * 0.75, 0, 0.75, 0, 0]], device))


def test_min_side_gives_points_to_an_object_between_them(device):
    given = in_a_row([(3.5, 4.5)], [(0, 4), (2, 4), (4, 8), (4, 8)], [0.5] * 4, device)
    assert ops.assign_task_aligned(*given)[0].tolist() == [[-1] * 4]
    index, quality = ops.assign_task_aligned(*given, min_side=4, beta=1.0)
    assert index.tolist() == [[-1, 0, 0, -1]]
    assert_close(quality, floats([[0, 1 / 5, 1 / 9, 0]], device))  # The IoUs are with the object's own box.


def test_ciou_prefers_the_box_with_the_right_centre(device):
    # The IoUs are equal. The first box's centre is 2 away, and the enclosing diagonal is the root of 68.
    given = in_a_row([(0, 8)], [(0, 4), (2, 6)], [0.5, 0.5], device)
    assert ops.assign_task_aligned(*given, topk=1)[0].tolist() == [[0, -1]]
    index, quality = ops.assign_task_aligned(*given, topk=1, overlap="ciou")
    assert index.tolist() == [[-1, 0]]
    assert_close(quality[0, 1], ops.complete_box_iou(given[0], given[3])[0, 0, 1])


@given(g=inputs.generators, overlap=st.sampled_from(["ciou", "iou"]), min_side=st.sampled_from([16, 0, 50.5]))
def test_overlap_and_min_side_agree_with_the_twin(device, g, overlap, min_side):
    batch = dense_heads.batch(2, 9, g, side=96, classes=3)
    batch = batch._replace(boxes=inputs.spoil(batch.boxes, g, [NAN, INF, 0], share=0.01))
    assert_as_twin(
        "assign_task_aligned", batch, device, topk=10, alpha=0.5, overlap=overlap, min_side=min_side
    )


def test_a_point_goes_to_the_claimant_of_highest_iou_and_then_to_the_first(device):
    given = in_a_row([(0, 4), (0, 2), (0, 2), (0, 4)], [(0, 2), (0, 4)], [0.5, 0.5], device)
    assert ops.assign_task_aligned(*given)[0].tolist() == [[1, 0]]


def test_simota_by_hand(device):
    # Points 1 to 3 are near the centre. Their IoUs are 1, 5/6 and 5/6, so k is 2. The lower score costs more.
    boxes = [(2, 8), (2, 8), (2, 7), (3, 8), (2, 8)]
    truth, labels, points, *rest = in_a_row([(2, 8)], boxes, [0.9, 0.5, 0.4, 0.6, 0.9], device)
    index, iou = ops.assign_simota(truth, labels, points, torch.full_like(points[:, 0], 2), *rest)
    assert index.tolist() == [[-1, 0, -1, 0, -1]]
    assert_close(iou, floats([[0, 1, 0, 5 / 6, 0]], device))


def test_atss_by_hand(device):
    # The three nearest of each level have IoUs 1/3 on the first, and 1/2, 1 and 1/2 on the second. Their
    # mean is 1/2 and their standard deviation 0.26.
    small, large = ([[x - half, 0, x + half, 2] for x in (1, 3, 5, 7, 9)] for half in (1, 3))
    index = ops.assign_atss(floats([[[2, 0, 8, 2]]], device), floats(small + large, device), [5, 5], topk=3)
    assert index.tolist() == [[-1] * 7 + [0, -1, -1]]


def test_atss_takes_all_candidates_when_their_ious_are_equal(device):
    anchors = floats([[x, 0, x + 1, 1] for x in range(7)], device)
    assert ops.assign_atss(floats([[[0, 0, 7, 3]]], device), anchors, [7], topk=5).tolist() == [
        [-1, *[0] * 5, -1]
    ]


def test_fcos_by_hand(device):
    # One point at (100, 100) on each level. Objects reach 20, 10, 100 and 90 pixels from it.
    anchors = floats([[100 - s / 2, 100 - s / 2, 100 + s / 2, 100 + s / 2] for s in (8, 16, 32)], device)
    truth = floats([[[100 - r, 100 - r, 100 + r, 100 + r] for r in (20, 10, 100, 90)]], device)
    assert ops.assign_fcos(truth, anchors, [1, 1, 1]).tolist() == [[1, 3, -1]]


@each_rule
@given(
    g=inputs.generators,
    objects=st.sampled_from([3, 0, 1, 9]),
    side=st.sampled_from([64, 32, 96]),
    trained=st.booleans(),
    classes=st.sampled_from([1, 3, 9]),
)
def test_equals_the_twin(device, rule, g, objects, side, trained, classes):
    batch = dense_heads.batch(2, objects, g, side, classes, trained)
    assert_as_twin(rule, batch, device, torch.randint(objects + 1, (2,), generator=g) if trained else None)


@each_rule
@given(g=inputs.generators, dtype=inputs.dtypes, layout=inputs.layouts)
def test_equals_the_twin_among_ties_in_any_dtype_and_layout(device, rule, g, dtype, layout):
    batch = dense_heads.batch(1, 6, g, 64, 5)
    truth, boxes = ((corners / 8).round() * 8 for corners in (batch.truth, batch.boxes))
    changed = {
        "truth": truth,
        "boxes": boxes,
        "scores": (batch.scores * 2).round() / 2,
        "points": batch.points,
    }
    assert_as_twin(
        rule, batch._replace(**{name: layout(value.to(dtype)) for name, value in changed.items()}), device
    )


@each_rule
@given(g=inputs.generators)
def test_equals_the_twin_on_broken_input(device, rule, g):
    batch = dense_heads.batch(1, 8, g, 64, 6)
    odd = [NAN, INF, -INF, 3e38, -3e38, 1e-30, -0.0, 1.0, 2.0]
    names = ("truth", "points", "strides", "boxes", "scores")
    assert_as_twin(
        rule, batch._replace(**{name: inputs.spoil(getattr(batch, name), g, odd) for name in names}), device
    )


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("assign_task_aligned", {"topk": 1}),
        ("assign_task_aligned", {"topk": 70, "alpha": 0.5}),
        ("assign_task_aligned", {"alpha": 0.3, "beta": 2.2}),
        ("assign_task_aligned", {"alpha": 0.0, "beta": 0.0}),
        ("assign_task_aligned", {"beta": 100.0}),
        ("assign_simota", {"topk": 90, "radius": 4.0, "iou_weight": 1.0}),
        ("assign_simota", {"radius": 0.5}),
        ("assign_atss", {"topk": 1}),
        ("assign_atss", {"topk": 33}),
        ("assign_fcos", {"radius": 3.0}),
    ],
    ids=str,
)
def test_options(device, rule, options):
    assert (assert_as_twin(rule, dense_heads.batch(1, 5, rng(), 160, 4), device, **options) >= 0).any()


@each_rule
def test_points_in_no_order(device, rule):
    g = rng()
    batch = dense_heads.batch(1, 5, g, 128, 4)
    assert_as_twin(rule, batch._replace(points=128 * torch.rand(batch.points.shape, generator=g)), device)


def test_simota_with_many_certain_classes(device):
    batch = dense_heads.batch(1, 3, rng(), 32, 70)
    assert_as_twin("assign_simota", batch._replace(scores=(50 * batch.scores).round().clamp(max=1)), device)


@each_rule
@pytest.mark.large
@pytest.mark.parametrize(("images", "objects"), [(1, 150), (3, 40)])
def test_a_whole_picture(device, rule, images, objects):
    assert_as_twin(rule, dense_heads.batch(images, objects, rng(), classes=20), device)


@each_rule
@pytest.mark.parametrize(("images", "side"), [(0, 32), (2, 4)])
def test_no_images_or_no_points(device, rule, images, side):
    batch = dense_heads.batch(images, 2, rng(), side, trained=False)
    assert assert_as_twin(rule, batch, device).shape == (images, len(batch.points))


@each_rule
def test_padding_with_empty_boxes_needs_no_counts(device, rule):
    batch = dense_heads.batch(1, 4, rng(), 64, 3).to(device)
    batch.truth[:, 2:], batch.labels[:, 2:] = 0, -1
    assert_close(
        assign(ops, rule, batch),
        assign(ops, rule, batch._replace(truth=batch.truth[:, :2], labels=batch.labels[:, :2])),
    )


@pytest.mark.parametrize("rule", RULES[:2])
def test_a_label_out_of_range(device, cuda_semantics, rule):
    batch = dense_heads.batch(1, 2, rng(), 64, 3).to(device)
    batch.labels[0, 1] = 3
    if cuda_semantics:
        assert_close(assign(ops, rule, batch), assign(ops, rule, batch, counts=batch.labels.new_ones(1)))
    else:
        with pytest.raises(ValueError, match=r"labels\[0, 1\] must be from 0 to 2, got 3"):
            assign(ops, rule, batch)


def test_results_have_no_gradient(device):
    batch = dense_heads.batch(1, 2, rng(), 32, 3).to(device)
    batch.boxes.requires_grad_(), batch.scores.requires_grad_()
    assert not any(assign(ops, rule, batch)[1].requires_grad for rule in RULES[:2])


def peer_index(name, batch):
    try:
        return getattr(assigners, name)(batch)()
    except ImportError as error:
        pytest.skip(f"needs a peer, which docs/benchmarks.md says how to install: {error}")


@pytest.mark.cpu_only
@pytest.mark.large
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trained", [False, True])
class TestAgainstPeers:
    def test_atss_is_mmdetections_but_at_the_very_edge(self, trained):
        batch = dense_heads.batch(2, 30, rng(), 320, 5, trained)
        (ours,) = assign(ops, "assign_atss", batch)
        own = batch.truth.take_along_dim(ours.clamp(min=0)[..., None], 1)
        is_on_an_edge = (ours >= 0) & ((own - batch.points.repeat(1, 2)).abs().amin(2) <= 0.01)
        assert_close(ours[~is_on_an_edge], peer_index("mmdetection_atss", batch)[~is_on_an_edge])

    def test_task_aligned_is_mmdetections_where_no_point_outside_takes_a_place(self, trained):
        batch = dense_heads.batch(6, 1, rng(), 320, 5, trained)
        inside = ((batch.truth[..., :2] < batch.points) & (batch.points < batch.truth[..., 2:])).all(2)
        batch = batch._replace(scores=batch.scores * inside[..., None])
        assert_close(
            assign(ops, "assign_task_aligned", batch)[0], peer_index("mmdetection_task_aligned", batch)
        )

    def test_simota_is_yoloxs_but_for_contested_points(self, trained):
        batch = dense_heads.batch(2, 30, rng(), 320, 5, trained)
        ours, theirs = assign(ops, "assign_simota", batch)[0], peer_index("yolox_simota", batch)
        assert torch.equal(ours >= 0, theirs >= 0)
        assert (ours != theirs).sum() <= 0.02 * (ours >= 0).sum()
