"""The weights of torchvision's fasterrcnn_resnet50_fpn, in pydet's Faster R-CNN."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from pydet.detectors.rcnn.faster import FasterRCNN
from pydet.errors import InputError

_COCO_SLOTS = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
_UNUSED_SLOT = "N/A"
_NORM_EPS = 1e-5
_EPS_MATTERS_BELOW = 100 * _NORM_EPS

# The optional parts came with torchvision 0.13, after the published file.
_RENAMINGS = {
    r"backbone\.body": "features.backbone.body",
    r"backbone\.fpn\.inner_blocks\.(\d)(\.0)?": r"features.laterals.\1.conv",
    r"backbone\.fpn\.layer_blocks\.(\d)(\.0)?": r"features.outputs.\1.conv",
    r"rpn\.head\.conv(\.0\.0)?": "rpn.network.window",
    r"rpn\.head\.cls_logits": "rpn.network.classifier",
    r"rpn\.head\.bbox_pred": "rpn.network.regressor",
    r"roi_heads\.box_head": "head",
    r"roi_heads\.box_predictor\.cls_score": "head.classifier",
    r"roi_heads\.box_predictor\.bbox_pred": "head.regressor",
}


def from_weights(
    weights: Mapping[str, Tensor], path: Path, classes: Sequence[str] | None, norm_eps: float | None
) -> FasterRCNN:
    weights = {_renamed(name): value for name, value in weights.items()}
    refusal = f"{path}: neither a pydet checkpoint nor the weights of YOLOX or of fasterrcnn_resnet50_fpn"
    if "head.classifier.bias" not in weights or weights["head.classifier.bias"].numel() < 2:
        raise InputError(refusal)
    slots = weights["head.classifier.bias"].numel()
    names, order = _classes_and_order(slots, classes, path)

    frozen = {"frozen_stride": 4, "frozen_norm": True}
    model = FasterRCNN(names, "large", pretrained=False, hidden_classes=slots - 1 - len(names), **frozen)
    own = model.state_dict()
    counters = {name for name in own if name.endswith("num_batches_tracked")}
    not_theirs = {name: own[name] for name in (*counters, "features.backbone.mean", "features.backbone.std")}
    has_frozen_norms = counters.isdisjoint(weights)
    weights = not_theirs | weights
    if misfits := [
        name for name in own | weights if name not in own or own[name].shape != _shape(weights, name)
    ]:
        raise InputError(f"{refusal}: {misfits[0]} does not fit")
    if norm_eps is None:
        norm_eps = _eps_of_frozen_norms(weights, path, slots) if has_frozen_norms else _NORM_EPS
    weights |= _with_eps(weights, norm_eps)
    for name in weights:
        if name.startswith(("head.classifier.", "head.regressor.")):
            weights[name] = weights[name].unflatten(0, (slots, -1))[order].flatten(0, 1)
    model.load_state_dict(weights)
    return model


def _renamed(name: str) -> str:
    for theirs, ours in _RENAMINGS.items():
        name = re.sub(rf"^{theirs}\.", f"{ours}.", name)
    return name


def _shape(weights: Mapping[str, Tensor], name: str) -> torch.Size | None:
    return weights[name].shape if name in weights else None


def _classes_and_order(slots: int, given: Sequence[str] | None, path: Path) -> tuple[list[str], list[int]]:
    """The outputs go background, classes, unused slots. Those stay, since they share the softmax."""
    names = _COCO_SLOTS[1:] if slots == len(_COCO_SLOTS) else [str(slot) for slot in range(1, slots)]
    if given is not None and len(given) in (slots - 1, slots):
        names = list(given[1 - slots :])
    used = [slot for slot, name in enumerate(names, start=1) if name != _UNUSED_SLOT]
    if given is not None and len(given) not in (len(used), slots - 1, slots):
        raise InputError(f"{path}: has {len(used)} classes, but {len(given)} are named")
    shown = (
        list(given) if given is not None and len(given) == len(used) else [names[slot - 1] for slot in used]
    )
    return shown, [0, *used, *sorted(set(range(1, slots)) - set(used))]


def _eps_of_frozen_norms(weights: Mapping[str, Tensor], path: Path, slots: int) -> float:
    """COCO's weights were trained without an epsilon, and torchvision keeps that when they are fine-tuned."""
    least = min(float(values.min()) for name, values in weights.items() if name.endswith(".running_var"))
    if least <= 0:
        return _NORM_EPS
    if slots != len(_COCO_SLOTS) and least < _EPS_MATTERS_BELOW:
        warnings.warn(
            f"{path}: is read as a model that began from COCO's weights, whose batch norms have no epsilon; "
            "if it began from ImageNet's, use pydet.load(path, norm_eps=1e-5) and save the result",
            stacklevel=5,
        )
    return 0.0


def _with_eps(weights: Mapping[str, Tensor], eps: float) -> dict[str, Tensor]:
    """Variances and scales, as near their own as can be, with which an ordinary norm gives the same."""
    changed: dict[str, Tensor] = {}
    for name, variance in weights.items():
        if name.endswith(".running_var") and eps != _NORM_EPS:
            scale = name.replace(".running_var", ".weight")
            changed[name] = (variance + eps - _NORM_EPS).clamp(min=0)
            changed[scale] = weights[scale] * ((changed[name] + _NORM_EPS) / (variance + eps)).sqrt()
    return changed
