"""How a detector declares its training. The engine runs, saves and resumes the stages in turn."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from pydet.data.training_set import TrainingSet
from pydet.nn.losses import Mean
from pydet.structures import Sample, Targets
from pydet.transforms.augmentation import Augmentation, Draw

_FEWEST_PICTURES = 8
_MOST_TURNS_IN_A_ROW = 128

Examples = Callable[[TrainingSet, Draw], list[Sample]]
Loss = Callable[[Tensor, Targets], dict[str, Mean]]


@dataclass(frozen=True)
class GradientStage:
    """Gradient steps with AdamW, a warm-up, a cosine decay, and an EMA of the weights.

    Attributes:
        examples: Makes the network's inputs from one picture: Samples whose images are uint8 [C,H,W], all of
            one size. It may run in another process, so it must be picklable and must not hold the model.
        loss: The named terms of the loss for a batch of examples.
        batch: Pictures in a step, over all processes, unless the user says otherwise.
        lr: The peak learning rate, unless the user says otherwise.
        epochs: The stage's length when the user gives no budget.
        share: Its part of a budget, relative to the other stages' shares.
        backbone_lr: Scales the rate of the parameters in a module named `backbone`.
        rates: Scales the rate of other modules, such as new layers, by their dotted names in the model.
        colour: How far brightness, contrast and saturation move, as a fraction. Hue moves a little too.
        validated: Whether the model detects during and after this stage, so that scoring it makes sense.
    """

    name: str
    examples: Examples
    loss: Loss
    batch: int
    lr: float
    epochs: int
    share: float = 1.0
    weight_decay: float = 0.05
    backbone_lr: float = 1.0
    validated: bool = True
    colour: float = 0.25
    rates: Mapping[str, float] = field(default_factory=dict)

    def rate_of(self, parameter: str) -> float:
        """A parameter's learning rate, as a multiple of `lr`."""
        factors = [factor for module, factor in self.rates.items() if parameter.startswith(f"{module}.")]
        return math.prod(factors, start=self.backbone_lr if "backbone" in parameter.split(".") else 1.0)

    def turns_in_an_epoch(self, data: TrainingSet) -> int:
        """A picture of which an example shows only a part has several turns."""
        return round(len(data) * self._views(data))

    def turns_in_a_row(self, data: TrainingSet) -> int:
        """How many tiles are cut from a picture that the cache cannot keep, before the next is decoded."""
        is_tiled = isinstance(self.examples, Augmentation) and self.examples.tile
        return min(round(self._views(data)), _MOST_TURNS_IN_A_ROW) if is_tiled and data.overflows_cache else 1

    def _views(self, data: TrainingSet) -> float:
        if isinstance(self.examples, Augmentation) and (self.examples.crop or self.examples.tile):
            return self.examples.views(data.measurements.pictures)
        return 1


@dataclass(frozen=True)
class Budget:
    """What a `FitStage` may spend, and how it tells of its progress.

    Attributes:
        seconds: Its part of a budget in minutes, or infinity.
        report: Takes the fraction that is done.
    """

    seconds: float
    seed: int
    report: Callable[[float], None]

    def part(self, start: float, end: float) -> "Budget":
        """For the work between two fractions of the whole."""
        return Budget(
            (end - start) * self.seconds, self.seed, lambda done: self.report(start + done * (end - start))
        )

    def pictures(self, count: int) -> Iterator[int]:
        """The numbers below `count` in a seeded order, for as long as the time lasts, and at least a few."""
        deadline = time.monotonic() + self.seconds
        for done, index in enumerate(np.random.default_rng(self.seed).permutation(count).tolist()):
            if done >= _FEWEST_PICTURES and time.monotonic() > deadline:
                return
            yield index
            self.report((done + 1) / count)


@dataclass(frozen=True)
class FitStage:
    """One computation over the data, without gradients and in evaluation mode.

    `run` leaves its results in the model's parameters and buffers, whose shapes must stay, or in the data's
    `notes`. One process runs it, and the others receive both. If it is interrupted, it starts again.
    """

    name: str
    run: Callable[[TrainingSet, Budget], None]
    share: float = 0.0
    validated: bool = False


Stage = GradientStage | FitStage
