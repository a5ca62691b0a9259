"""What runs where there is no compiled kernel: the reference, but on CUDA an error that gives the cure."""

from collections.abc import Callable
from typing import NoReturn

import torch

from pydet.ops import _library, _native, _twins
from pydet.ops._arguments import on_one_device
from pydet.ops._modes import with_transforms
from pydet.ops.reference.pyramid import pool_by_area

TWINS: dict[torch._ops.OpOverload, Callable[..., object]] = {
    _native.box_iou: _twins.box_iou,
    _native.box_iou_inference: _twins.box_iou,
    _native.box_iou_backward: with_transforms(_twins.box_iou_backward),
    _native.nms: _twins.nms,
    _native.nms_padded: _twins.nms_padded,
    _native.soft_nms_scores: _twins.soft_nms_scores,
    _native.match_anchors: _twins.match_anchors,
    _native.roi_align: _twins.roi_align,
    _native.roi_align_backward: with_transforms(_twins.roi_align_backward),
    _native.multiscale_roi_align: pool_by_area,
    _native.multiscale_roi_align_backward: with_transforms(_twins.multiscale_roi_align_backward),
    _native.roi_pool: _twins.roi_pool,
    _native.roi_pool_backward: _twins.roi_pool_backward,
}


def _refuse_cuda(*_: object) -> NoReturn:
    raise RuntimeError(_library.cuda_problem())


_registrations = torch.library.Library("pydet", "IMPL")  # they last as long as this object
_registrations.impl(  # on every device
    _native.rotated_iou_backward, with_transforms(_twins.rotated_iou_backward), "CompositeExplicitAutograd"
)
for _op, _twin in TWINS.items():
    _registrations.impl(_op, on_one_device(_op, _twin), "CompositeExplicitAutograd")
    if _library.cuda_problem() is not None:
        _registrations.impl(_op, _refuse_cuda, "CUDA")
