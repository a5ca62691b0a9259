"""OpenVINO's CPU plugin, on graphs built directly and compiled for fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset9 as op
import torch
from torch import Tensor

from benchmarks.peers import onnx_nms
from benchmarks.problems import Entry, Iou, Nms, Problem, Roi

_CORE = ov.Core()


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Iou and problem.op in ("box_iou", "generalized_box_iou"):
        columns = [*problem.boxes1.T[:, :, None], *problem.boxes2.T[:, None, :]]
        graph = partial(_iou, problem.op != "box_iou")
        yield _entry(graph, [column.contiguous().numpy() for column in columns], threads)
    elif type(problem) is Nms:
        for form in onnx_nms.forms(problem):
            graph = partial(_nms, form.limits)
            yield _entry(graph, [form.boxes, form.scores], threads, form.restore, form.variant)
    elif type(problem) is Roi and not problem.is_half:
        features, rois = problem.features, problem.rois.numpy()
        last = not features.is_contiguous()
        data = (features.permute(0, 2, 3, 1) if last else features).numpy()
        if problem.op == "roi_align":
            inputs = [data, rois[:, 1:].copy(), rois[:, 0].astype(np.int32)]
        else:
            inputs = [data, rois]
        yield _entry(partial(_roi, problem, last), inputs, threads)


def _entry(
    graph: Callable[..., Any],
    inputs: Sequence[np.ndarray],
    threads: int,
    restore: Callable[[np.ndarray], Tensor] = torch.tensor,
    variant: str = "",
) -> Entry:
    parameters = [op.parameter(array.shape, array.dtype) for array in inputs]
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,  # it would pin the calling thread, which all libraries share
    }
    model = ov.Model([graph(*parameters).output(0)], parameters)
    request = _CORE.compile_model(model, "CPU", config).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, ov.Tensor(array))
    return Entry(lambda: request.infer(share_outputs=True), lambda outputs: restore(outputs[0]), variant)


def _iou(generalized: bool, *corners: Any) -> Any:
    """Element-wise operations, which the plugin fuses into one loop."""
    left1, top1, right1, bottom1, left2, top2, right2, bottom2 = corners
    width1, height1, width2, height2 = right1 - left1, bottom1 - top1, right2 - left2, bottom2 - top2
    width = op.minimum(right1, right2) - op.maximum(left1, left2)
    height = op.minimum(bottom1, bottom2) - op.maximum(top1, top2)
    overlap = op.relu(width) * op.relu(height)
    union = width1 * height1 + width2 * height2 - overlap
    if not generalized:
        return overlap / union
    hull = (width1 + width2 - width) * (height1 + height2 - height)
    return overlap / union - (hull - union) / hull


def _nms(limits: Sequence[np.ndarray], boxes: Any, scores: Any) -> Any:
    return op.non_max_suppression(boxes, scores, *map(op.constant, limits), sort_result_descending=False)


def _roi(problem: Roi, channels_last: bool, features: Any, *rois: Any) -> Any:
    if channels_last:
        features = op.transpose(features, np.array([0, 3, 1, 2]))
    size, scale = problem.size, problem.scale
    if problem.op == "roi_pool":
        return op.roi_pooling(features, *rois, [size, size], scale)
    mode = "half_pixel_for_nn" if problem.aligned else "asymmetric"
    return op.roi_align(features, *rois, size, size, max(problem.sampling_ratio, 0), scale, "avg", mode)
