"""Writes a one-pass detector, with its decoding and NMS, as one ONNX file."""

import json
import warnings
from copy import deepcopy
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet import __version__, defaults, ops
from pydet.data.resizing import InputFormat
from pydet.detectors.base import Detector
from pydet.detectors.limits import check_limits
from pydet.detectors.yolo.grid_detector import GridDetector
from pydet.errors import InputError, MissingExtraError
from pydet.files import replacing

if TYPE_CHECKING:
    from onnx import ModelProto

_OPSET = 18
_OUTPUTS = ["boxes", "scores", "labels", "counts"]


class _PaddedDetector(nn.Module):
    """`predict` for pictures of the input's size, with each picture's detections padded to one length.

    That length is the most that any picture has. `max_det` fixes it, and adds an output: whether it cut.
    """

    def __init__(self, model: GridDetector, conf: float, iou: float, max_det: int | None) -> None:
        super().__init__()
        self.model, self.conf, self.iou, self.max_det = model, conf, iou, max_det

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        boxes, scores = self.model.candidates(images)
        candidates = scores.shape[1] * scores.shape[2]
        boxes, scores = self._worth_ranking(boxes, scores)
        index, labels, _ = ops.nms_padded(
            boxes, scores, self.iou, score_threshold=self.conf, max_det=candidates
        )
        used = _columns_in_use(index >= 0)
        index, labels = index.index_select(1, used), labels.index_select(1, used)

        boxes = ops.clip_boxes_to_image(_rows(boxes, index), (images.shape[2], images.shape[3]))
        scores = _rows(scores, index).gather(2, labels.clamp(min=0).unsqueeze(2)).squeeze(2)
        found = (index >= 0) & (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])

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
            _rows(boxes, order).where(found.unsqueeze(2), 0),
            scores.gather(1, order).where(found, 0),
            labels.gather(1, order).where(found, -1),
            found.sum(dim=1),
            *([counts > length] if length else []),
        )

    def _worth_ranking(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """In ONNX, NMS sorts all that it is given."""
        slots = _columns_in_use((scores > self.conf).any(dim=2))
        return boxes.index_select(1, slots), scores.index_select(1, slots)


def _columns_in_use(mask: Tensor) -> Tensor:
    """Of [B,N]. The first always stays, for padding to point at."""
    return (mask.any(dim=0) | (torch.arange(mask.shape[1]) == 0)).nonzero().squeeze(1)


def _rows(values: Tensor, index: Tensor) -> Tensor:
    """The rows of [B,N,C] that [B,K] names, and the first one for -1."""
    return values.gather(1, index.clamp(min=0).unsqueeze(2).expand(-1, -1, values.shape[2]))


def export_onnx(
    model: Detector,
    path: str | PathLike[str],
    *,
    conf: float = defaults.CONF,
    iou: float = defaults.IOU,
    max_det: int | None = None,
    size: int | tuple[int, int] | None = None,
) -> None:
    """Writes a YOLO with `predict`'s limits built in. docs/onnx.md describes the inputs and outputs."""
    if not isinstance(model, GridDetector):
        raise InputError(f"only YOLO models can be exported to ONNX, and this is a {model.kind} model")
    if max_det is not None and max_det < 1:
        raise InputError(f"max_det must be at least 1, got {max_det}")
    check_limits(conf, iou, max_det, batch=1)
    input_format = model.format_at(size)
    _check_extra()
    path = Path(path)
    _make_room(path)

    graph = _trace(_PaddedDetector(deepcopy(model), conf, iou, max_det), input_format)
    facts = {
        "classes": model.classes,
        "letterbox": input_format.letterbox,
        "antialias": input_format.antialias,
        "conf": conf,
        "iou": iou,
        "max_det": max_det,
    }
    for key, value in facts.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    graph.producer_name, graph.producer_version = "pydet", __version__
    with replacing(path) as partial:
        partial.write_bytes(graph.SerializeToString())


def _check_extra() -> None:
    for package in "onnx", "onnxscript":
        if find_spec(package) is None:
            raise MissingExtraError(
                f"export needs {package}, which comes with the `onnx` extra: "
                'run pip install ".[onnx]" in pydet\'s source folder',
                name=package,
            )


def _make_room(path: Path) -> None:
    """A slip of the keyboard must not put the export in the place of the checkpoint."""
    if path.is_dir():
        raise InputError(f"{path}: the export needs a file's name, and this is a folder")
    if path.exists() and path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: exists, and only a file that ends in .onnx is replaced")
    path.parent.mkdir(parents=True, exist_ok=True)


def _trace(detector: _PaddedDetector, input_format: InputFormat) -> "ModelProto":
    # With one picture in the example, the exporter would take the batch for a constant.
    example = torch.zeros(2, input_format.channels, *input_format.size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # They concern torch's own code.
        program = torch.onnx.export(
            detector.to("cpu", torch.float32).eval(),
            (example,),
            input_names=["images"],
            output_names=_OUTPUTS if detector.max_det is None else [*_OUTPUTS, "cut"],
            dynamic_shapes=[{0: "batch"}],
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of the exporting machine.
    return model
