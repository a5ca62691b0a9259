"""The examples of each step. They depend on the seed and the step alone, whichever process makes them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pydet.data.dataset import Supply
from pydet.data.sequences import seeded
from pydet.data.training_set import Draw, TrainingSet
from pydet.detectors.base import stacked
from pydet.detectors.stages import Examples
from pydet.engine import processes
from pydet.structures import Targets


@dataclass(frozen=True)
class Batches:
    """The epochs follow one another without a gap, so that every step has `size` pictures.

    Attributes:
        seed: The run's seed and the stage's number.
        turns: Which of a step's pictures are this process's.
    """

    data: TrainingSet
    examples: Examples
    size: int
    seed: tuple[int, int]
    turns: range

    def __getitem__(self, step_and_progress: tuple[int, float]) -> tuple[Tensor, Targets]:
        step, progress = step_and_progress
        samples = []
        for turn in self.turns:
            epoch, place = divmod(step * self.size + turn, len(self.data))
            picture = int(_shuffled(len(self.data), (*self.seed, epoch))[place])
            rng = np.random.default_rng([*self.seed, epoch, place, 1])
            with self._seeded_for_users_code(epoch, place):
                samples += self.examples(self.data, Draw(picture, rng, progress))
        images = stacked([sample.image for sample in samples])
        return images, Targets.of(samples)

    def _seeded_for_users_code(self, epoch: int, place: int) -> AbstractContextManager[None]:
        if self.data.supply is Supply.STORED:
            return nullcontext()
        return seeded(int(np.random.SeedSequence([*self.seed, epoch, place, 2]).generate_state(1)[0]))

    def stream(
        self, first_step: int, progress: Callable[[int], float], workers: int, device: torch.device
    ) -> Iterator[tuple[Tensor, Targets]]:
        loader: DataLoader = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=((step, min(1.0, progress(step))) for step in count(first_step)),
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=device.type == "cuda",
        )
        for images, targets in loader:
            yield images.to(device, non_blocking=True), targets.to(device)


def own_turns(size: int) -> range:
    return range(processes.rank(), size, processes.count())


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(length)


def _unchanged(batch: object) -> object:
    return batch
