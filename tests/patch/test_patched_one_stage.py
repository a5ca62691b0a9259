"""RetinaNet, FCOS and SSD under the patch, beyond the plain step of test_patched_models.py."""

import pytest
import torch
from small_detectors import CLASSES, batch, build, losses_and_gradients, ops_called
from torch.testing import assert_close
from torchvision.models.detection import fcos, retinanet
from torchvision.models.detection._utils import BoxLinearCoder, Matcher, SSDMatcher

import pydet
from tests.ops.inputs import rng

MATCHING = {"retinanet": "match_anchors", "fcos": "assign_fcos", "ssd": "match_anchors"}
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def both_ways(model, images, targets):
    """The results patched and unpatched, and the ops that ran patched."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        expected = losses_and_gradients(model, images, targets)
        with pydet.patch_torchvision(), ops_called() as called:
            results = losses_and_gradients(model, images, targets)
    return results, expected, called


@pytest.mark.parametrize("name", MATCHING)
def test_no_image_has_an_object(name, device):
    images, targets = batch(device)
    results, expected, called = both_ways(build(name, device), images[2:] * 2, targets[2:] * 2)
    assert_close(results, expected, **CLOSE)
    assert MATCHING[name] in called


@pytest.mark.parametrize("name", MATCHING)
def test_a_crowd_with_duplicates_and_specks(name, device):
    images, _ = batch(device)
    g = rng()
    corner = 70 * torch.rand(60, 2, generator=g)
    sides = torch.arange(1.0, 61).view(-1, 1) * torch.tensor([1.0, 0.9]) + 2  # areas that FCOS can tell apart
    boxes = torch.cat([corner / 2, corner / 2 + sides], 1)[torch.arange(70) % 60]
    target = {"boxes": boxes.to(device), "labels": torch.randint(1, CLASSES, (70,), generator=g).to(device)}
    results, expected, _ = both_ways(build(name, device), images[:1], [target])
    assert_close(results, expected, **CLOSE)


@pytest.mark.parametrize("name", MATCHING)
def test_under_autocast(name, device):
    with torch.autocast(device, torch.bfloat16):
        (losses, gradients), expected, called = both_ways(build(name, device), *batch(device))
    assert_close(losses, expected[0], rtol=0.01, atol=0)
    ours, theirs = (
        torch.cat([each.flatten() for each in named.values()]) for named in (gradients, expected[1])
    )
    assert (ours - theirs).norm() < 0.03 * theirs.norm()
    assert MATCHING[name] in called


def test_fcos_matches_the_centres_that_autocast_rounds(device, monkeypatch):
    """In bfloat16 the centre of this anchor, 1,026, becomes 1,024, which is outside the first object."""
    model = build("fcos", device)
    monkeypatch.setattr(model.head, "compute_loss", lambda *arguments: arguments[-1])
    anchors = [torch.tensor([[1020.0, 0, 1032, 12]], dtype=torch.bfloat16, device=device)]
    for left, match in (1025.0, -1), (1023.0, 0):
        targets = [{"boxes": torch.tensor([[left, 0, 1040, 12]], device=device)}]
        expected = model.compute_loss(targets, {}, anchors, [1])
        with pydet.patch_torchvision():
            assert model.compute_loss(targets, {}, anchors, [1])[0].item() == expected[0].item() == match


def test_a_diverged_fcos_shows_in_its_box_loss(device):
    model = build("fcos", device)
    model.head.regression_head.bbox_reg.bias.data.fill_(torch.nan)
    with pydet.patch_torchvision():
        assert model(*batch(device))["bbox_regression"].isnan()


@pytest.mark.parametrize("name", ["retinanet", "fcos"])
def test_no_one_hot_tensor_is_built(name, device):
    model, data = build(name, device), batch(device)
    with pydet.patch_torchvision(), torch.autograd.profiler.profile(record_shapes=True) as profile:
        model(*data)
    calls = [event for event in profile.function_events if event.name == "pydet::sigmoid_focal_loss"]
    assert calls
    assert all(
        call.input_shapes[:2] == [[*call.input_shapes[1], CLASSES], call.input_shapes[1]] for call in calls
    )


class ShiftedCoder(BoxLinearCoder):
    def decode(self, rel_codes, boxes):
        return super().decode(rel_codes, boxes[:, :, :] + 1)


class StrictMatcher(SSDMatcher):
    def __call__(self, quality):
        return super().__call__(quality - 0.2)


def squared_error(inputs, targets, reduction):
    return (inputs - targets).square().sum()


CUSTOMISATIONS = {
    "retinanet thresholds": lambda model, _: setattr(model, "proposal_matcher", Matcher(0.3, 0.1)),
    "retinanet matcher": lambda model, _: setattr(model, "proposal_matcher", SSDMatcher(0.3)),
    "retinanet focal": lambda _, patch: patch.setattr(retinanet, "sigmoid_focal_loss", squared_error),
    "retinanet ciou": lambda model, _: setattr(model.head.regression_head, "_loss_type", "ciou"),
    "fcos radius": lambda model, _: setattr(model, "center_sampling_radius", 0.4),
    "fcos focal": lambda _, patch: patch.setattr(fcos, "sigmoid_focal_loss", squared_error),
    "fcos box loss": lambda _, patch: patch.setattr(fcos, "generalized_box_iou_loss", squared_error),
    "fcos pixels": lambda model, _: setattr(model.head, "box_coder", BoxLinearCoder(normalize_by_size=False)),
    "fcos coder": lambda model, _: setattr(model.head, "box_coder", ShiftedCoder()),
    "ssd threshold": lambda model, _: setattr(model, "proposal_matcher", SSDMatcher(0.3)),
    "ssd matcher": lambda model, _: setattr(model, "proposal_matcher", StrictMatcher(0.5)),
}


@pytest.mark.parametrize("name", CUSTOMISATIONS)
def test_a_customised_part_is_respected(name, device, monkeypatch):
    model, data = build(name.split()[0], device), batch(device)
    stock = model(*data)
    CUSTOMISATIONS[name](model, monkeypatch)
    expected = model(*data)
    assert expected != stock
    with pydet.patch_torchvision():
        assert_close(model(*data), expected, **CLOSE)


@pytest.mark.parametrize("name", ["retinanet", "fcos"])
def test_negative_labels_mean_what_they_did(name, device):
    images, targets = batch(device)
    targets[0]["labels"][:2] = torch.tensor([-1, -2])
    results, expected, _ = both_ways(build(name, device), images, targets)
    assert_close(results, expected, **CLOSE)


@pytest.mark.parametrize("name", ["retinanet", "fcos"])
def test_a_label_beyond_the_classes_is_still_an_error(name):
    images, targets = batch()
    targets[0]["labels"][:] = CLASSES
    with pydet.patch_torchvision(), pytest.raises((ValueError, IndexError)):
        build(name)(images, targets)


def test_ssd_still_names_a_bad_box():
    images, targets = batch()
    targets[1]["boxes"][0, 2] = 0
    with pydet.patch_torchvision(), pytest.raises(AssertionError, match=r"invalid box .* at index 1"):
        build("ssd")(images, targets)
