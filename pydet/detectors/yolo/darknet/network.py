"""Runs a list of layers in which any layer may read any earlier one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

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

    def forward(self, images: Tensor) -> list[Tensor]:
        results = {IMAGE: images.contiguous(memory_format=torch.channels_last)}
        steps = zip(self.layers, self.sources, self._spent, strict=True)
        for index, (layer, sources, spent) in enumerate(steps):
            results[index] = layer(*[results[source] for source in sources])
            for source in spent:
                del results[source]
        return [results[index] for index in self.outputs]
