"""What each dispatcher op becomes in ONNX. The functions follow the schemas in csrc/bindings."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from pydet.ops import _native
from pydet.ops._onnx import iou, roi, suppression
from pydet.ops._onnx.graph import Value

Translation = Callable[..., Value | tuple[Value, ...]]


def _refusal(name: str) -> Translation:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"pydet.ops.{name} cannot be exported to ONNX")

    return refuse


TRANSLATIONS: dict[torch._ops.OpOverload, Translation] = {
    _native.box_iou: iou.box_iou,
    _native.box_iou_inference: iou.box_iou,
    _native.nms: suppression.nms,
    _native.nms_padded: suppression.nms_padded,
    _native.roi_align: roi.roi_align,
    _native.roi_pool: roi.roi_pool,
    _native.multiscale_roi_align: roi.multiscale_roi_align,
    _native.match_anchors: _refusal("match_anchors"),
    _native.soft_nms_scores: _refusal("soft_nms"),
}


def handles(result: Value | tuple[Value, ...]) -> Any:
    """A translation's result as the exporter's own values."""
    return result.handle if isinstance(result, Value) else tuple(value.handle for value in result)
