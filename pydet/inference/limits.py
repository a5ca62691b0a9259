"""The limits of a prediction. By default none cuts objects off, and one that does says so."""

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from pydet.errors import InputError
from pydet.structures import Detections
from pydet.structures.classes import find_classes

Conf = float | Mapping[str, float]
"""One threshold for all classes, or thresholds by class name."""

NO_LIMIT = sys.maxsize

_PROPOSALS_FOR_AN_OBJECT = 4
_LIKELY_FROM_SCORE = 0.25


class Limits(TypedDict):
    conf: float
    iou: float
    max_det: int


def check_limits(conf: Conf | None, iou: float | None, max_det: int | None, batch: int) -> None:
    confs = conf.values() if isinstance(conf, Mapping) else [conf or 0]
    for name, fraction in *(("conf", value) for value in confs), ("iou", iou or 0):
        if not 0 <= fraction <= 1:
            raise InputError(f"{name} must be from 0 to 1, got {fraction}")
    for name, count, least in ("max_det", max_det or 0, 0), ("batch", batch, 1):
        if count < least:
            raise InputError(f"{name} must be at least {least}, got {count}")


def labels_of(wanted: str | Iterable[str], classes: Sequence[str]) -> list[int]:
    """Names are matched as a dataset's are. A name that the model has twice gives both labels."""
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    found = (
        find_classes(classes, names) if all(isinstance(name, str) for name in names) else [None] * len(names)
    )
    if None in found:
        raise InputError(f"the model has no class {names[found.index(None)]!r}; it has {', '.join(classes)}")
    spelled = {classes[label] for label in found if label is not None}
    return [label for label, name in enumerate(classes) if name in spelled]


def thresholds_of(classes: Sequence[str], default: Conf, conf: Conf | None) -> dict[str, float]:
    """The threshold of every class, by its name: what `conf` says of it, or else `default`."""
    thresholds: dict[str, float] = {}
    for given in default, conf:
        if isinstance(given, Mapping):
            for name, value in given.items():
                known = name if name in classes else classes[labels_of([name], classes)[0]]
                thresholds[known] = float(value)
        elif given is not None:
            thresholds = dict.fromkeys(classes, float(given))
    return thresholds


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
