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
from torch import Tensor, nn
from torch.nn import functional as F

from pydet import __version__, defaults, ops
from pydet.detectors.base import as_detector
from pydet.errors import InputError, check_extra
from pydet.files import replacing
from pydet.inference.limits import check_limits
from pydet.inference.predictor import Predictor
from pydet.inference.suppression import gathered, survivors
from pydet.transforms.resizing import InputFormat, ShortSideFormat
from pydet.zoo.fingerprints import pictures_of

if TYPE_CHECKING:
    from onnx import ModelProto

_OPSET = 18


class _Candidates(nn.Module):
    outputs: tuple[str, ...] = ("boxes", "scores")

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model.candidates(images)


class _Points(_Candidates):
    outputs = ("scores", "points")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        y = self.model(images)
        return y[:, 0].sigmoid(), y[:, 1:].unflatten(1, (-1, 2))


class _Detections(_Candidates):
    """`predict` for pictures of the input's size, with each picture's detections padded to one length.

    That length is the most that any picture has. `max_det` fixes it, and adds an output: whether it cut.
    """

    def __init__(self, model: Predictor, conf: float, iou: float, max_det: int | None) -> None:
        super().__init__(model)
        self.conf, self.iou, self.max_det = conf, iou, max_det
        self.outputs = ("boxes", "scores", "labels", "counts", *(["cut"] if max_det else []))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        boxes, scores = self.model.candidates(images)
        candidates = scores.shape[1] * scores.shape[2]
        slots = _columns_in_use((scores > self.conf).any(dim=2))  # In ONNX, NMS sorts all that it is given.
        boxes, scores = boxes.index_select(1, slots), scores.index_select(1, slots)
        iou = self.iou
        if self.model.diou_exponent is not None:  # Then the usual NMS drops nothing, and only ranks.
            scores, iou = distance_nms(boxes, scores, self.conf, iou, self.model.diou_exponent), 1.0
        rows, labels, _ = survivors(boxes, scores, self.conf, iou, candidates)
        used = _columns_in_use(rows >= 0)
        rows, labels = rows.index_select(1, used), labels.index_select(1, used)
        boxes, scores = gathered(boxes, scores, rows, labels)

        boxes = ops.clip_boxes_to_image(boxes, (images.shape[2], images.shape[3]))
        found = (labels >= 0) & (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])

        # A box that lay wholly outside the picture leaves a gap, which the later ones close.
        priority, order = (found * (candidates - used)).sort(dim=1, descending=True)
        counts, length = found.sum(dim=1), self.max_det and min(self.max_det, candidates)
        if length:
            first = torch.arange(length)
            priority, order = (
                F.pad(values, (0, length)).index_select(1, first) for values in (priority, order)
            )
        found = priority > 0
        return (
            boxes.gather(1, order.unsqueeze(2).expand(-1, -1, 4)).where(found.unsqueeze(2), 0),
            scores.gather(1, order).where(found, 0),
            labels.gather(1, order).where(found, -1),
            found.sum(dim=1),
            *([counts > length] if length else []),
        )


def _columns_in_use(mask: Tensor) -> Tensor:
    """Of [B,N]. The first always stays, for padding to point at."""
    return (mask.any(dim=0) | (torch.arange(mask.shape[1]) == 0)).nonzero().squeeze(1)


def export(
    model: Predictor,
    path: str | PathLike[str],
    *,
    conf: float = defaults.CONF,
    iou: float = defaults.IOU,
    max_det: int | None = None,
    size: int | tuple[int, int] | None = None,
    nms: bool = True,
) -> None:
    """Writes the model as ONNX, with `predict`'s limits built in. docs/onnx.md describes the file.

    Args:
        nms: False gives every candidate, for runtimes that lack NMS. The limits are then left to the caller.
    """
    facts = as_detector(model, "exported").export_facts()
    has_limits = nms and not model.uses_keypoints
    if max_det is not None and not (has_limits and max_det >= 1):
        raise InputError(f"max_det must be at least 1, and needs NMS in the file; got {max_det}")
    check_limits(conf, iou, max_det, batch=1)
    input_format = model.format_at(size)
    if isinstance(input_format, ShortSideFormat) and not _exports_for_any_size(model):
        input_format = replace(input_format, letterbox=True)
    check_extra("export", "onnxscript", "detectors")
    path = Path(path)
    _make_room(path)

    copy = model.frozen_copy()
    if has_limits:
        network: _Candidates = _Detections(copy, conf, iou, max_det)
        facts |= {"conf": conf, "iou": iou, "max_det": max_det}
    else:
        network = _Points(copy) if model.uses_keypoints else _Candidates(copy)
    graph = _trace(network, input_format)
    facts |= {
        "classes": model.classes,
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


def _trace(detector: _Candidates, input_format: InputFormat) -> "ModelProto":
    size, axes = input_format.size, {0: "batch"}
    if isinstance(input_format, ShortSideFormat) and input_format.letterbox:
        size = input_format.longest, input_format.longest
    elif isinstance(input_format, ShortSideFormat):
        # So large and so odd that no step takes a shortcut, which the graph would then always take.
        size, axes = (3 * size[0] + 1, 4 * size[0] + 3), axes | {2: "height", 3: "width"}
    # With one picture in the example, the exporter would take the batch for a constant.
    example = torch.zeros(2, input_format.channels, *size)
    with _quietly():
        program = torch.onnx.export(
            detector.to("cpu", torch.float32).eval(),
            (example,),
            input_names=["images"],
            output_names=detector.outputs,
            dynamic_shapes=[axes],
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten.hardsigmoid.default: _hard_sigmoid, round: _rounded},
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of the exporting machine.
    return model


def distance_nms(boxes: Tensor, scores: Tensor, conf: float, iou: float, exponent: float) -> Tensor:
    """The scores [B,N,C] of boxes [B,N,4], with 0 for each that does not survive `nms(overlap="diou")`.

    Each turn keeps the best remaining box of every class in every picture.
    """
    by_class = scores.transpose(1, 2).contiguous()
    places = torch.arange(boxes.shape[1])

    def turn(waiting: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        best = waiting.argmax(dim=2, keepdim=True)
        chosen = boxes.gather(1, best.expand(-1, -1, 4))
        overlap = ops.box_iou(chosen, boxes)
        penalty = (overlap - ops.distance_box_iou(chosen, boxes)).clamp(min=0) ** exponent
        is_best = places == best
        return waiting.where(~is_best & (overlap - penalty <= iou), 0), kept + waiting.where(is_best, 0)

    start = by_class.where(by_class > conf, 0), torch.zeros_like(by_class)
    return torch.while_loop(lambda waiting, _: (waiting > 0).any(), turn, start)[1].transpose(1, 2)
