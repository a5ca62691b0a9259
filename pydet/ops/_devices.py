"""What runs on a device without compiled kernels. On CUDA that is an error, which gives the cure.

The references of NMS and RoI pooling are loops of thousands of small operations, so those go through the CPU.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from pydet.ops import _library, _native, _twins
from pydet.ops._arguments import on_one_device
from pydet.ops._modes import with_transforms

TWINS: dict[torch._ops.OpOverload, Callable[..., object]] = {
    _native.box_iou: _twins.box_iou,
    _native.box_iou_inference: _twins.box_iou,
    _native.box_iou_backward: with_transforms(_twins.box_iou_backward),
    _native.match_anchors: _twins.match_anchors,
}
THROUGH_THE_CPU = (
    _native.nms,
    _native.nms_padded,
    _native.soft_nms_scores,
    _native.roi_align,
    _native.roi_align_backward,
    _native.multiscale_roi_align,
    _native.multiscale_roi_align_backward,
    _native.roi_pool,
    _native.roi_pool_backward,
)


def _through_the_cpu(op: torch._ops.OpOverload) -> Callable[..., object]:
    def call(*arguments: Any) -> object:
        first = arguments[0][0] if isinstance(arguments[0], list) else arguments[0]
        return _moved(op(*_moved(arguments, torch.device("cpu"))), first.device)

    return call


def _moved(values: Any, device: torch.device) -> Any:
    if isinstance(values, list | tuple):
        return type(values)(_moved(value, device) for value in values)
    return values.to(device) if isinstance(values, Tensor) else values


def _refuse_cuda(*_: object) -> NoReturn:
    raise RuntimeError(_library.cuda_problem())


_registrations = torch.library.Library("pydet", "IMPL")  # they last as long as this object
_registrations.impl(  # on every device
    _native.rotated_iou_backward, with_transforms(_twins.rotated_iou_backward), "CompositeExplicitAutograd"
)
for _op, _kernel in (TWINS | {op: _through_the_cpu(op) for op in THROUGH_THE_CPU}).items():
    _registrations.impl(_op, on_one_device(_op, _kernel), "CompositeExplicitAutograd")
    if _library.cuda_problem() is not None:
        _registrations.impl(_op, _refuse_cuda, "CUDA")
