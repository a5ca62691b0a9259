"""Box targets, sampling and losses, against values worked out by hand."""

import math

import pytest
import torch
from tiny_detectors import tiny

from pydet.detectors.rcnn.region_head import RegionOutputs
from pydet.detectors.rcnn.region_targets import Offsets, RegionTargets, sample_regions
from pydet.detectors.rcnn.rpn import (
    AnchorOutputs,
    anchor_shapes,
    proposal_loss,
    propose,
    sample_anchors,
    tile_anchors,
)
from pydet.nn.sampling import UNUSED
from pydet.structures import Targets

TARGETS = Targets.of([{"boxes": [[0, 0, 100, 100]], "labels": [1]}])
NOTHING = Targets.of([{"boxes": [], "labels": []}])


def with_ious(*counts):
    """[1,N,4]: for each (iou, count), that many regions which overlap the object so much."""
    return torch.tensor([[[0, 0, 100, 100 * iou] for iou, count in counts for _ in range(count)]])


def tally(regions, mask):
    ious = (regions[..., 3] / 100)[mask].tolist()
    return {round(iou, 2): ious.count(iou) for iou in ious}


def test_box_targets_and_their_inverse():
    offsets, region, box = Offsets((1, 1, 1, 1), beta=1), [[10.0, 10, 30, 50]], [[15.0, 0, 55, 20]]
    t = torch.tensor([[(35 - 20) / 20, (10 - 30) / 40, math.log(40 / 20), math.log(20 / 40)]])
    torch.testing.assert_close(offsets.coder.encode_single(torch.tensor(box), torch.tensor(region)), t)
    torch.testing.assert_close(offsets.apply(t[None], torch.tensor([region]), (99, 99)), torch.tensor([box]))


def test_a_quarter_is_foreground_and_the_background_comes_from_its_range():
    proposals = with_ious((0.5, 20), (0.49, 6), (0.1, 6), (0.09, 50))
    regions, classes, boxes = sample_regions(proposals, TARGETS, 16, 0.25, 0.1)
    assert tally(regions, classes == 0) == {0.49: 6, 0.1: 6}
    assert (classes == 2).sum() == 4
    assert tally(regions, classes == 2).keys() <= {0.5, 1}
    assert boxes[classes == 2].tolist() == [[0, 0, 100, 100]] * 4


def test_short_background_is_filled_up_from_below_and_padding_is_never_used():
    regions, classes, _ = sample_regions(with_ious((0.3, 2), (0.05, 50)), TARGETS, 8, 0.25, 0.1)
    assert tally(regions, classes == 0) == {0.3: 2, 0.05: 5}
    assert tally(regions, classes == 2) == {1: 1}
    _, classes, _ = sample_regions(with_ious((0.3, 2), (0, 9)), NOTHING, 8, 0.25, 0.1)
    assert sorted(classes[0].tolist()) == [UNUSED] * 6 + [0, 0]


def test_a_region_in_a_crowd_is_no_background():
    crowd = Targets.of([{"boxes": [[0, 0, 100, 100]], "labels": [0], "crowd": [True]}])
    regions, classes, _ = sample_regions(
        torch.tensor([[[0.0, 0, 9, 9], [200, 0, 209, 9]]]), crowd, 4, 0.25, 0
    )
    assert regions[classes != UNUSED].tolist() == [[200, 0, 209, 9]]


def test_the_multi_task_loss():
    head = tiny("fast-rcnn", ["a", "b"], beta=1.0, box_weight=2.0).head
    regions = torch.tensor([[[0.0, 0, 10, 10]] * 3])
    logits = torch.tensor([[[1.0, 1, 2], [3, 1, 1], [9, 1, 1]]]).log()
    offsets = torch.full((1, 3, 3, 4), 7.0)
    offsets[0, 0, 2] = torch.tensor([1.5, 3, 0, 0])  # The target is (10 x 0.1, 0, 0, 0).
    wanted = RegionTargets(regions, torch.tensor([[2, 0, UNUSED]]), regions + torch.tensor([1, 0, 1, 0]))
    terms = head.multi_task_loss(RegionOutputs(regions, logits, offsets), wanted)
    assert terms["class"].value() == pytest.approx(-(math.log(2 / 4) + math.log(3 / 5)) / 2)
    assert terms["box"].value() == pytest.approx(2 * (0.5**2 / 2 + 3 - 0.5) / 2)


def test_r_cnns_fine_tuning_loss_is_the_log_loss():
    model = tiny("rcnn", ["a", "b"], regions=4)
    model.softmax.weight.data.zero_()
    model.softmax.bias.data.copy_(torch.tensor([4.0, 1, 3]).log())
    target = {"boxes": [[0, 0, 20, 20]], "labels": [1], "proposals": [[30, 30, 60, 60]] * 2}
    loss = model.loss(torch.rand(1, 3, 64, 64), [target])["class"].item()
    assert loss == pytest.approx(-(math.log(3 / 8) + 2 * math.log(4 / 8)) / 3)


def test_anchors():
    shapes = anchor_shapes([32], [0.25, 1])
    assert shapes.tolist() == [[-32, -8, 32, 8], [-16, -16, 16, 16]]
    assert tile_anchors(shapes[1:], (1, 2), (16, 32)).tolist() == [[-16, -16, 16, 16], [0, -16, 32, 16]]


def test_up_to_half_of_256_anchors_are_positive_and_those_between_the_thresholds_are_unused():
    anchors = with_ious((0.71, 200), (0.69, 50), (0.31, 50), (0.29, 200))
    (index, filled, positive), _ = sample_anchors(anchors[0], TARGETS)
    assert tally(anchors[0, index], positive) == {0.71: 128}
    assert tally(anchors[0, index], filled & ~positive) == {0.29: 128}


def test_the_proposal_loss_with_an_objects_best_anchor():
    anchors = with_ious((0.5, 1), (0.4, 1), (0.1, 1))[0]
    logits = torch.tensor([[3.0, 9, 1]]).log()
    terms = proposal_loss(AnchorOutputs(anchors, logits, torch.zeros(1, 3, 4), [3]), TARGETS)
    assert terms["rpn_object"].value() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 2)) / 2)
    assert terms["rpn_box"].value() == pytest.approx((25 / 50 + math.log(2) - 2 / 18) / 2)


def test_proposals_are_cut_to_the_image_and_thinned_level_by_level():
    anchors = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9], [50, 50, 99, 99], [0, 0, 10, 10]])
    outputs = AnchorOutputs(anchors, torch.tensor([[2.0, 3, 1, 0]]), torch.zeros(1, 4, 4), [3, 1])
    assert propose(outputs, (60, 70), 3, 4).tolist() == [
        [[0, 0, 10, 9], [50, 50, 70, 60], [0, 0, 10, 10], [0] * 4]
    ]
