"""The weights that YOLOX's own code saves, in pydet's YOLOX."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from pydet.detectors.yolo.yolox.model import YOLOX
from pydet.errors import InputError
from pydet.zoo.coco_classes import COCO_CLASSES

_STEM = "backbone.backbone.stem.conv.conv.weight"
_CLASSES = "head.cls_preds.0.bias"
_SIZES, _WIDTH_OF_S = (416, 640), 32

# Applied in this order.
_RENAMINGS = {
    r"^backbone\.backbone\.stem\.conv": "backbone.0",
    r"^backbone\.backbone\.dark(\d)": lambda stage: f"backbone.{int(stage[1]) - 1}",
    r"^backbone\.4\.1\.conv1": "backbone.4.1.narrow",
    r"^backbone\.4\.1\.conv2": "backbone.4.1.join",
    r"^backbone\.lateral_conv0": "neck.narrow32",
    r"^backbone\.reduce_conv1": "neck.narrow16",
    r"^backbone\.bu_conv2": "neck.shrink8",
    r"^backbone\.bu_conv1": "neck.shrink16",
    r"^backbone\.C3_p4": "neck.down16",
    r"^backbone\.C3_p3": "neck.down8",
    r"^backbone\.C3_n3": "neck.up16",
    r"^backbone\.C3_n4": "neck.up32",
    r"^head\.stems\.(\d)": r"heads.\1.narrow",
    r"^head\.reg_convs\.(\d)": r"heads.\1.box_branch",
    r"^head\.cls_convs\.(\d)": r"heads.\1.class_branch",
    r"^head\.reg_preds\.(\d)": r"heads.\1.box",
    r"^head\.obj_preds\.(\d)": r"heads.\1.objectness",
    r"^head\.cls_preds\.(\d)": r"heads.\1.classes",
    r"\.m\.(\d+)\.conv1": r".bottlenecks.\1.mix",
    r"\.m\.(\d+)\.conv2": r".bottlenecks.\1.spatial",
    r"\.conv1": ".through",
    r"\.conv2": ".around",
    r"\.conv3": ".join",
    r"\.dconv": ".0",
    r"\.pconv": ".1",
    r"\.bn": ".norm",
}


def is_yolox(weights: Mapping[str, Tensor]) -> bool:
    return _STEM in weights and _CLASSES in weights


def from_weights(weights: Mapping[str, Tensor], path: Path, classes: Sequence[str] | None) -> YOLOX:
    """The file does not hold its input size, so that is the one of the published variant of its width."""
    stem, count = weights[_STEM], weights[_CLASSES].numel()
    if stem.shape[1:] != (12, 3, 3):
        raise InputError(f"{path}: not one of YOLOX's networks for RGB pictures, as its stem is different")
    if classes is None:
        classes = COCO_CLASSES if count == len(COCO_CLASSES) else [str(label) for label in range(count)]
    if len(classes) != count:
        raise InputError(f"{path}: has {count} classes, but {len(classes)} are named")
    config = {
        "width": len(stem),
        "depth": sum(bool(re.fullmatch(r".*\.dark2\.1\.m\.\d+\.conv1\.bn\.bias", name)) for name in weights),
        "depthwise": any(".dconv." in name for name in weights),
        "size": _SIZES[len(stem) >= _WIDTH_OF_S],
    }
    ours = {_renamed(name): value for name, value in (dict(weights) | {_STEM: _on_pixels(stem)}).items()}
    try:
        model = YOLOX.from_weights(classes, config, ours)
    except InputError as error:
        raise InputError(f"{path}: not one of YOLOX's networks: {error}") from error
    assert isinstance(model, YOLOX)
    model.leave_open("default", ())
    return model


def _renamed(name: str) -> str:
    for theirs, ours in _RENAMINGS.items():
        name = re.sub(theirs, ours, name)  # type: ignore[call-overload]
    return f"network.{name}"


def _on_pixels(stem: Tensor) -> Tensor:
    """[O,3,6,6] for RGB in 0 to 1, from a kernel on the (column, row, BGR to 255) of 2 x 2 pixels."""
    by_pixel = stem.float().unflatten(1, (2, 2, 3)).flip(3)
    return 255 * torch.einsum("oxycij->ociyjx", by_pixel).reshape(-1, 3, 6, 6)
