"""Each compiled operator in plain PyTorch, under the same name and with the same arguments.

These are the kernels' specification, the oracle of their tests, and what runs on devices other than the CPU
and CUDA. They are written to be read, and are slow.
"""

from pydet.ops.reference.iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from pydet.ops.reference.matching import match_anchors
from pydet.ops.reference.pyramid import multiscale_roi_align
from pydet.ops.reference.roi import roi_align, roi_pool
from pydet.ops.reference.suppression import batched_nms, nms, nms_padded, soft_nms

__all__ = [
    "batched_nms",
    "box_iou",
    "complete_box_iou",
    "distance_box_iou",
    "generalized_box_iou",
    "match_anchors",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "roi_align",
    "roi_pool",
    "soft_nms",
]
