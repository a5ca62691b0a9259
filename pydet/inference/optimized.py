"""What `optimize` gives: a frozen copy of a detector, on a faster runtime."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_eval

from pydet.errors import InputError
from pydet.files import cache_folder
from pydet.inference.onnx_runtime import OnRuntime
from pydet.inference.predictor import Predictor, StreamOptions
from pydet.inference.scheduler import Scheduler
from pydet.media.sources import Source
from pydet.nn import ConvBlock
from pydet.structures import Detections, Sample

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pydet.data.dataset import Dataset

_FEW_WEIGHTS = 1_000_000
_FACTS = "uses_keypoints", "finds_boxes", "trained_on", "trained_on_looks", "tile", "picture_size"


class Frozen(Predictor):
    """It stays on the device where it was made."""

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen":
        """`to` and its like come through here."""
        if (device := change(torch.empty(0, device=self.device)).device) != self.device:
            raise InputError(f"an {self.kind} model runs on {self.device}, and cannot be moved to {device}")
        return self


class Optimized(Frozen):
    """The copy is no submodule, so nothing that is done to a model can change its weights."""

    kind = "optimized"
    _model: Predictor

    def __init__(self, model: Predictor, cache: bool) -> None:
        super().__init__(model.classes, model.input_format)
        copy = model.frozen_copy()
        if model.device.type == "cpu":
            _onto_onnx_runtime(copy.float(), cache)
        elif model.networks:
            _fuse_norms(copy)
            copy.half()
        vars(self).update({name: getattr(model, name) for name in _FACTS}, _model=copy, training=False)

    @property
    def device(self) -> torch.device:
        return self._model.device

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        return self._model.detect(self._model.as_input(images), conf=conf, iou=iou, max_det=max_det)

    def stream(self, images: Source, **options: "Unpack[StreamOptions]") -> Iterator[Detections]:
        return self._model.stream(images, **options)

    def predict_samples(
        self, samples: Sequence[Sample], **options: "Unpack[StreamOptions]"
    ) -> list[Detections]:
        return self._model.predict_samples(samples, **options)

    def least_side(self, size: int | tuple[int, int] | None, tile: int | tuple[int, int] | None) -> int:
        return self._model.least_side(size, tile)

    def aligned(self, data: "Dataset") -> "Dataset":
        return self._model.aligned(data)

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        return self._model.measure(sample, found)


def _onto_onnx_runtime(model: Predictor, cache: bool) -> None:
    folder, on_torch = cache_folder() / "graphs" if cache else None, set(model.parameters())
    for name in model.networks:
        path, _, method = name.rpartition(".")
        owner = model.get_submodule(path)
        setattr(owner, method, OnRuntime(owner, getattr(owner, method), folder))
        on_torch -= set(owner.parameters())
    if "candidates" in model.networks:  # The graph is then the first to see the pixels.
        model.input_format = replace(model.input_format, takes_bytes=True)
    if model.networks:
        has_work = model.works_outside_networks or sum(map(Tensor.numel, on_torch)) > _FEW_WEIGHTS
        vars(model)["find"] = Scheduler(model.find, torch.get_num_threads(), torch_has_work=has_work)


def _fuse_norms(model: Predictor) -> None:
    for block in list(model.modules()):
        if type(block) is ConvBlock and type(block.norm) is torch.nn.BatchNorm2d:
            block.conv, block.norm = fuse_conv_bn_eval(block.conv, block.norm), None
