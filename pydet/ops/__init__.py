"""Compiled detection operators that replace `torchvision.ops`.

docs/operators.md describes what each one does for every input. `reference` has the same operators in plain
PyTorch.
"""

from pydet.ops import _torchvision_names, reference
from pydet.ops.assignment import assign_atss, assign_fcos, assign_simota, assign_task_aligned
from pydet.ops.bipartite import linear_assignment
from pydet.ops.boxes import box_area, box_convert, clip_boxes_to_image, remove_small_boxes
from pydet.ops.coder import BoxCoder
from pydet.ops.deformable import deformable_attention
from pydet.ops.focal import sigmoid_focal_loss
from pydet.ops.iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from pydet.ops.matcher import Matcher
from pydet.ops.matching import match_anchors
from pydet.ops.merging import merge_boxes
from pydet.ops.paired import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
    paired_box_iou,
)
from pydet.ops.pyramid import MultiScaleRoIAlign, multiscale_roi_align
from pydet.ops.roi import RoIAlign, RoIPool, roi_align, roi_pool
from pydet.ops.suppression import batched_nms, nms, nms_padded, soft_nms

__all__ = [
    "BoxCoder",
    "Matcher",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "RoIPool",
    "assign_atss",
    "assign_fcos",
    "assign_simota",
    "assign_task_aligned",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "deformable_attention",
    "distance_box_iou",
    "distance_box_iou_loss",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "linear_assignment",
    "match_anchors",
    "merge_boxes",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "paired_box_iou",
    "reference",
    "remove_small_boxes",
    "roi_align",
    "roi_pool",
    "sigmoid_focal_loss",
    "soft_nms",
]


_torchvision_names.install()
