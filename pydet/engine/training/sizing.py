"""Chooses the input size, crops and tiles for a dataset's objects, and makes sure that they can be seen.

Sides are in pixels of the network's input. `choose_input` is the whole choice, and is a pure function.
"""

import math
import warnings
from bisect import bisect_right
from collections.abc import Collection
from typing import NamedTuple

import torch

from pydet.data.measurements import Measurements
from pydet.detectors import Detector
from pydet.detectors.presets import BackboneSettings
from pydet.engine import processes
from pydet.engine.training.plan import Plan
from pydet.errors import InputError
from pydet.inference.tiles import SMALLEST_TILE
from pydet.structures.classes import listed
from pydet.transforms.resizing import InputFormat

# For the root of the area that the smaller quarter of all objects are below.
_SMALLER_SHARE = 0.25
_LEAST_WITHOUT_TILES, _ENOUGH, _WANTED, _AMPLE = 16.0, 20.0, 36.0, 64.0
# For the median of the shorter sides in each class.
_INVISIBLE, _TINY, _ONE_CELL, _WIDE_ENOUGH = 1.0, 5.0, 8.0, 12.0

_USUAL_SIZE, _SIZE_STEP, _CROP = 320, 32, 256
_LARGEST_SIZE = {False: 640, True: 1280}  # on a CPU, and on a GPU
_LEAST_GAIN_FROM_TILES = 1.25
_FITTING_SHARE, _FITTING_SHARE_OF_A_CLASS = 0.99, 0.9

_PIXELS_A_SECOND = 4e6  # for the small YOLO on one thread. Its small batches gain less from each further one.
_LARGER_BACKBONE, _ITS_COST = "mobilenetv3_large_100.ra_in1k", 2.0


class Input(NamedTuple):
    """What a network is shown. Each of the numbers is a setting of the same name."""

    format: InputFormat
    crop: int = 0
    tile: int = 0


def choose_input(
    data: Measurements, start: Input, open_settings: Collection[str], on_gpu: bool, affordable: float = 0
) -> dict[str, int]:
    """A value for each of the open settings. Small objects get a larger input and then tiles.

    Args:
        affordable: The side at which a picture can be shown if the usual epochs are to fill the budget.
            More epochs would overfit, so spare time is better spent on detail.
    """
    size, tile = max(start.format.size), start.tile
    small = max(float(data.in_input(start.format, tile).prod(dim=1).sqrt().quantile(_SMALLER_SHARE)), 1e-3)
    typical = _typical_side(data, tile)
    spare = 0 if tile else min(affordable, size * _AMPLE / small, typical)
    at_usual_size = small * _USUAL_SIZE / size
    needs_more = (at_usual_size if "size" in open_settings else small) < _ENOUGH
    wanted = max(min(size * _WANTED / small if needs_more else size, typical), spare)

    chosen = size
    if "size" in open_settings:
        narrowest = max(_narrowest(data, start.format, tile), 1e-3)
        longest = float(data.pictures.amax(dim=1).clamp(max=tile or None, min=0).median())
        for_every_class = min(_SIZE_STEP * math.ceil(size * _WIDE_ENOUGH / narrowest / _SIZE_STEP), longest)
        chosen = max(size, min(_LARGEST_SIZE[on_gpu], _in_steps(max(wanted, for_every_class))))
    input_format = start.format if chosen == size else start.format.resized(chosen)

    if "tile" in open_settings:
        # Tiles make prediction several times slower, so only objects that stay small get them.
        has_time = "size" in open_settings and spare >= _LEAST_GAIN_FROM_TILES * chosen
        stays_small = small * chosen / size < (_WANTED if has_time else _LEAST_WITHOUT_TILES)
        if stays_small and wanted >= _LEAST_GAIN_FROM_TILES * chosen:
            tile = max(SMALLEST_TILE, _in_steps(typical * chosen / wanted))
        if _narrowest(data, input_format, tile) < _ONE_CELL:
            tile = _tile_for_every_class(data, input_format, tile)

    are_small = chosen > _USUAL_SIZE and at_usual_size < _ENOUGH
    crop = start.crop or (_CROP if are_small and not on_gpu else 0)
    values = {
        "size": chosen,
        "crop": crop if crop and _fit_in(crop, data, input_format, tile) else 0,
        "tile": tile,
        "picture_size": round(_typical_side(data, 0)) if tile else 0,
    }
    return {name: value for name, value in values.items() if name in open_settings}


def _in_steps(side: float) -> int:
    return _SIZE_STEP * round(side / _SIZE_STEP)


def _typical_side(data: Measurements, tile: int) -> float:
    return float(data.pictures.clamp(min=0, max=tile or None).prod(dim=1).sqrt().median())


def _narrowest(data: Measurements, input_format: InputFormat, tile: int) -> float:
    return min(data.by_class(data.in_input(input_format, tile).amin(dim=1), 0.5).values())


def _tile_for_every_class(data: Measurements, input_format: InputFormat, tile: int) -> int:
    """The largest that shows every class wide enough. No tile is enlarged, since that adds no detail."""
    longest = tile or float(data.pictures.amax(dim=1).median())
    tiles = range(
        max(SMALLEST_TILE, *input_format.size), int(longest / _LEAST_GAIN_FROM_TILES) + 1, _SIZE_STEP
    )
    enough = bisect_right(tiles, -_WIDE_ENOUGH, key=lambda side: -_narrowest(data, input_format, side))
    return tiles[max(0, enough - 1)] if tiles else tile


def _fit_in(crop: int, data: Measurements, input_format: InputFormat, tile: int) -> bool:
    """An object that is longer than the crop is never learnt whole."""
    longest = data.in_input(input_format, tile).amax(dim=1)
    of_classes = data.by_class(longest, _FITTING_SHARE_OF_A_CLASS).values()
    return max(float(longest.quantile(_FITTING_SHARE)), *of_classes) <= crop


def affordable_side(plan: Plan, device: torch.device, pictures: float) -> float:
    """At which a CPU can train on so many pictures in the time. It assumes a speed, so it is repeatable."""
    if plan.minutes is None or plan.epochs is not None or device.type != "cpu":
        return 0
    speed = _PIXELS_A_SECOND * math.sqrt(torch.get_num_threads()) * processes.count()
    return math.sqrt(60 * plan.minutes * speed / pictures)


def advice_on_the_network(model: Detector, on_gpu: bool, affordable: float) -> str | None:
    """A larger network is the user's choice."""
    if getattr(model.settings, "backbone", None) != BackboneSettings.backbone:
        return None
    if on_gpu:
        return 'This is the small model. On a GPU, try --preset large, or preset="large" in Python.'
    if not model.tile and affordable**2 >= _ITS_COST * math.prod(model.input_format.size):
        return f"There is time for a larger model. Try --backbone {_LARGER_BACKBONE}, or backbone= in Python."
    return None


def check_visible(model: Detector, data: Measurements) -> None:
    sides = data.by_class(data.in_input(model.input_format, model.tile).amin(dim=1), 0.5)
    if not (tiny := {model.classes[label]: side for label, side in sides.items() if side < _TINY}):
        return
    problem = (
        f"in the network's input, half of the objects of {listed(list(tiny))} have a side of at most "
        f"{max(tiny.values()):.1f} pixels. "
        "Train with a larger size, or with YOLO or Faster R-CNN on smaller tiles (--tile N, or tile=)"
    )
    if max(sides.values()) < _INVISIBLE:
        raise InputError(f"the model could learn nothing: {problem}")
    warnings.warn(f"the model will learn little: {problem}", stacklevel=4)
