"""A classifier from timm, cut down to its feature maps, or a user's own module."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from pydet.errors import InputError, cause_of
from pydet.nn.weight_files import read_weights

Pretrained = bool | str | PathLike[str]
"""True for the published weights, from the Hugging Face hub; a file that holds them; or False for none."""

_TRIAL_SIDE = 128
_ABOUT_SIZES = re.compile(r"size of tensor|Sizes of tensors|is invalid for input|shapes cannot|is too small")
# Transformers take other sizes only if asked, each family in its own way. The weights stay the same.
_WAYS_TO_ANY_SIZE: tuple[dict[str, Any], ...] = ({"strict_img_size": False}, {"dynamic_img_size": True})


class Backbone(nn.Module):
    """Maps images [B,3,H,W] in 0 to 1 to one channels-last feature map for each of `strides`.

    Args:
        source: timm's name for the model, with or without the tag of its weights. Or a module that gives
            feature maps. That keeps its weights unless `pretrained` is a file, and has no `frozen_stride`.
        size: The side of the inputs to come. A model that cannot take it is refused.
        frozen_stride: The layers up to this stride are not trained. They cost most and need it least.
        frozen_norm: Every batch norm keeps its statistics, which small batches would spoil.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        source: str | nn.Module,
        strides: Sequence[int],
        pretrained: Pretrained = True,
        *,
        size: int | None = None,
        frozen_stride: int = 0,
        frozen_norm: bool = False,
    ) -> None:
        super().__init__()
        body: Any
        config: dict[str, Any]
        if isinstance(source, nn.Module):
            file = None if isinstance(pretrained, bool) else Path(pretrained)
            body = OwnBody(source, strides, size or _TRIAL_SIDE, file)
            config = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD, "input_size": [size]}
            name, channels, early = body.name, body.channels, {}
        else:
            body = _create(source, _options(source, strides), pretrained)
            if hasattr(body, "_stage_out_idx"):  # timm's mobile networks would run their unread stages too.
                del body.blocks[max(body._stage_out_idx) :]
            config = body.pretrained_cfg
            name, channels, early = source, body.feature_info.channels(), _modules_up_to(body, frozen_stride)
        self.name = name
        self.body: nn.Module = body
        self._channels_come_last = getattr(body, "output_fmt", None) == "NHWC"
        self._own_size, self._is_fixed = config["input_size"][-1], config.get("fixed_input_size")
        self.strides = tuple(strides)
        self.channels: tuple[int, ...] = tuple(channels)
        for statistic in "mean", "std":
            self.register_buffer(statistic, torch.tensor(config[statistic]))

        for module in early.values():
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        held = dict(self.body.named_modules()) if frozen_norm else early
        self._frozen_norms = {path for path, module in held.items() if isinstance(module, nn.BatchNorm2d)}
        self.body.to(memory_format=torch.channels_last)
        if size is not None and isinstance(source, str) and not self.mean.is_meta:
            self._try_out(size)
        self.train()

    def _try_out(self, size: int) -> None:
        """A small input is enough for a model that takes any size."""
        sides = [size] if self._is_fixed else sorted({min(size, _TRIAL_SIDE), size})
        self.eval()
        for side in sides:
            try:
                with torch.no_grad():
                    maps = self(self.mean.new_zeros(1, 3, side, side))
            except MemoryError:
                raise
            except Exception as error:  # Each model fails in its own way.
                if side == size:
                    raise (
                        error if isinstance(error, InputError) else self._refusal(size, size, error)
                    ) from None
            else:
                if [features.shape[1:-2] for features in maps] != [(count,) for count in self.channels]:
                    raise InputError(
                        f"backbone {self.name!r} does not give the feature maps that it declares"
                    )
                return

    def _refusal(self, height: int, width: int, error: Exception) -> InputError:
        cure = f"; it was made for the size {self._own_size}"
        return InputError(
            f"backbone {self.name!r} fails on {width} x {height} pixels ({cause_of(error)}){cure}"
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        # Row by row, since a loop over three channels would leave the vector lanes idle.
        rows = images.permute(0, 2, 3, 1).flatten(2)
        mean, std = (statistic.repeat(images.shape[3]) for statistic in (self.mean, self.std))
        normalised = torch.addcmul(-mean / std, rows, 1 / std).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
        try:
            maps = self.body(normalised)
        except (AssertionError, RuntimeError) as error:
            if isinstance(error, AssertionError) or _ABOUT_SIZES.search(str(error)):
                raise self._refusal(images.shape[2], images.shape[3], error) from error
            raise
        return [features.permute(0, 3, 1, 2) for features in maps] if self._channels_come_last else maps

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for path, module in self.body.named_modules():
            if path in self._frozen_norms:
                module.eval()
        return self


def _options(name: str, strides: Sequence[int]) -> dict[str, Any]:
    """timm's arguments for the model with maps at these strides."""
    # timm would fetch a name with a source, such as hf-hub:, and a checkpoint must not cause a download.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"backbone {name!r} is not a timm model; resnet18.a1_in1k is one")
    options: dict[str, Any] = {"features_only": True}
    try:
        with torch.device("meta"):
            outline: Any = timm.create_model(name, **options)
    except Exception as error:  # Each model fails in its own way.
        raise InputError(f"backbone {name!r}: {cause_of(error)}") from error
    for way in _WAYS_TO_ANY_SIZE if outline.pretrained_cfg.get("fixed_input_size") else ():
        with suppress(TypeError), torch.device("meta"):
            timm.create_model(name, **options, **way)
            options |= way
            break
    info = outline.feature_info
    last_at = {level["reduction"]: index for index, level in enumerate(info.info)}
    if not set(strides) <= last_at.keys():
        raise InputError(
            f"backbone {name!r} has maps at strides {list(last_at)}, but {list(strides)} are needed"
        )
    return options | {"out_indices": [last_at[stride] for stride in strides]}


def _create(name: str, options: dict[str, Any], pretrained: Pretrained) -> nn.Module:
    overlay = None if isinstance(pretrained, bool) else _overlay(name, Path(pretrained))
    try:
        with _quiet_timm():
            return timm.create_model(name, bool(pretrained), pretrained_cfg_overlay=overlay, **options)
    except MemoryError:
        raise
    except Exception as error:  # The hub's client has many exception types.
        if pretrained is not True:
            raise InputError(f"backbone {name!r}: {cause_of(error)}") from error
        raise InputError(
            f"backbone {name!r}: its weights could not be fetched from the Hugging Face hub "
            f"({cause_of(error)}). Give their file with --backbone-weights or pretrained=FILE, "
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
    ends = [level.get("module") for level in body.feature_info.info if level["reduction"] <= stride]
    if not ends:
        return {}
    modules = list(body.named_modules())
    # timm may flatten `stages.0` into `stages_0`.
    inside = [
        f"{path}.".replace("_", ".").startswith(f"{ends[-1]}.".replace("_", ".")) for path, _ in modules
    ]
    last = max((index for index, is_inside in enumerate(inside) if is_inside), default=-1)
    return dict(modules[: last + 1])


_STRIDES = tuple(2**level for level in range(9))


class OwnBody(nn.Module):
    """Picks the maps at `strides` from those that `module` gives: a tensor, or a list or dict of tensors.

    One trial on an input of `size` tells their strides and channels. Of two at a stride, the later counts.
    """

    def __init__(self, module: nn.Module, strides: Sequence[int], size: int, weights: Path | None) -> None:
        super().__init__()
        self.module, self.name = module.to("cpu", torch.float32), type(module).__name__
        if weights is not None:
            try:
                module.load_state_dict(read_weights(weights))
            except RuntimeError as error:
                raise InputError(f"{weights}: these are not the weights of {self.name}") from error
        shapes = self._shapes(size)
        last_at = {
            stride: place
            for place, shape in enumerate(shapes)
            for stride in _STRIDES
            if len(shape) == 4 and set(shape[2:]) <= {size // stride, -(-size // stride)}
        }
        if not set(strides) <= last_at.keys():
            raise InputError(
                f"backbone {self.name!r} must give maps [B,C,H,W] at the strides {list(strides)}, "
                f"but for {size} x {size} pixels it gives {shapes}"
            )
        self._places = [last_at[stride] for stride in strides]
        self.channels = tuple(shapes[place][1] for place in self._places)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = _listed(self.module(images))
        return [maps[place] for place in self._places]

    def _shapes(self, size: int) -> list[list[int]]:
        self.module.eval()
        try:
            with torch.no_grad(), torch.device("cpu"):  # A checkpoint is first built on the meta device.
                images = torch.zeros(1, 3, size, size).contiguous(memory_format=torch.channels_last)
                return [list(features.shape) for features in _listed(self.module(images))]
        except MemoryError:
            raise
        except Exception as error:  # A user's code may fail in any way.
            raise InputError(
                f"backbone {self.name!r} gives no maps for images [1,3,{size},{size}]: {cause_of(error)}"
            ) from error


def _listed(maps: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> list[Tensor]:
    return [maps] if isinstance(maps, Tensor) else list(maps.values() if isinstance(maps, Mapping) else maps)
