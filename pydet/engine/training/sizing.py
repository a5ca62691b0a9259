"""Before a run, lets the model fit itself to the data, and makes sure that it can see the objects."""

import math
import warnings
from typing import Any

import torch

from pydet.data.dataset import Dataset
from pydet.data.training_set import object_sizes
from pydet.detectors import Detector
from pydet.engine import processes
from pydet.engine.training.display import Display
from pydet.engine.training.plan import Plan
from pydet.engine.training.run_record import Record
from pydet.errors import InputError

_INVISIBLE_SIDE, _TINY_SIDE = 1.0, 5.0  # in the input's pixels
_PIXELS_A_SECOND = 4e6  # for the small YOLO on one thread. Its small batches gain less from each further one.


def settle_settings(
    model: Detector, data: Dataset, plan: Plan, device: torch.device, stored: Record | None, display: Display
) -> dict[str, Any]:
    """Gives what was chosen. A resumed run keeps its first choice, on whatever machine it goes on."""
    if stored:
        chosen = stored.get("chosen", {})
    else:
        chosen = model.choose_for(data, device.type == "cuda", affordable_pixels(plan, device))
    model.adopt(chosen := processes.from_first(chosen))
    if chosen:
        listed = ", ".join(f"{name} {value}" for name, value in chosen.items())
        display.say(f"Chosen for these objects, this budget and this device: {listed}.")
    if model.finds_boxes and not stored:
        _check_visible(model, data)
    return chosen


def affordable_pixels(plan: Plan, device: torch.device) -> float:
    """What a budget in time allows on a CPU. The speed is assumed, so the same command chooses the same."""
    if plan.minutes is None or plan.epochs is not None or device.type != "cpu":
        return 0
    speed = _PIXELS_A_SECOND * math.sqrt(torch.get_num_threads()) * processes.count()
    return 60 * plan.minutes * speed


def _check_visible(model: Detector, data: Dataset) -> None:
    side = float(object_sizes(data, model.input_format, tile=model.tile).prod(dim=1).sqrt().median())
    problem = (
        f"in the network's input, half of the objects have a side of at most {side:.1f} pixels. "
        "Train with a larger size, or with YOLO or Faster R-CNN on smaller tiles (--tile N, or tile=)"
    )
    if side < _INVISIBLE_SIDE:
        raise InputError(f"the model could learn nothing: {problem}")
    if side < _TINY_SIDE:
        warnings.warn(f"the model will learn little: {problem}", stacklevel=4)
