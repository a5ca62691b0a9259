"""transformers' DETR family trains the same patched and unpatched, and does run pydet's solver."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from small_detectors import ops_called
from torch.testing import assert_close

import pydet
from tests.ops.inputs import rng

transformers = pytest.importorskip("transformers")

from transformers.loss import (  # noqa: E402
    loss_deformable_detr,
    loss_for_object_detection,
    loss_grounding_dino,
    loss_lw_detr,
    loss_rf_detr,
    loss_rt_detr,
)

CLASSES, QUERIES = 5, 25
KERNELS = {"box_iou", "linear_assignment"}


def rt_detr_matcher(use_focal_loss):
    costs = {"matcher_class_cost": 2, "matcher_bbox_cost": 5, "matcher_giou_cost": 1}
    config = SimpleNamespace(**costs, use_focal_loss=use_focal_loss, matcher_alpha=0.4, matcher_gamma=1.5)
    return loss_rt_detr.RTDetrHungarianMatcher(config)


MATCHERS = {
    "detr": (loss_for_object_detection.HungarianMatcher(3, 5, 2), {}),
    "deformable": (loss_deformable_detr.DeformableDetrHungarianMatcher(2, 5, 2), {}),
    "rt_detr": (rt_detr_matcher(True), {}),
    "rt_detr with softmax": (rt_detr_matcher(False), {}),
    "grounding_dino": (loss_grounding_dino.GroundingDinoHungarianMatcher(1, 5, 2), {}),
    "lw_detr": (loss_lw_detr.LwDetrHungarianMatcher(2, 5, 2), {"group_detr": 3}),
    "rf_detr": (loss_rf_detr.RfDetrHungarianMatcher(2, 5, 2, 4, 5, 3), {"group_detr": 2}),
}


def targets_with(counts, device):
    g = rng()
    targets = [
        {
            "class_labels": torch.randint(CLASSES, (count,), generator=g),
            "boxes": 0.1 + 0.5 * torch.rand(count, 4, generator=g),
            "masks": torch.rand(count, 12, 12, generator=g) > 0.5,
        }
        for count in counts
    ]
    return [{name: value.to(device) for name, value in target.items()} for target in targets]


def outputs_for(images, device):
    g = torch.Generator().manual_seed(7)
    outputs = {
        "logits": 2 * torch.randn(images, QUERIES, CLASSES, generator=g),
        "pred_boxes": torch.rand(images, QUERIES, 4, generator=g),
        "pred_masks": 2 * torch.randn(images, QUERIES, 6, 6, generator=g),
        "label_maps": torch.ones(images, CLASSES, CLASSES, dtype=torch.int64).triu(),
    }
    return {name: value.to(device) for name, value in outputs.items()}


def pairs(name, outputs, targets):
    matcher, options = MATCHERS[name]
    torch.manual_seed(0)
    return matcher(outputs, targets, **options)


def is_patched():
    with ops_called() as called:
        pairs("detr", outputs_for(1, "cpu"), targets_with([2], "cpu"))
    return "linear_assignment" in called


@pytest.mark.parametrize("name", MATCHERS)
@pytest.mark.parametrize("counts", [[7, 0, 1, 40], [0, 3], [0, 0]], ids=str)
def test_a_matcher_gives_the_same_pairs(name, counts, device):
    problem = outputs_for(len(counts), device), targets_with(counts, device)
    with pydet.patch_transformers(), ops_called() as called:
        result = pairs(name, *problem)
    assert called == KERNELS
    if name == "rf_detr" and not any(counts):  # Theirs cannot sample no masks.
        assert [[side.tolist() for side in image] for image in result] == [[[], []]] * 2
    else:
        assert_close(result, pairs(name, *problem))


def test_an_image_with_no_objects_may_have_any_dtype(device):
    outputs, targets = outputs_for(2, device), targets_with([0, 9], device)
    targets[0]["boxes"] = targets[0]["boxes"].long()
    expected = pairs("detr", outputs, targets)
    with pydet.patch_transformers():
        assert_close(pairs("detr", outputs, targets), expected)


@pytest.mark.parametrize("value", [torch.nan, -0.5])
def test_a_bad_box_is_still_an_error(value, device):
    outputs, targets = outputs_for(2, device), targets_with([3, 4], device)
    outputs["pred_boxes"][1, 4, 2] = value
    with pydet.patch_transformers(), pytest.raises(ValueError, match="corner"):
        pairs("rt_detr", outputs, targets)


def test_nan_logits_get_the_pairs_that_they_did(device):
    outputs, targets = outputs_for(2, device), targets_with([3, 4], device)
    outputs["logits"][1] = torch.nan
    expected = pairs("rt_detr", outputs, targets)
    with pydet.patch_transformers():
        assert_close(pairs("rt_detr", outputs, targets), expected)


def build(name):
    """Weights are large, or all queries would be alike, and rounding would choose among them."""
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4}
    shared = {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    shared |= {"num_labels": CLASSES, "num_queries": QUERIES, "auxiliary_loss": True}
    if name == "RTDetr":
        backbone = transformers.RTDetrResNetConfig(**sizes, out_indices=[2, 3, 4])
        shared |= {"encoder_hidden_dim": 32, "encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3}
    else:  # With one stage, Deformable DETR would convolve a 1 x 1 map, which torch gets wrong in bfloat16.
        backbone = transformers.ResNetConfig(**sizes, out_indices=[2, 3, 4] if "Deformable" in name else [4])
    config = getattr(transformers, f"{name}Config")(backbone_config=backbone, **shared)
    model = getattr(transformers, f"{name}ForObjectDetection")(config)
    for parameter in model.parameters():
        if parameter.dim() == 2:
            parameter.data.normal_(0, parameter.shape[1] ** -0.5)
    return model


@pytest.mark.parametrize("name", ["Detr", "ConditionalDetr", "DeformableDetr", "RTDetr"])
@pytest.mark.parametrize(
    ("counts", "autocast"), [([4, 0, 9], False), ([0, 0], False), ([4, 0, 9], True)], ids=str
)
def test_losses_and_gradients(name, counts, autocast, device):
    model, targets = build(name).to(device).train(), targets_with(counts, device)
    images = torch.rand(len(counts), 3, 64, 64, generator=rng()).to(device)

    def step():
        model.zero_grad()
        torch.manual_seed(1)  # for dropout and denoising
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            outputs = model(pixel_values=images, labels=targets)
        outputs.loss.backward()
        return outputs.loss_dict, [parameter.grad for parameter in model.parameters()]

    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        expected = step()
        with pydet.patch_transformers(), ops_called() as called:
            results = step()
    attends = name in ("DeformableDetr", "RTDetr")
    assert called == KERNELS | (
        {"deformable_attention", "deformable_attention_backward"} if attends else set()
    )
    if not attends:
        assert_close(results, expected, rtol=1e-4, atol=1e-4)
        return
    # The sums are ordered differently, and rounding to bfloat16 magnifies their last bit.
    assert_close(results[0], expected[0], rtol=5e-2 if autocast else 1e-4, atol=1e-4)
    ours, theirs = (
        torch.cat([g.flatten() for g in each[1] if g is not None]) for each in (results, expected)
    )
    assert (ours - theirs).norm() <= (0.2 if autocast else 1e-4) * theirs.norm()


def test_holds_nest_and_are_apart_from_torchvisions():
    first, other = pydet.patch_transformers(), pydet.patch_torchvision()
    with pydet.patch_transformers():
        first.undo()
        first.undo()
        assert is_patched()
    assert not is_patched()
    with pydet.patch_transformers():
        other.undo()
        assert is_patched()


def test_patching_draws_no_random_numbers_and_minds_no_mode():
    state = torch.get_rng_state()
    with torch.autocast("cpu"), torch.device("meta"), torch.inference_mode():
        pydet.patch_transformers().undo()
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("name", "substitute", "complaint"),
    [
        ("RTDetrHungarianMatcher", None, "has no RTDetrHungarianMatcher"),
        ("generalized_box_iou", lambda a, b: loss_rt_detr.box_iou(a, b)[0], "chooses different pairs"),
        ("linear_sum_assignment", None, "failed on a test problem with NameError"),
    ],
)
def test_an_unknown_transformers_is_refused_with_nothing_patched(name, substitute, complaint, monkeypatch):
    monkeypatch.delattr(loss_rt_detr, name)
    if substitute:
        monkeypatch.setattr(loss_rt_detr, name, substitute, raising=False)
    with pytest.raises(RuntimeError, match=f"transformers .* was not patched, because .*{complaint}"):
        pydet.patch_transformers()
    assert not is_patched()


@pytest.mark.slow
def test_it_needs_no_torchvision():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torchvision', 'timm']));"
        "import pydet; pydet.patch_transformers().undo(); pydet.patch_torchvision()"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: pydet.patch_torchvision needs torchvision" in finished.stderr
