"""Runs a list of layers in which any layer may read any earlier one."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pydet.nn.folding import FOLDED_ATTRIBUTES, Step, can_fold_for, fold
from pydet.nn.snapshot import Snapshot

IMAGE = -1
"""The index under which layers read the network's input."""


class Network(nn.Module):
    """Layer i is called with the results of the layers `sources[i]`. `outputs` are the layers to return."""

    def __init__(
        self, layers: Sequence[nn.Module], sources: Sequence[Sequence[int]], outputs: Sequence[int]
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.sources = sources
        self.outputs = outputs
        # Dropping a result after its last use lets the next layer reuse memory that is still in the cache.
        last_reader = {source: reader for reader, read in enumerate(sources) for source in read}
        self._spent = [
            {source for source in read if last_reader[source] == reader and source not in outputs}
            for reader, read in enumerate(sources)
        ]
        self._folded: tuple[Snapshot, list[Step]] | None = None

    def forward(self, images: Tensor) -> list[Tensor]:
        results = {IMAGE: images.contiguous(memory_format=torch.channels_last)}
        steps = zip(self._steps(images), self.sources, self._spent, strict=True)
        for index, (step, sources, spent) in enumerate(steps):
            results[index] = step(*[results[source] for source in sources])
            for source in spent:
                del results[source]
        return [results[index] for index in self.outputs]

    def _steps(self, images: Tensor) -> Iterable[Step]:
        """The layers, or in CPU inference their folded forms, made anew if anything in them has changed."""
        if self.training or not can_fold_for(images):
            return self.layers
        if self._folded is None or not self._folded[0].describes(self.layers):
            self._folded = Snapshot(self.layers, FOLDED_ATTRIBUTES), [fold(layer) for layer in self.layers]
        return self._folded[1]

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle folds its own layers."""
        return super().__getstate__() | {"_folded": None}
