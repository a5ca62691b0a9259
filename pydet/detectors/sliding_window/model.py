"""A classifier as a detector, window by window or in one convolutional pass (Sermanet et al., 2014)."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from pydet import ops
from pydet.data.training_set import TrainingSet
from pydet.detectors.base import Detector
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import choose_settings, require
from pydet.detectors.proposals.sliding_windows import Pyramid, each_window
from pydet.detectors.sliding_window.sampling import NEGATIVE_BELOW_IOU, sample_windows
from pydet.detectors.stages import Budget, FitStage, GradientStage, Stage
from pydet.errors import InputError
from pydet.inference.predictor import Predictor
from pydet.nn.convolutionalize import Convolutional, convolutionalize
from pydet.nn.losses import Mean
from pydet.nn.sampling import UNUSED
from pydet.structures import Sample, Targets
from pydet.transforms.augmentation import Augmentation, Draw
from pydet.transforms.cutouts import warp, with_context
from pydet.transforms.resizing import MAX_INPUT_SIDE, ShortSideFormat

_CONTEXT = 1 / 8
_STRIDE = 4  # two poolings
_WINDOWS_AT_ONCE = 128
_HARD_FROM_SCORE = 0.05
_HARD_IN_A_PICTURE = 32
_HARD_NEGATIVES = "hard negatives"


@dataclass(frozen=True)
class Settings:
    """docs/detectors/sliding-windows.md describes each."""

    size: int = 320
    window: int = 32
    width: int = 16
    dense: int = 96
    scale_step: float = 2 ** (1 / 3)
    ratios: tuple[float, ...] = (1.0,)
    windows: int = 96
    flip: float = 0.5
    batch: int = 2
    lr: float = 3e-3
    epochs: int = 15

    def __post_init__(self) -> None:
        require(
            self, window=(24, 256), width=(1, 512), dense=(1, 8192), scale_step=(1.05, 4), windows=(4, 8192)
        )
        if self.window % _STRIDE:
            raise InputError(f"window must be a multiple of {_STRIDE}, got {self.window}")
        if not 0 < len(self.ratios) <= 16 or not all(1 / 4 <= ratio <= 4 for ratio in self.ratios):
            raise InputError(f"ratios must be 1 to 16 numbers from 1/4 to 4, got {self.ratios}")


PRESETS = {
    "default": Settings(),
    "large": Settings(size=512, window=48, width=48, dense=256, ratios=(0.6, 1.0, 1.6), batch=8, epochs=40),
    "paper": Settings(window=64, width=32, dense=512, scale_step=2**0.5),
}


class SlidingWindow(Detector):
    """Sweeps a small classifier over an image pyramid. It is trained from scratch, whatever `pretrained`.

    Args:
        preset: "default" trains well on a CPU, "large" is for GPUs, and "paper" has a coarser, larger window.
        changes: Any of `Settings`.

    Attributes:
        convolutional: Set it to False to classify window by window, for the same scores in far more time.
        shapes: The smallest and the largest side that is looked for, in input pixels, and height / width.
    """

    kind = "sliding-window"
    settings: Settings
    shapes: Tensor

    def __init__(
        self, classes: Sequence[str], preset: str = "default", *, pretrained: object = True, **changes: Any
    ) -> None:
        settings = choose_settings(PRESETS, preset, pretrained, changes)
        super().__init__(classes, ShortSideFormat((1, 1), antialias=True).resized(settings.size))
        self.settings, self.convolutional = settings, True
        self.classifier = _classifier(settings, 1 + len(classes))
        self.register_buffer("shapes", torch.tensor([settings.size / 10, settings.size, 1.0]))

    @property
    def pyramid(self) -> Pyramid:
        """The scales and aspect ratios at which an image is searched."""
        smallest, largest, ratio = self.shapes.tolist()
        settings = self.settings
        if not (1 <= smallest <= largest <= 2 * MAX_INPUT_SIDE and 1 / 8 <= ratio <= 8):
            raise InputError(f"the model's window sizes are not valid: {self.shapes.tolist()}")
        ratios = tuple(ratio * factor for factor in settings.ratios)
        return Pyramid(smallest, largest, ratios, settings.scale_step, settings.window, _STRIDE, _CONTEXT)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Every window's box [N,4], and its logits [B, N, 1 + C] with the background first."""
        boxes, logits = [], []
        classify = self._all_at_once() if self.convolutional else self._one_by_one
        for level_boxes, level in self.pyramid.levels(images):
            boxes.append(level_boxes)
            logits.append(classify(level))
        return torch.cat(boxes), torch.cat(logits, dim=1)

    def _one_by_one(self, level: Tensor) -> Tensor:
        chunks = each_window(level, self.settings.window, _STRIDE, _WINDOWS_AT_ONCE)
        return torch.cat([self.classifier(windows) for windows in chunks]).unflatten(0, (len(level), -1))

    def _all_at_once(self) -> Callable[[Tensor], Tensor]:
        """Neighbouring windows share most of their pixels, and here they share the work on them."""
        # A copy, since functional_call changes it for a while, and other threads may be predicting too.
        form = deepcopy(self._convolutional_form).train(self.training)
        shapes = {name: value.shape for name, value in form.network.state_dict().items()}
        weights = self.classifier.state_dict(keep_vars=True)
        current = {f"network.{name}": value.reshape(shapes[name]) for name, value in weights.items()}
        return lambda level: functional_call(form, current, (level,)).flatten(2).transpose(1, 2)

    @cached_property
    def _convolutional_form(self) -> Convolutional:
        """Only its layout is used. It is no submodule, so the classifier's weights stay the only ones."""
        with torch.inference_mode(False):
            return convolutionalize(self.classifier, self.settings.window)

    def frozen_copy(self) -> Predictor:
        return _Frozen(self)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return _scored(*self(images))

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """The log loss of a few windows of each image, which are cut out and classified one by one."""
        boxes, classes = sample_windows(targets, self.pyramid, images.shape[2:], self.settings.windows)
        logits = self.classifier(warp(images, with_context(boxes, _CONTEXT).unbind(), self.settings.window))
        loss = F.cross_entropy(logits.float(), classes.flatten(), ignore_index=UNUSED, reduction="sum")
        return {"class": Mean(loss, (classes != UNUSED).sum())}

    def class_layers(self) -> dict[str, ClassRows]:
        return {f"classifier.{len(self.classifier) - 1}": ClassRows("softmax", before=1)}

    def stages(self) -> list[Stage]:
        settings = self.settings
        examples = _Examples(Augmentation(self.input_format, self.classes, zoom=1.1, flip=settings.flip))
        lengths = settings.batch, settings.lr, settings.epochs
        return [
            FitStage("window sizes", self._fit_shapes),
            GradientStage("classifier", examples, self.loss_terms, *lengths, validated=False),
            FitStage("hard negatives", self._mine, share=0.4),
            GradientStage("classifier again", examples, self.loss_terms, *lengths, share=2),
        ]

    def _fit_shapes(self, data: TrainingSet, budget: Budget) -> None:
        """The pyramid spans all but the rarest sizes. Below half a window, there would be too many."""
        width, height = data.measurements.in_input(self.input_format).T
        sides = (
            (width * height).sqrt().quantile(torch.tensor([0.01, 1.0])).clamp(min=self.settings.window / 2)
        )
        self.shapes.copy_(torch.cat([sides, (height / width).median().clamp(1 / 8, 8)[None]]))

    def _mine(self, data: TrainingSet, budget: Budget) -> None:
        """Sweeps the training pictures, and notes the false detections: (picture, box as fractions) [M,5]."""
        notes = [torch.empty(0, 5, dtype=torch.float64)]
        for index in budget.pictures(len(data)):
            sample = data.decoded(index, 2 * self.settings.size)
            (found,) = self.predict(sample.image, conf=_HARD_FROM_SCORE)
            boxes = found.boxes.cpu()
            false = boxes[(ops.box_iou(boxes, sample.boxes) < NEGATIVE_BELOW_IOU).all(dim=1)][
                :_HARD_IN_A_PICTURE
            ]
            notes.append(F.pad((false / torch.tensor(sample.image.size * 2)).double(), (1, 0), value=index))
        data.notes[_HARD_NEGATIVES] = torch.cat(notes)


class _Frozen(Predictor):
    """With its pyramid laid out, and its classifier in the convolutional form."""

    kind = SlidingWindow.kind

    def __init__(self, model: SlidingWindow) -> None:
        super().__init__(model.classes, model.input_format)
        self.pyramid = model.pyramid
        self.classifier = convolutionalize(deepcopy(model.classifier).eval(), model.settings.window)
        self.eval().requires_grad_(False)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, levels = zip(*self.pyramid.levels(images), strict=True)
        logits = torch.cat([self.classifier(level).flatten(2).transpose(1, 2) for level in levels], dim=1)
        return _scored(torch.cat(boxes), logits)


def _scored(boxes: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.expand(logits.shape[0], -1, -1), logits.float().softmax(dim=2)[..., 1:]


@dataclass(frozen=True)
class _Examples:
    """An augmented picture, with its hard negatives as its proposals."""

    augmentation: Augmentation

    def __call__(self, data: TrainingSet, draw: Draw) -> list[Sample]:
        sample = data.decoded(draw.picture, self.augmentation.max_side)
        notes = data.notes.get(_HARD_NEGATIVES, torch.empty(0, 5))
        hard = notes[notes[:, 0] == draw.picture, 1:] * torch.tensor(sample.image.size * 2)
        return [self.augmentation.apply([replace(sample, proposals=hard)], draw.rng)]


def _classifier(settings: Settings, outputs: int) -> nn.Sequential:
    """Nothing is padded: the two forms agree only if a window's border is like any other pixels."""

    def convolution(inputs: int, filters: int, size: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, filters, size, bias=False), nn.BatchNorm2d(filters)]

    width, side = settings.width, (settings.window - 4) // 4 - 3
    return nn.Sequential(
        *convolution(3, width, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        *convolution(width, 2 * width, 3),
        nn.MaxPool2d(2),
        nn.ReLU(),
        *convolution(2 * width, 2 * width, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(2 * width * side**2, settings.dense),
        nn.ReLU(),
        nn.Linear(settings.dense, outputs),
    ).to(memory_format=torch.channels_last)
