"""The dispatcher ops of the compiled library, looked up once so that no call pays for the look-up."""

import torch

from pydet.ops import _library  # noqa: F401 (importing it loads the libraries)


def _look_up(name: str, overload: str = "default") -> torch._ops.OpOverload:
    op = getattr(getattr(torch.ops.pydet, name), overload)
    torch.jit._builtins._register_builtin(op, f"pydet::{name}")  # TorchScript knows no single overloads
    return op


box_iou = _look_up("box_iou")
box_iou_inference = _look_up("box_iou", "inference")  # the same kernel, with no autograd layer above it
box_iou_backward = _look_up("box_iou_backward")
nms = _look_up("nms")
nms_padded = _look_up("nms_padded")
soft_nms_scores = _look_up("soft_nms_scores")
match_anchors = _look_up("match_anchors")
roi_align = _look_up("roi_align")
roi_align_backward = _look_up("roi_align_backward")
multiscale_roi_align = _look_up("multiscale_roi_align")
multiscale_roi_align_backward = _look_up("multiscale_roi_align_backward")
roi_pool = _look_up("roi_pool")
roi_pool_backward = _look_up("roi_pool_backward")

# This one is written in Python. Being an op hides from torch.compile that its sizes depend on the data.
torch.library.define(
    "pydet::rotated_iou_backward", "(Tensor grad, Tensor boxes1, Tensor boxes2) -> (Tensor, Tensor)"
)
rotated_iou_backward = _look_up("rotated_iou_backward")
