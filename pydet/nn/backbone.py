"""A classifier from timm, cut down to its feature maps."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from pydet.errors import InputError
from pydet.nn.folded_module import FoldedModule
from pydet.nn.weight_files import read_weights

Pretrained = bool | str | PathLike[str]
"""True for the published weights, from the Hugging Face hub; a file that holds them; or False for none."""


class Backbone(FoldedModule):
    """Maps images [B,3,H,W] in 0 to 1 to one channels-last feature map for each of `strides`.

    Args:
        name: timm's name for the model, with or without the tag of its weights.
        frozen_stride: The layers up to this stride are not trained. They cost most and need it least.
        frozen_norm: Every batch norm keeps its statistics, which small batches would spoil.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        pretrained: Pretrained = True,
        *,
        frozen_stride: int = 0,
        frozen_norm: bool = False,
    ) -> None:
        super().__init__()
        body: Any = _create(name, _levels(name, strides), pretrained)
        if hasattr(body, "_stage_out_idx"):  # timm's mobile networks would run their unread stages too.
            del body.blocks[max(body._stage_out_idx) :]
        self.body: nn.Module = body
        self.strides = tuple(strides)
        self.channels: tuple[int, ...] = tuple(body.feature_info.channels())
        for statistic in "mean", "std":
            self.register_buffer(statistic, torch.tensor(body.pretrained_cfg[statistic]))

        early = _modules_up_to(self.body, frozen_stride)
        for module in early.values():
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        held = dict(self.body.named_modules()) if frozen_norm else early
        self._frozen_norms = {path for path, module in held.items() if isinstance(module, nn.BatchNorm2d)}
        self.body.to(memory_format=torch.channels_last)
        self.train()

    def compute(self, images: Tensor) -> list[Tensor]:
        # Row by row, since a loop over three channels would leave the vector lanes idle.
        rows = images.permute(0, 2, 3, 1).flatten(2)
        mean, std = (statistic.repeat(images.shape[3]) for statistic in (self.mean, self.std))
        return self.body(torch.addcmul(-mean / std, rows, 1 / std).unflatten(2, (-1, 3)).permute(0, 3, 1, 2))

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for path, module in self.body.named_modules():
            if path in self._frozen_norms:
                module.eval()
        return self


def _levels(name: str, strides: Sequence[int]) -> list[int]:
    # timm would fetch a name with a source, such as hf-hub:, and a checkpoint must not cause a download.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"backbone {name!r} is not a timm model; resnet18.a1_in1k is one")
    try:
        with torch.device("meta"):
            info: Any = timm.create_model(name, features_only=True).feature_info
    except RuntimeError as error:
        raise InputError(f"backbone {name!r}: {error}") from error
    last_at = {level["reduction"]: index for index, level in enumerate(info.info)}
    if not set(strides) <= last_at.keys():
        raise InputError(
            f"backbone {name!r} has maps at strides {list(last_at)}, but {list(strides)} are needed"
        )
    return [last_at[stride] for stride in strides]


def _create(name: str, levels: list[int], pretrained: Pretrained) -> nn.Module:
    overlay = None if isinstance(pretrained, bool) else _overlay(name, Path(pretrained))
    try:
        with _quiet_timm():
            return timm.create_model(
                name, bool(pretrained), pretrained_cfg_overlay=overlay, features_only=True, out_indices=levels
            )
    except Exception as error:  # The hub's client has many exception types.
        if pretrained is not True:
            raise
        raise InputError(
            f"backbone {name!r}: its weights could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Give their file with --backbone-weights or pretrained=FILE, "
            "or do without with --scratch or pretrained=False"
        ) from error


def _overlay(name: str, file: Path) -> dict[str, Any]:
    """Tries the weights on the whole classifier, as timm passes over missing ones in a feature extractor."""
    weights = read_weights(file)
    try:
        with _quiet_timm():
            timm.create_model(name, True, pretrained_cfg_overlay={"state_dict": dict(weights)}, num_classes=0)
    except (RuntimeError, KeyError) as error:
        raise InputError(f"{file}: these are not the weights of {name}") from error
    return {"state_dict": weights}


@contextmanager
def _quiet_timm() -> Iterator[None]:
    """timm warns that the classifier's weights go unused, which is the intent here."""
    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _modules_up_to(body: Any, stride: int) -> dict[str, nn.Module]:
    """The modules, by name, that make the map at `stride`."""
    ends = [level["module"] for level in body.feature_info.info if level["reduction"] <= stride]
    if not ends:
        return {}
    modules = list(body.named_modules())
    # timm may flatten `stages.0` into `stages_0`.
    inside = [
        f"{path}.".replace("_", ".").startswith(f"{ends[-1]}.".replace("_", ".")) for path, _ in modules
    ]
    last = max(index for index, is_inside in enumerate(inside) if is_inside)
    return dict(modules[: last + 1])
