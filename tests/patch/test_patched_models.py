"""torchvision's detectors give the same results patched and unpatched, and do run on pydet's kernels."""

import copy
import pickle

import pytest
import torch
from small_detectors import BUILDERS, batch, build, detections, losses_and_gradients, ops_called
from torch.testing import assert_close
from torchvision.models.detection._utils import Matcher
from torchvision.ops import MultiScaleRoIAlign, generalized_box_iou
from torchvision.ops.poolers import LevelMapper

import pydet
from tests.ops.inputs import rng, scattered

TWO_STAGES = {"nms", "match_anchors", "box_iou", "multiscale_roi_align", "multiscale_roi_align_backward"}
FOCAL = {"sigmoid_focal_loss", "sigmoid_focal_loss_backward"}
IN_TRAINING = {
    "faster_rcnn": TWO_STAGES,
    "mask_rcnn": TWO_STAGES | {"roi_align"},
    "retinanet": {"match_anchors", *FOCAL},
    "fcos": {"assign_fcos", "paired_box_iou", "paired_box_iou_backward", *FOCAL},
    "ssd": {"match_anchors"},
}


@pytest.fixture(autouse=True)
def full_precision_convolutions():
    """TF32 would magnify a difference in the last bit of a pooled feature a thousandfold."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", BUILDERS)
def test_losses_and_gradients(name, device):
    model, data = build(name, device), batch(device)
    expected = losses_and_gradients(model, *data)
    with pydet.patch_torchvision(), ops_called() as called:
        results = losses_and_gradients(model, *data)
    assert_close(results, expected, rtol=1e-4, atol=1e-5)
    assert called == IN_TRAINING[name]


@pytest.mark.parametrize("name", BUILDERS)
def test_detections(name, device):
    model, (images, _) = build(name, device), batch(device)
    with pydet.patch_torchvision(), ops_called() as called:
        found = detections(model, images)
    assert called == ({"nms", "multiscale_roi_align"} if "rcnn" in name else {"nms"})
    assert all(len(image["boxes"]) >= 10 for image in found)

    with ops_called() as called:
        assert_close(found, detections(model, images), rtol=1e-4, atol=1e-4)
    assert called
    assert all(op.startswith("torchvision::") for op in called)


def test_training_under_autocast(device):
    model, data = build("mask_rcnn", device), batch(device)
    with torch.autocast(device, torch.float16 if device == "cuda" else torch.bfloat16):
        expected, _ = losses_and_gradients(model, *data)
        with pydet.patch_torchvision():
            losses, gradients = losses_and_gradients(model, *data)
    # The heads' losses may differ: torchvision's NMS adds each proposal's level to its coordinates.
    for name in ("loss_objectness", "loss_rpn_box_reg"):
        assert_close(losses[name], expected[name])
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_copies_made_while_patched_hold_nothing_of_pydet():
    model, (images, _) = build("faster_rcnn"), batch()
    with pydet.patch_torchvision():
        found = detections(model, images)
        copied, pickled = copy.deepcopy(model), pickle.dumps(model)
    assert b"pydet" not in pickled
    for other in (copied, pickle.loads(pickled)):
        assert_close(detections(other, images), found, rtol=1e-4, atol=1e-4)


class LenientMatcher(Matcher):
    def __call__(self, quality):
        return super().__call__(quality + 0.2)


CUSTOMISATIONS = {
    "subclass": lambda rpn, _: setattr(rpn, "proposal_matcher", LenientMatcher(0.7, 0.3)),
    "similarity": lambda rpn, _: setattr(rpn, "box_similarity", generalized_box_iou),
    "method": lambda rpn, _: setattr(rpn.proposal_matcher, "set_low_quality_matches_", lambda *_: None),
    "class": lambda _, monkeypatch: monkeypatch.setattr(Matcher, "__call__", lambda _, q: q.argmax(0)),
    "thresholds": lambda rpn, _: setattr(rpn, "proposal_matcher", Matcher(0.4, 0.1)),
}


@pytest.mark.parametrize("name", CUSTOMISATIONS)
def test_a_customised_assignment_is_respected(name, device, monkeypatch):
    rpn, (_, targets) = build("faster_rcnn").rpn, batch(device)
    anchors = [scattered(500, rng(), canvas=60).to(device)] * 3
    stock, _ = rpn.assign_targets_to_anchors(anchors, targets)
    CUSTOMISATIONS[name](rpn, monkeypatch)
    expected = rpn.assign_targets_to_anchors(anchors, targets)
    assert not expected[0][0].equal(stock[0])
    with pydet.patch_torchvision(), ops_called() as called:
        assert_close(rpn.assign_targets_to_anchors(anchors, targets), expected)
    assert called == {"match_anchors" if name == "thresholds" else "box_iou"}


class ByWidth(LevelMapper):
    def __call__(self, boxes):
        return (torch.cat(boxes)[:, 2] > 50).long()


@pytest.mark.parametrize(
    ("order", "scales", "mapper", "kernel"),
    [
        ("ab", None, None, "multiscale_roi_align"),
        ("ab", [1 / 8, 1 / 16], LevelMapper(3, 4, canonical_scale=30), "multiscale_roi_align"),
        ("ab", [1 / 3, 1 / 7], LevelMapper(2, 3, canonical_scale=90), "roi_align"),
        ("ab", [1 / 4, 1 / 8], ByWidth(2, 3), "roi_align"),
        ("aa", None, None, "multiscale_roi_align"),
        ("ac", None, None, "roi_align"),
    ],
    ids=["stock", "own scales", "odd scales", "own mapper", "one level", "equal levels"],
)
def test_a_customised_pooler_is_respected(order, scales, mapper, kernel, device):
    g = rng()
    sides = {"a": 32, "b": 16, "c": 32}
    maps = {name: torch.randn(1, 2, sides[name], sides[name], generator=g).to(device) for name in order}
    arguments = (maps, [scattered(40, g, canvas=60).to(device)], [(128, 128)])
    pooler = MultiScaleRoIAlign(list(order), 2, 2, canonical_scale=60)
    pooler.scales, pooler.map_levels = scales, mapper
    expected = copy.deepcopy(pooler)(*arguments)
    with pydet.patch_torchvision(), ops_called() as called:
        assert_close(pooler(*arguments), expected, rtol=0, atol=1e-4)
    assert called == {kernel}
