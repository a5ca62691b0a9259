"""Settings that follow the data, the budget and the machine: input size, crops, tiles and the network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch

from pydet._private_torch import count_hooks
from pydet.data.dataset import Dataset
from pydet.data.training_set import object_sizes, picture_sizes
from pydet.detectors.base import Detector
from pydet.errors import InputError
from pydet.inference.tiles import SMALLEST_TILE
from pydet.nn.backbone import Backbone, Pretrained
from pydet.transforms.resizing import InputFormat

# An object's side is the root of its area, in the input's pixels. The smaller quarter of the objects decides.
_SMALLER_SHARE = 0.25
_ENOUGH_SIDE = 20.0
_WANTED_SIDE = 36.0
_AMPLE_SIDE = 64.0  # Beyond it, not even spare time goes into a larger input.
_LEAST_SIDE_WITHOUT_TILES = 16.0
_LARGEST_SIZE = {False: 640, True: 1280}  # on a CPU, and on a GPU
_SIZE_STEP = 32
_LEAST_GAIN_FROM_TILES = 1.25

_CROP = 256
_FITTING_SHARE = 0.99  # of the objects. Longer ones need the whole input, and the coarsest grid.

_LARGER_BACKBONE = "mobilenetv3_large_100.ra_in1k"
_ITS_COST = 2.0  # A step takes this many times as long with it.

_NEED_OTHER_LAYERS = {"preset", "strides", "backbone", "bins"}
_OF_ANY_ARCHITECTURE = {"bins", "size", "crop", "tile", "zoom", "flip", "mosaic", "batch", "lr", "epochs"}


class SelfSizing(Detector):
    """A new model of this kind leaves some settings to its first training. What the user gave is kept."""

    presets: ClassVar[Mapping[str, Any]]
    _open: frozenset[str] = frozenset()

    def leave_open(self, preset: str, pretrained: Pretrained, given: Mapping[str, Any]) -> None:
        """The constructor's last step. Only a model that can train on crops may get a larger input."""
        names = {"tile"}
        if preset == "default" and "backbone" not in given:
            names |= {"size", "crop"} if hasattr(self.settings, "crop") else set()
            if given.keys() <= _OF_ANY_ARCHITECTURE:
                names |= (
                    {"strides", "bins", "preset"} if isinstance(pretrained, bool) else {"strides", "bins"}
                )
                names |= {"backbone"} if pretrained is True and "size" in names - given.keys() else set()
        self.tile, self._open = self.settings.tile, frozenset(names - given.keys())
        self._given, self._pretrained, self._first_weights = dict(given), pretrained, self._weights_digest()
        self._rng_state, self._first_layers = torch.get_rng_state(), self._layers_digest()

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> Detector:
        model = super().from_config(classes, config)
        assert isinstance(model, SelfSizing)
        model._open, model._given = frozenset(), {}
        return model

    def with_settings(self, changes: Mapping[str, Any]) -> Detector:
        model = super().with_settings(changes)
        assert isinstance(model, SelfSizing)
        model._given = self._given | dict(changes)
        return model

    def open_settings(self) -> frozenset[str]:
        """The names that `train` may still choose, without undoing what the user has done to the model."""
        if self._weights_digest() != self._first_weights:
            return self._open & {"tile"}
        return self._open - _NEED_OTHER_LAYERS if self._has_changed_layers() else self._open

    def choose_for(self, data: Dataset, on_gpu: bool, pixels: float = 0) -> dict[str, Any]:
        names = self.open_settings()
        if not names:
            return {"crop": 0} if self._has_outgrown_crop(data) else {}
        chosen: dict[str, Any] = {"preset": "large"} if on_gpu and "preset" in names else {}
        settings = replace(self.presets["large"], **self._given) if chosen else self.settings
        largest = max(_LARGEST_SIZE[on_gpu], settings.size) if "size" in names else settings.size
        input_format = settings.input_format()
        affordable = math.sqrt(pixels / (len(data) * settings.epochs))
        sides = measure_sides(data, input_format, settings.tile)
        needed, _ = size_and_tile(sides, largest, settings.tile)
        size, tile = size_and_tile(sides, largest, settings.tile, affordable)
        tile = tile if "tile" in names else settings.tile
        chosen |= {
            name: value
            for name, value in [("size", size), ("tile", tile)]
            if value != getattr(settings, name)
        }

        has_grown = needed != settings.size
        if has_grown and not on_gpu and _objects_fit(_CROP, data, input_format.resized(size), tile):
            cheaper = {"crop": _CROP, "strides": list(settings.strides[:-1])}
            chosen |= {name: value for name, value in cheaper.items() if name in names}
        has_time_left = not chosen and affordable**2 >= _ITS_COST * size**2
        if has_time_left and "backbone" in names and _can_be_fetched(_LARGER_BACKBONE):
            chosen["backbone"] = _LARGER_BACKBONE
        return chosen

    def adopt(self, chosen: Mapping[str, Any]) -> None:
        names = self._open | ({"crop"} - self._given.keys())
        changes = {name: value for name, value in chosen.items() if name in names}
        if changes.keys() & _NEED_OTHER_LAYERS:
            if self._has_changed_layers():
                raise InputError(
                    "the run chose other layers when it started, and building them would discard this "
                    "model's hooks or changes. Make those in a callback's on_start"
                )
            given = self._given
            arguments = {"pretrained": self._pretrained, **self._given, **changes}
            with torch.random.fork_rng([]):  # The seed at the model's construction decides its first weights.
                torch.set_rng_state(self._rng_state)
                vars(self).update(vars(type(self)(self.classes, **arguments).to(self.device)))
            self._given = given
        elif changes:
            self.settings = replace(self.settings, **changes)
            self.input_format, self.tile = self.settings.input_format(), self.settings.tile
        self._open = frozenset()

    def _has_outgrown_crop(self, data: Dataset) -> bool:
        """Crops that suited an earlier training would cut these objects, so that none is learnt whole."""
        crop = 0 if "crop" in self._given else getattr(self.settings, "crop", 0)
        return bool(crop) and not _objects_fit(crop, data, self.input_format, self.settings.tile)

    def _weights_digest(self) -> list[tuple[bool, list[float]]]:
        real = (weights for weights in self.parameters() if not weights.is_meta)
        return [(weights.requires_grad, weights.detach().flatten()[:1].tolist()) for weights in real]

    def _has_changed_layers(self) -> bool:
        return self._layers_digest() != self._first_layers

    def _layers_digest(self) -> list[tuple[object, ...]]:
        layers = [(name, type(layer).__name__, count_hooks(layer)) for name, layer in self.named_modules()]
        return [*layers, *((weights.dtype, count_hooks(weights)) for weights in self.parameters())]


def _objects_fit(crop: int, data: Dataset, input_format: InputFormat, tile: int) -> bool:
    longest = object_sizes(data, input_format, tile=tile).amax(dim=1)
    return len(longest) == 0 or bool(longest.quantile(_FITTING_SHARE) <= crop)


def _can_be_fetched(backbone: str) -> bool:
    """A machine that is offline may have only the default backbone, and must still train."""
    try:
        Backbone(backbone, (8,), pretrained=True)
    except InputError:
        return False
    return True


class Sides(NamedTuple):
    """Of the input, of the smaller objects in it (infinite if there are none), and of a typical picture."""

    size: int
    small: float
    typical: float


def measure_sides(data: Dataset, input_format: InputFormat, tile: int) -> Sides:
    objects = object_sizes(data, input_format, tile=tile).prod(dim=1).sqrt()
    small = max(float(objects.quantile(_SMALLER_SHARE)), 1e-3) if len(objects) else math.inf
    typical = float(picture_sizes(data).clamp(max=tile or math.inf).prod(dim=1).sqrt().median())
    return Sides(max(input_format.size), small, typical)


def size_and_tile(sides: Sides, largest: int, tile: int, affordable: float = 0) -> tuple[int, int]:
    """Small objects get a larger input and then tiles, but no picture is enlarged.

    Args:
        largest: The largest size that may be chosen.
        tile: One that the user chose, or 0.
        affordable: The side at which a picture can be shown if the usual epochs are to fill the budget.
            More epochs would overfit, so spare time is better spent on detail.
    """
    size, small, typical = sides
    needed = size * _WANTED_SIDE / small if small < _ENOUGH_SIDE else size
    spare = 0 if tile else min(affordable, size * _AMPLE_SIDE / small)
    wanted = min(max(needed, spare), typical)
    if wanted <= size:
        return size, tile
    chosen = max(size, min(largest, _SIZE_STEP * round(wanted / _SIZE_STEP)))

    # Tiles make prediction several times slower, so only objects that stay small get them.
    least_side = _LEAST_SIDE_WITHOUT_TILES
    if min(spare, typical) >= _LEAST_GAIN_FROM_TILES * chosen and size < largest:
        least_side = _WANTED_SIDE
    if tile or small * chosen / size >= least_side or wanted < _LEAST_GAIN_FROM_TILES * chosen:
        return chosen, tile
    return chosen, max(SMALLEST_TILE, _SIZE_STEP * round(typical * chosen / wanted / _SIZE_STEP))
