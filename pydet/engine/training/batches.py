"""The examples of each step. They depend on the seed and the step alone, whichever process makes them."""

import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pydet.data.dataset import Supply
from pydet.data.picture_cache import RECENT_PICTURES
from pydet.data.sequences import seeded
from pydet.data.training_set import TrainingSet
from pydet.detectors.stages import Examples
from pydet.engine import processes
from pydet.inference.pipeline import stacked
from pydet.structures import Targets
from pydet.transforms.augmentation import Draw, draw_jitter, jittered

_SHARED_MEMORY = Path("/dev/shm")
_BATCHES_AHEAD = 2  # for each worker
# A worker that is not forked runs the user's script again. macOS's own libraries can crash in a forked one.
_CAN_FORK = sys.platform != "darwin"


@dataclass(frozen=True)
class Batch:
    """A step's examples on their way to the device.

    Attributes:
        images: [B,C,H,W], usually uint8.
        jitters: Each one's change of colour, which is still to be made.
        may_share: Whether the images may go from a worker through shared memory, and not through its pipe.
    """

    images: Tensor
    jitters: Tensor
    targets: Targets
    may_share: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrays go through the pipe. For the small ones that is quicker than a shared file each."""
        images = self.images.permute(0, 2, 3, 1)
        labels = {name: _nested(Tensor.numpy, value) for name, value in vars(self.targets).items()}
        return _received, (images if self.may_share else images.numpy(), self.jitters.numpy(), labels)

    def pin_memory(self) -> "Batch":
        """The DataLoader calls this in a thread of its own."""
        return Batch(self.images.pin_memory(), self.jitters.pin_memory(), self.targets.map(Tensor.pin_memory))

    def to(self, device: torch.device) -> tuple[Tensor, Targets]:
        images, jitters = (values.to(device, non_blocking=True) for values in (self.images, self.jitters))
        return jittered(images, jitters), self.targets.to(device)


def _received(images: Tensor | np.ndarray, jitters: np.ndarray, labels: dict[str, Any]) -> Batch:
    targets = Targets(**{name: _nested(torch.from_numpy, value) for name, value in labels.items()})
    return Batch(torch.as_tensor(images).permute(0, 3, 1, 2), torch.from_numpy(jitters), targets)


def _nested(change: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else list(map(change, value)) if isinstance(value, list) else change(value)


@dataclass(frozen=True)
class Batches:
    """The epochs follow one another without a gap, so that every step has `size` pictures.

    Attributes:
        colour: The strength of the colour jitter.
        seed: The run's seed and the stage's number.
        turns: Which of a step's pictures are this process's.
        in_a_row: A few pictures take turns until each has had so many, and then the next few.
        shared_bytes: The largest batch for which shared memory has room.
    """

    data: TrainingSet
    examples: Examples
    colour: float
    size: int
    seed: tuple[int, int]
    turns: range
    in_a_row: int = 1
    shared_bytes: int = 0

    def __getitem__(self, step_and_progress: tuple[int, float]) -> Batch:
        step, progress = step_and_progress
        samples, jitters = [], []
        for turn in self.turns:
            epoch, place = divmod(step * self.size + turn, len(self.data))
            picture = self._picture_of(step * self.size + turn)
            rng = np.random.default_rng([*self.seed, epoch, place, 1])
            with self._seeded_for_users_code(epoch, place):
                examples = self.examples(self.data, Draw(picture, rng, progress))
            samples += examples
            jitters += [draw_jitter(self.colour, len(example.image), rng) for example in examples]
        images = stacked([sample.image for sample in samples])
        may_share = images.nbytes <= self.shared_bytes
        return Batch(images, torch.from_numpy(np.array(jitters, np.float32)), Targets.of(samples), may_share)

    def _picture_of(self, turn: int) -> int:
        visit = turn // (RECENT_PICTURES * self.in_a_row) * RECENT_PICTURES + turn % RECENT_PICTURES
        epoch, place = divmod(visit, len(self.data))
        return int(_shuffled(len(self.data), (*self.seed, epoch))[place])

    def _seeded_for_users_code(self, epoch: int, place: int) -> AbstractContextManager[None]:
        if self.data.supply is Supply.STORED:
            return nullcontext()
        return seeded(int(np.random.SeedSequence([*self.seed, epoch, place, 2]).generate_state(1)[0]))

    def stream(
        self, first_step: int, progress: Callable[[int], float], workers: int, device: torch.device
    ) -> Iterator[tuple[Tensor, Targets]]:
        self.data.cache.sharers = max(1, workers)
        loader: DataLoader = DataLoader(
            replace(self, shared_bytes=_room_for_a_batch(workers)),  # type: ignore[arg-type]
            batch_size=None,
            sampler=((step, min(1.0, progress(step))) for step in count(first_step)),
            num_workers=workers,
            collate_fn=_unchanged,
            worker_init_fn=_end_quietly_on_sigterm,
            pin_memory=device.type == "cuda",
            prefetch_factor=_BATCHES_AHEAD if workers else None,
            multiprocessing_context="fork" if workers and _CAN_FORK else None,
        )
        for batch in loader:
            yield batch.to(device)


def _end_quietly_on_sigterm(_worker: int) -> None:
    """As on Ctrl-C. Job schedulers signal the workers too, and their death would be reported as a crash."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def default_workers(device: torch.device) -> int:
    """On a CPU the network needs the cores more."""
    if not _CAN_FORK:
        return 0
    if device.type == "cpu":
        return torch.get_num_threads() // 4
    return min(8, (os.cpu_count() or 1) // _processes_on_this_machine())


def _processes_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _room_for_a_batch(workers: int) -> int:
    """Docker has 64 MB by default, and a worker that overfills them is killed."""
    if not _SHARED_MEMORY.is_dir():
        return 0
    batches = _processes_on_this_machine() * (workers * _BATCHES_AHEAD + 2)
    return shutil.disk_usage(_SHARED_MEMORY).free // batches


def own_turns(size: int) -> range:
    return range(processes.rank(), size, processes.count())


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(length)


def _unchanged(batch: object) -> object:
    return batch
