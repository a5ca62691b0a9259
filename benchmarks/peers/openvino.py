"""OpenVINO's CPU plugin, on graphs built directly and compiled for fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset9 as op
import torch
from openvino.opset13 import nms_rotated
from torch import Tensor

from benchmarks.peers import onnx_nms
from benchmarks.problems import Entry, Iou, Nms, Problem, Roi, RotatedNms, SoftNms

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
    elif type(problem) is RotatedNms:
        in_radians = torch.cat([problem.boxes[:, :4], problem.boxes[:, 4:].deg2rad()], 1)
        inputs = [in_radians[None].numpy(), problem.scores[None, None].numpy()]
        yield _entry(partial(_rotated_nms, problem), inputs, threads, lambda rows: torch.tensor(rows[:, 2]))
    elif type(problem) is SoftNms:
        inputs = [problem.boxes[None].numpy(), problem.scores[None, None].numpy()]
        yield _entry(partial(_soft_nms, problem), inputs, threads, partial(_soft_scores, problem))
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
    return Entry(
        lambda: request.infer(share_outputs=True),
        lambda outputs: restore(outputs[0]),
        variant,
        reuses_memory=True,
    )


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


def _limits(most: int, *thresholds: float) -> list[Any]:
    return [op.constant(np.array([most])), *(op.constant(np.float32([value])) for value in thresholds)]


def _rotated_nms(problem: RotatedNms, boxes: Any, scores: Any) -> Any:
    return nms_rotated(boxes, scores, *_limits(len(problem.boxes), problem.threshold, 0), clockwise=False)


def _soft_nms(problem: SoftNms, boxes: Any, scores: Any) -> Any:
    """Rows of (image, class, box, image, class, score). Its Gaussian is exp(-IoU**2 / (2 sigma))."""
    limits = _limits(len(problem.boxes), 1, problem.score_threshold, problem.sigma / 2)
    node = op.non_max_suppression(boxes, scores, *limits, sort_result_descending=False)
    return op.concat([op.convert(node.output(0), np.float32), node.output(1)], 1)


def _soft_scores(problem: SoftNms, rows: np.ndarray) -> Tensor:
    return problem.restore((torch.tensor(rows[:, 2]).long(), torch.tensor(rows[:, 5])))


def _roi(problem: Roi, channels_last: bool, features: Any, *rois: Any) -> Any:
    if channels_last:
        features = op.transpose(features, np.array([0, 3, 1, 2]))
    size, scale = problem.size, problem.scale
    if problem.op == "roi_pool":
        return op.roi_pooling(features, *rois, [size, size], scale)
    mode = "half_pixel_for_nn" if problem.aligned else "asymmetric"
    return op.roi_align(features, *rois, size, size, max(problem.sampling_ratio, 0), scale, "avg", mode)
