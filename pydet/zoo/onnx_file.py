"""A detector from an ONNX file that `export` wrote."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pydet import defaults
from pydet.detectors.landmarks.placing import LandmarkPlacer
from pydet.errors import InputError, cause_of
from pydet.inference.limits import NO_LIMIT, is_crowded, warn_of_few_proposals
from pydet.inference.onnx_runtime import Graph
from pydet.inference.optimized import Frozen
from pydet.inference.pipeline import Request, fitted, in_batches, mapped_back
from pydet.inference.predictor import Predictor
from pydet.inference.scheduler import Scheduler
from pydet.media.likeness import LOOK_BYTES
from pydet.media.sources import Picture
from pydet.structures import Detections
from pydet.transforms.resizing import InputFormat, Placement, ShortSideFormat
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
        return _kind_of(graph, facts)(graph, migrated_facts(facts, graph.session.get_outputs()))
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: its metadata is damaged ({cause_of(error)})") from error


def _kind_of(graph: Graph, facts: Mapping[str, Any]) -> "type[_OnnxModel]":
    if "conf" not in facts:
        return _Points if "points" in facts else _OnnxModel
    if not graph.session.get_overridable_initializers():
        return _FixedLimits
    return _Standalone if facts["standalone"] else _Detections


class _OnnxModel(Frozen):
    """A file without NMS."""

    kind = "ONNX"

    def __init__(self, graph: Graph, facts: Mapping[str, Any]) -> None:
        shape = graph.session.get_inputs()[0].shape
        channels, height, width = (3, *facts["size"]) if facts.get("standalone") else shape[1:]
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
        if wanted != self.input_format and (self._facts.get("standalone") or not takes_any_size):
            raise InputError(
                f"the file takes only the size {self.input_format.size}; export again for {size}"
            )
        return wanted

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self._graph(images)
        return boxes, scores

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        return list(map(self._checked, super().detect(images, conf=conf, iou=iou, max_det=max_det)))

    def _checked(self, found: Detections) -> Detections:
        if (proposals := self._facts.get("proposals")) and is_crowded(found, proposals):
            warn_of_few_proposals(proposals)
        return found


class _Detections(_OnnxModel):
    """A file with NMS, whose `conf` and `iou` are inputs."""

    def __init__(self, graph: Graph, facts: Mapping[str, Any]) -> None:
        super().__init__(graph, facts)
        self.default_conf, self.default_iou = facts["conf"], facts["iou"]

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        return [found[:max_det] for found in self._objects(images, [conf], iou)]

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        """The file gets each class's own threshold, since that comes before `agnostic` and `max_det`."""

        def detect(images: Tensor, placements: Sequence[Placement]) -> list[Detections]:
            return mapped_back(self._objects(images, self._conf_of(request), request.iou), placements)

        return in_batches(partial(self.infer, detect), fitted(pictures, request, self.device), request.batch)

    def _conf_of(self, request: Request) -> list[float]:
        return [request.thresholds[name] for name in self.classes]

    def _objects(self, images: Tensor, conf: list[float], iou: float) -> list[Detections]:
        boxes, scores, labels, cut = self._padded(images, conf, iou)
        if cut:
            warnings.warn(f"the file keeps only {self._facts['max_det']} detections a picture", stacklevel=2)
        rows = zip(boxes, scores, labels, strict=True)
        return [self._checked(Detections(*row, self.classes)[row[1] > min(conf)]) for row in rows]

    def _padded(self, images: Tensor, conf: list[float], iou: float) -> tuple[Tensor, Tensor, Tensor, bool]:
        """The boxes, scores and labels of a batch, and whether the file has left any out."""
        boxes, scores, labels, _, *cut = self._graph(images, conf=conf, iou=[iou])
        return boxes, scores, labels, any(map(Tensor.any, cut))


class _Standalone(_Detections):
    """A file that takes one picture as bytes, and fits it to its network by itself."""

    needs_all_pixels = True

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        return self.predict(images.clamp(0, 1), conf=conf, iou=iou, max_det=max_det)

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        for picture in pictures:
            yield from self._objects(picture.image, self._conf_of(request), request.iou)

    def _padded(self, images: Tensor, conf: list[float], iou: float) -> tuple[Tensor, Tensor, Tensor, bool]:
        boxes, scores, labels, *cut = self._graph(images.permute(1, 2, 0), conf=conf, iou=[iou])
        return boxes[None], scores[None], labels[None], any(cut)


class _FixedLimits(_Detections):
    """A file from before `conf` and `iou` were inputs. Its limits can only be made stricter."""

    def __init__(self, graph: Graph, facts: Mapping[str, Any]) -> None:
        super().__init__(graph, facts)
        self.default_conf = defaults.CONF

    def _padded(self, images: Tensor, conf: list[float], iou: float) -> tuple[Tensor, Tensor, Tensor, bool]:
        built_in = self._facts["conf"], self._facts["iou"]
        if min(conf) < built_in[0] or iou != built_in[1]:
            warnings.warn(
                f"the file has conf {built_in[0]} and iou {built_in[1]} built in, and those are used; "
                "export it again to choose them later",
                stacklevel=2,
            )
        boxes, scores, labels, counts, *cut = self._graph(images)
        is_cut = cut[0] if cut else counts >= (self._facts["max_det"] or NO_LIMIT)
        return boxes, scores, labels, bool(is_cut.any())


class _Points(LandmarkPlacer, _OnnxModel):
    """The landmarks model's own cutouts, around the file's network."""

    @property
    def points(self) -> tuple[str, ...]:
        return tuple(self._facts["points"])

    def forward(self, images: Tensor) -> Tensor:
        scores, points = self._graph(images)
        return torch.cat([scores.logit().unsqueeze(1), points.flatten(1)], dim=1)
