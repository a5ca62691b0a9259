"""ONNX Runtime's CPU provider, on graphs of one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import helper

from benchmarks.peers import onnx_nms
from benchmarks.problems import Entry, Nms, Problem, Roi

ort.disable_telemetry_events()  # for Windows, which ignores the environment variable


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Nms:
        for form in onnx_nms.forms(problem):
            call = _node("NonMaxSuppression", [form.boxes, form.scores, *form.limits], threads)
            yield Entry(call, form.restore, form.variant)
    elif type(problem) is Roi and not problem.is_half:
        features, rois, size = problem.features.contiguous().numpy(), problem.rois.numpy(), problem.size
        if problem.op == "roi_pool":
            settings: dict[str, Any] = {"pooled_shape": [size, size], "spatial_scale": problem.scale}
            yield Entry(_node("MaxRoiPool", [features, rois], threads, **settings))
            return
        settings = {
            "output_height": size,
            "output_width": size,
            "spatial_scale": problem.scale,
            "sampling_ratio": max(problem.sampling_ratio, 0),
            "coordinate_transformation_mode": "half_pixel" if problem.aligned else "output_half_pixel",
        }
        inputs = [features, rois[:, 1:].copy(), rois[:, 0].astype(np.int64)]
        yield Entry(_node("RoiAlign", inputs, threads, **settings))


def _node(kind: str, inputs: Sequence[np.ndarray], threads: int, **settings: Any) -> Callable[[], np.ndarray]:
    feed = {f"input{index}": array for index, array in enumerate(inputs)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    node = helper.make_node(kind, list(feed), ["output"], **settings)
    graph = helper.make_graph([node], kind, declared, [helper.make_empty_tensor_value_info("output")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 16)])
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    runner = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: runner.run(["output"], feed)[0]
