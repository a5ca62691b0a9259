"""Writes a detector, with its decoding and NMS, as one ONNX file."""

import json
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pydet import __version__, defaults
from pydet.detectors.base import as_detector
from pydet.errors import InputError, check_extra
from pydet.files import replacing
from pydet.inference.limits import Conf, check_limits, thresholds_of
from pydet.inference.predictor import Predictor
from pydet.transforms.resizing import InputFormat, ShortSideFormat
from pydet.zoo.export_networks import Candidates, Points, Survivors, SurvivorsOfOne
from pydet.zoo.fingerprints import pictures_of

if TYPE_CHECKING:
    from onnx import ModelProto

_OPSET = 18


def export(
    model: Predictor,
    path: str | PathLike[str],
    *,
    standalone: bool = False,
    conf: Conf = defaults.CONF,
    iou: float = defaults.IOU,
    agnostic: bool = False,
    max_det: int | None = None,
    size: int | tuple[int, int] | None = None,
    nms: bool = True,
) -> None:
    """Writes the model as ONNX, with the options of `predict`. docs/onnx.md describes the file.

    Args:
        standalone: The file takes one picture of any size, and gives boxes in that picture's pixels.
        conf: With `iou`, the default of an optional input of the file.
        nms: False gives every candidate, for runtimes that lack NMS. The limits are then left to the caller.
    """
    facts = as_detector(model, "exported").export_facts()
    has_limits = nms and not model.uses_keypoints
    if standalone:
        _check_standalone(model, nms)
    if max_det is not None and not (has_limits and max_det >= 1):
        raise InputError(f"max_det must be at least 1, and needs NMS in the file; got {max_det}")
    if agnostic and not has_limits:
        raise InputError("agnostic needs NMS in the file")
    if has_limits and model.diou_exponent is not None and torch.__version__ < "2.11":
        raise InputError("torch 2.10 cannot export NMS by distance IoU: upgrade it, or export without NMS")
    check_limits(conf, iou, max_det, batch=1)
    thresholds = thresholds_of(model.classes, defaults.CONF, conf)
    input_format = model.format_at(size)
    if isinstance(input_format, ShortSideFormat) and not _exports_for_any_size(model):
        input_format = replace(input_format, letterbox=True)
    check_extra("export", "onnxscript", "detectors")
    path = Path(path)
    _make_room(path)

    copy = model.frozen_copy()
    if has_limits:
        network = (SurvivorsOfOne if standalone else Survivors)(copy, agnostic, max_det)
        inputs = {"conf": torch.ones(1), "iou": torch.ones(1)}
        graph = _trace(
            network, input_format, inputs | ({"placement": torch.ones(3, 2)} if standalone else {})
        )
        _make_optional(graph, conf=[thresholds[name] for name in model.classes], iou=[iou])
        conf = thresholds if len(set(thresholds.values())) > 1 else thresholds[model.classes[0]]
        facts |= {"conf": conf, "iou": iou, "agnostic": agnostic, "max_det": max_det}
    else:
        graph = _trace(Points(copy) if model.uses_keypoints else Candidates(copy), input_format, {})
    if standalone:
        from pydet.zoo.export_resizing import with_resizing

        graph = with_resizing(graph, input_format)
    facts |= {
        "classes": model.classes,
        "standalone": standalone,
        "size": input_format.size,
        "letterbox": input_format.letterbox,
        "antialias": input_format.antialias,
        "short_side": input_format.size[0] if isinstance(input_format, ShortSideFormat) else None,
        "tile": model.tile,
        "picture_size": model.picture_size,
        "diou_exponent": model.diou_exponent,
        **pictures_of(model),
    }
    for key, value in facts.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    graph.producer_name, graph.producer_version = "pydet", __version__
    with replacing(path) as partial:
        partial.write_bytes(graph.SerializeToString())


def _check_standalone(model: Predictor, nms: bool) -> None:
    if not nms:
        raise InputError("a standalone file gives final detections, so it needs NMS")
    if model.uses_keypoints:
        raise InputError(f"a {model.kind} model cannot be standalone: it needs another detector's boxes")
    if type(model.input_format) not in (InputFormat, ShortSideFormat):
        raise InputError(f"this {model.kind} model cannot be standalone: it resizes pictures in its own way")
    if model.tile:
        raise InputError(
            f"this model cannot be standalone: it searches a picture in tiles of {model.tile} pixels, and "
            "a file cannot join their results. Export it without standalone, or train it with --tile 0"
        )


def _make_optional(model: "ModelProto", **values: list[float]) -> None:
    """In ONNX, an input that is also an initializer may be left out."""
    onnx = import_module("onnx")
    for given in model.graph.input:
        if default := values.get(given.name):
            tensor = onnx.helper.make_tensor(given.name, onnx.TensorProto.FLOAT, [len(default)], default)
            model.graph.initializer.append(tensor)
            if len(default) > 1:  # One number may stand for all.
                given.type.tensor_type.shape.dim[0].dim_param = f"{given.name}_count"


def _exports_for_any_size(model: Predictor) -> bool:
    """With TensorFlow's "same" padding or with attention, the exporter's formulas for sizes grow too long."""
    return not any(re.search("Same|Attention|Attn", type(layer).__name__) for layer in model.modules())


def _make_room(path: Path) -> None:
    """A slip of the keyboard must not put the export in the place of the checkpoint."""
    if path.is_dir():
        raise InputError(f"{path}: the export needs a file's name, and this is a folder")
    if path.exists() and path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: exists, and only a file that ends in .onnx is replaced")
    path.parent.mkdir(parents=True, exist_ok=True)


def _hard_sigmoid(x: Any) -> Any:
    """Not ONNX's own: OpenCV 5 takes any product with that for a hard swish, as in squeeze-and-excitation."""
    op: Any = import_module("onnxscript").opset18
    slope, half, low, high = (op.Constant(value_float=value) for value in (1 / 6, 0.5, 0.0, 1.0))
    return op.Clip(op.Add(op.Mul(x, slope), half), low, high)


def _rounded(number: Any, _digits: None = None) -> Any:
    """Python's `round`, for a size that follows from the input's."""
    op: Any = import_module("onnxscript").opset18
    return op.Cast(op.Round(number), to=import_module("onnx").TensorProto.INT64)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own code, and logs tracebacks that it gets over. A real failure is raised."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logging.disable(before)


def _trace(
    network: Candidates | Survivors, input_format: InputFormat, more_inputs: dict[str, Tensor]
) -> "ModelProto":
    # With one picture in the example, the exporter takes the batch for a constant.
    batch, axes = (1, {}) if isinstance(network, SurvivorsOfOne) else (2, {0: "batch"})
    size = input_format.size
    if isinstance(input_format, ShortSideFormat) and input_format.letterbox:
        size = input_format.longest, input_format.longest
    elif isinstance(input_format, ShortSideFormat):
        # So large and so odd that no step takes a shortcut, which the graph would then always take.
        size, axes = (3 * size[0] + 1, 4 * size[0] + 3), axes | {2: "height", 3: "width"}
    example = torch.zeros(batch, input_format.channels, *size)
    with _quietly():
        program = torch.onnx.export(
            network.to("cpu", torch.float32).eval(),
            (example, *more_inputs.values()),
            input_names=["images", *more_inputs],
            output_names=network.outputs,
            dynamic_shapes=[axes, *({} for _ in more_inputs)],
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten.hardsigmoid.default: _hard_sigmoid, round: _rounded},
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of the exporting machine.
    return model
