"""The limits of a prediction. By default none cuts objects off, and one that does says so."""

import sys
import warnings
from typing import TypedDict

from pydet.errors import InputError
from pydet.structures import Detections

NO_LIMIT = sys.maxsize

_PROPOSALS_FOR_AN_OBJECT = 4
_LIKELY_FROM_SCORE = 0.25


class Limits(TypedDict):
    conf: float
    iou: float
    max_det: int


def check_limits(conf: float, iou: float | None, max_det: int | None, batch: int) -> None:
    for name, fraction in ("conf", conf), ("iou", iou or 0):
        if not 0 <= fraction <= 1:
            raise InputError(f"{name} must be from 0 to 1, got {fraction}")
    for name, count, least in ("max_det", max_det or 0, 0), ("batch", batch, 1):
        if count < least:
            raise InputError(f"{name} must be at least {least}, got {count}")


def cut_to(max_det: int | None, found: Detections) -> Detections:
    if max_det is None or len(found) <= max_det:
        return found
    warnings.warn(f"max_det is {max_det}, so some of a picture's detections are left out", stacklevel=3)
    return found[:max_det]


def is_crowded(found: Detections, proposals: int) -> bool:
    """Whether there are so many objects that some will have had no proposal, as each takes several."""
    room = proposals / _PROPOSALS_FOR_AN_OBJECT
    # The length comes first, since the sum makes a GPU wait.
    return len(found) > room and int((found.scores > _LIKELY_FROM_SCORE).sum()) > room


def warn_of_few_proposals(proposals: int) -> None:
    warnings.warn(
        f"a picture is too crowded for {proposals} proposals, so objects may be missed; use more proposals",
        stacklevel=2,
    )
