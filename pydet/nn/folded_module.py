"""Inference on the CPU through a copy of a network, in which batch norms are part of their convolutions."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from pydet.nn.folding import FOLDED_ATTRIBUTES, Step, can_fold_for, fold_convolution
from pydet.nn.snapshot import Snapshot

Computation = Callable[[Tensor], list[Tensor]]

_TOLERANCE = 1e-3


class FoldedModule(nn.Module, ABC):
    """A subclass implements `compute`. The copy is made anew whenever anything in the module has changed."""

    def __init__(self) -> None:
        super().__init__()
        self._folded: tuple[Snapshot, Computation] | None = None
        self._is_copy = False

    @abstractmethod
    def compute(self, inputs: Tensor) -> list[Tensor]: ...

    def forward(self, inputs: Tensor) -> list[Tensor]:
        if self._is_copy or self.training or not can_fold_for(inputs) or inputs.numel() == 0:
            return self.compute(inputs)
        if self._folded is None or not self._folded[0].describes(self):
            # Normal tensors, so that the copy also serves outside inference mode.
            with torch.inference_mode(False), torch.no_grad():
                self._folded = Snapshot(self, FOLDED_ATTRIBUTES), _fold(self, inputs[:1])
        return self._folded[1](inputs)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle folds its own layers."""
        return super().__getstate__() | {"_folded": None}


class _Function(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.forward = step


def _fold(network: FoldedModule, example: Tensor) -> Computation:
    if any(part.training or part._forward_hooks or part._forward_pre_hooks for part in network.modules()):
        return network.compute
    twin = deepcopy(network)
    for part in twin.modules():
        if isinstance(part, FoldedModule):
            part._is_copy = True
    expected, norm_after = _trace(twin, example)

    stand_ins: dict[nn.Module, nn.Module] = {}
    for conv, norm in norm_after.items():
        stand_ins[conv] = _Function(fold_convolution(conv, norm))
        if norm is not None:
            stand_ins[norm] = getattr(norm, "act", nn.Identity())  # timm's norms carry their activation.
    for parent in list(twin.modules()):
        parent._modules.update(
            {name: stand_ins[child] for name, child in parent._modules.items() if child in stand_ins}
        )

    # The trace cannot see a convolution whose result has a second reader, but the outputs do.
    try:
        same = all(map(_close, twin.compute(example), expected))
    except (AttributeError, RuntimeError):
        same = False
    return twin.compute if same else network.compute


def _close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).abs().max() <= _TOLERANCE * expected.abs().max())


def _trace(
    network: FoldedModule, example: Tensor
) -> tuple[list[Tensor], dict[nn.Conv2d, nn.BatchNorm2d | None]]:
    """Runs the network, and notes for each plain convolution the batch norm that takes its result."""
    norm_after: dict[nn.Conv2d, nn.BatchNorm2d | None] = {}
    calls: Counter[nn.Module] = Counter()
    latest: list[Any] = [None, None]

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[layer] += 1
        if type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
            norm_after[layer] = None
            latest[:] = layer, output
        elif isinstance(layer, nn.BatchNorm2d) and inputs[0] is latest[1]:
            norm_after[latest[0]] = layer if layer.affine and layer.track_running_stats else None

    layers = [part for part in network.modules() if isinstance(part, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    outputs = network.compute(example)
    for hook in hooks:
        hook.remove()
    return outputs, {
        conv: norm if norm is not None and calls[conv] == calls[norm] == 1 else None
        for conv, norm in norm_after.items()
    }
