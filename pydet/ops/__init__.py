"""Compiled detection operators that stand in for `torchvision.ops`.

docs/operators.md states what each one does on every input. `reference` holds the same operators in plain
PyTorch.
"""

from pydet.ops import _onnx, reference
from pydet.ops.boxes import box_area, box_convert, clip_boxes_to_image, remove_small_boxes
from pydet.ops.coder import BoxCoder
from pydet.ops.iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from pydet.ops.losses import complete_box_iou_loss, distance_box_iou_loss, generalized_box_iou_loss
from pydet.ops.matcher import Matcher
from pydet.ops.matching import match_anchors
from pydet.ops.pyramid import MultiScaleRoIAlign, multiscale_roi_align
from pydet.ops.roi import RoIAlign, RoIPool, roi_align, roi_pool
from pydet.ops.suppression import batched_nms, nms, nms_padded, soft_nms

__all__ = [
    "BoxCoder",
    "Matcher",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "RoIPool",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "distance_box_iou",
    "distance_box_iou_loss",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "match_anchors",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "reference",
    "remove_small_boxes",
    "roi_align",
    "roi_pool",
    "soft_nms",
]


_onnx.teach_exporters()
