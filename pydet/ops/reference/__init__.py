"""The reference implementations: each compiled operator in plain PyTorch, with the same name and arguments.

They define what the kernels compute, and the tests compare the kernels with them. Some also run on devices
other than the CPU and CUDA. They are written to be easy to read, and are slow.
"""

from pydet.ops.reference.assignment import assign_atss, assign_fcos, assign_simota, assign_task_aligned
from pydet.ops.reference.bipartite import linear_assignment
from pydet.ops.reference.deformable import deformable_attention
from pydet.ops.reference.focal import sigmoid_focal_loss
from pydet.ops.reference.iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from pydet.ops.reference.matching import match_anchors
from pydet.ops.reference.merging import merge_boxes
from pydet.ops.reference.paired import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
    paired_box_iou,
)
from pydet.ops.reference.pyramid import multiscale_roi_align
from pydet.ops.reference.roi import roi_align, roi_pool
from pydet.ops.reference.suppression import batched_nms, nms, nms_padded, soft_nms

__all__ = [
    "assign_atss",
    "assign_fcos",
    "assign_simota",
    "assign_task_aligned",
    "batched_nms",
    "box_iou",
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
    "roi_align",
    "roi_pool",
    "sigmoid_focal_loss",
    "soft_nms",
]
