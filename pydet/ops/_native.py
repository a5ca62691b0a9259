"""The dispatcher ops of the compiled library, looked up once so that no call pays for the look-up."""

import torch

from pydet.ops import _library  # noqa: F401 (importing it loads the libraries)

box_iou = torch.ops.pydet.box_iou.default
box_iou_inference = torch.ops.pydet.box_iou.inference  # the same kernel, with no autograd layer above it
box_iou_backward = torch.ops.pydet.box_iou_backward.default
nms = torch.ops.pydet.nms.default
nms_padded = torch.ops.pydet.nms_padded.default
match_anchors = torch.ops.pydet.match_anchors.default
roi_align = torch.ops.pydet.roi_align.default
roi_align_backward = torch.ops.pydet.roi_align_backward.default
roi_pool = torch.ops.pydet.roi_pool.default
roi_pool_backward = torch.ops.pydet.roi_pool_backward.default
