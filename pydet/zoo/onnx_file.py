"""A detector from an ONNX file that `export` wrote."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pydet.detectors.landmarks.placing import LandmarkPlacer
from pydet.errors import InputError, cause_of
from pydet.inference.limits import NO_LIMIT, is_crowded, warn_of_few_proposals
from pydet.inference.onnx_runtime import Graph
from pydet.inference.optimized import Frozen
from pydet.inference.predictor import Predictor
from pydet.inference.scheduler import Scheduler
from pydet.media.likeness import LOOK_BYTES
from pydet.structures import Detections
from pydet.transforms.resizing import InputFormat, ShortSideFormat
from pydet.zoo.fingerprints import fingerprints_in
from pydet.zoo.migrations import migrated_facts


def load_onnx(path: Path) -> Predictor:
    # From bytes, the runtime opens no other file that the graph may name.
    graph = Graph(path.read_bytes(), torch.get_num_threads())
    try:
        metadata = graph.session.get_modelmeta()
    except MemoryError:
        raise
    except Exception as error:  # The runtime has many exception types.
        raise InputError(f"{path}: not a usable ONNX file ({cause_of(error)})") from error
    if metadata.producer_name != "pydet":
        raise InputError(f"{path}: only ONNX files from `pydet export` can be loaded")
    try:
        facts = {key: json.loads(value) for key, value in metadata.custom_metadata_map.items()}
        kind = _Points if "points" in facts else _Detections if "conf" in facts else _OnnxModel
        return kind(graph, migrated_facts(facts, graph.session.get_outputs()))
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: its metadata is damaged ({cause_of(error)})") from error


class _OnnxModel(Frozen):
    """A file without NMS."""

    kind = "ONNX"

    def __init__(self, graph: Graph, facts: Mapping[str, Any]) -> None:
        _, channels, height, width = graph.session.get_inputs()[0].shape
        side = facts["short_side"]
        kind, size = (ShortSideFormat, (side, side)) if side else (InputFormat, (height, width))
        input_format = kind(size, channels, 1, facts["letterbox"], facts["antialias"])
        super().__init__(facts["classes"], input_format)
        self._graph, self._facts = graph, facts
        self.tile, self.picture_size = facts["tile"], facts["picture_size"]
        self.diou_exponent = facts["diou_exponent"]
        vars(self)["find"] = Scheduler(self.find, torch.get_num_threads())
        self.trained_on = fingerprints_in(facts["trained_on"])
        self.trained_on_looks = fingerprints_in(facts["trained_on_looks"], LOOK_BYTES) or frozenset()

    def format_at(self, size: int | tuple[int, int] | None) -> InputFormat:
        wanted = super().format_at(size)
        takes_any_size = self._facts["short_side"] and not self._facts["letterbox"]
        if wanted != self.input_format and not takes_any_size:
            raise InputError(
                f"the file takes only the size {self.input_format.size}; export again for {size}"
            )
        return wanted

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self._graph(images)
        return boxes, scores

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        detections = self._objects(images, conf, iou, max_det)
        proposals = self._facts.get("proposals")
        if proposals and any(is_crowded(found, proposals) for found in detections):
            warn_of_few_proposals(proposals)
        return detections

    def _objects(self, images: Tensor, conf: float, iou: float, max_det: int) -> list[Detections]:
        return super().detect(images, conf=conf, iou=iou, max_det=max_det)


class _Detections(_OnnxModel):
    """A file with NMS and its limits. Those can only be made stricter."""

    def __init__(self, graph: Graph, facts: Mapping[str, Any]) -> None:
        super().__init__(graph, facts)
        self.default_iou = facts["iou"]

    def _objects(self, images: Tensor, conf: float, iou: float, max_det: int) -> list[Detections]:
        built_in = self._facts["conf"], self._facts["iou"]
        if conf < built_in[0] or iou != built_in[1]:
            warnings.warn(
                f"the file has conf {built_in[0]} and iou {built_in[1]} built in, and those are used; "
                "export it without NMS to choose them later",
                stacklevel=2,
            )
        boxes, scores, labels, counts, *cut = self._graph(images)
        limit = self._facts["max_det"]
        if (cut[0] if cut else counts >= (limit or NO_LIMIT)).any():
            warnings.warn(f"the file keeps only {limit} detections a picture", stacklevel=2)
        return [
            Detections(*row, self.classes)[row[1] > conf][:max_det]
            for row in zip(boxes, scores, labels, strict=True)
        ]


class _Points(LandmarkPlacer, _OnnxModel):
    """The landmarks model's own cutouts, around the file's network."""

    @property
    def points(self) -> tuple[str, ...]:
        return tuple(self._facts["points"])

    def forward(self, images: Tensor) -> Tensor:
        scores, points = self._graph(images)
        return torch.cat([scores.logit().unsqueeze(1), points.flatten(1)], dim=1)
