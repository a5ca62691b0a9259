"""Scores a detector on labelled pictures."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pydet import defaults
from pydet.data.dataset import Dataset
from pydet.data.sequences import as_dataset, repeatable
from pydet.data.splits import Scoring, Whole, for_scoring
from pydet.engine import processes
from pydet.engine.metrics.matching import match
from pydet.engine.metrics.records import detection_rows, object_rows
from pydet.engine.metrics.report import prepare_report, write_report
from pydet.engine.metrics.scores import Evaluation, Scores, score
from pydet.errors import InputError
from pydet.inference.limits import check_limits
from pydet.inference.predictor import Predictor
from pydet.media.likeness import count_alike
from pydet.structures import Sample
from pydet.structures.classes import match_classes

_PICTURES_IN_A_GROUP = 64
_PIXELS_IN_A_GROUP = 16_000_000


class _Outcome(NamedTuple):
    """All that scoring needs of some pictures."""

    objects: np.ndarray
    detections: np.ndarray
    measured: list[tuple[str, float]]


def evaluate(
    model: Predictor,
    data: Sequence[Any],
    *,
    split: str | None = None,
    conf: float = defaults.VAL_CONF,
    iou: float | None = None,
    max_det: int | None = None,
    size: int | tuple[int, int] | None = None,
    batch: int = 1,
    agnostic: bool = False,
    tile: int | tuple[int, int] | None = None,
    progress: Callable[[float], None] | None = None,
    report: str | PathLike[str] | None = None,
) -> Scores:
    """COCO's and VOC's figures, from 0 to 1, and the detector's own. The limits are those of `predict`.

    Under torch.distributed every process must call it. They share the pictures out, and get the same result.

    Args:
        data: A dataset, whose classes are matched to the model's by name; the objects of a class that the
            model lacks are missed. Or any sequence of samples whose labels index the model's classes. Of a
            whole dataset, the validation split is scored, or else the test split, or else all, but never a
            picture that the model was trained on. Anything else is scored as it is.
        split: The split to score, as it is.
        progress: Takes the fraction that is done.
        report: A folder for a page on the model's errors and thresholds, and the same as JSON.
    """
    check_limits(conf, iou, max_det, batch)
    dataset, left_out = choose_pictures(model, as_dataset(data, model.classes), split)
    if left_out:
        warnings.warn(f"{left_out} pictures that the model was trained on are not scored", stacklevel=2)
    limits = {"iou": iou, "max_det": max_det, "size": size, "agnostic": agnostic, "tile": tile}
    if report is not None:
        prepare_report(model, Path(report))
    evaluation = evaluate_as_given(
        model, dataset, left_out, conf=conf, batch=batch, progress=progress, **limits
    )
    if report is None:
        return evaluation.scores
    page = write_report(evaluation, Path(report)) if processes.rank() == 0 else None
    return replace(evaluation.scores, report=processes.from_first(page))


def choose_pictures(model: Predictor, data: Whole | Dataset, split: str | None) -> Scoring:
    scoring = for_scoring(data, split, model.trained_on or ())
    is_whole = isinstance(data, Whole) or data.is_whole
    warn_of_leaks(model, scoring.data, is_chosen=bool(split or scoring.data.split or not is_whole))
    return scoring


def warn_of_leaks(model: Predictor, data: Dataset, is_chosen: bool) -> None:
    """`is_chosen` is for a split or a list, which is meant to be new to the model."""
    if model.trained_on is None and not is_chosen:
        warnings.warn(
            "the checkpoint does not record what it was trained on, so those pictures may be scored too",
            stacklevel=4,
        )
    warn_of_likeness(model, data)


def warn_of_likeness(model: Predictor, data: Dataset) -> None:
    """Copies of training pictures have a warning of their own."""
    identities = data.identities if model.trained_on_looks else ()
    new = [look for own, _, look in identities if own not in (model.trained_on or ())]
    if count := count_alike(new, model.trained_on_looks):
        warnings.warn(
            f"{count} of the {len(data)} pictures that are scored look like training pictures. If they are "
            "frames of the same video, or copies that were saved again, the scores are too high",
            stacklevel=4,
        )


def evaluate_as_given(
    model: Predictor,
    dataset: Dataset,
    left_out: int = 0,
    *,
    conf: float = defaults.VAL_CONF,
    batch: int = 1,
    progress: Callable[[float], None] | None = None,
    **limits: Any,
) -> Evaluation:
    dataset = model.aligned(dataset)
    if len(dataset) == 0:
        raise InputError("there are no pictures to score")
    labels, names = _common_labels(model.classes, dataset.classes)

    # Each process takes one stretch, so the rows come in the dataset's order, which breaks ties of scores.
    share = np.array_split(np.arange(len(dataset)), processes.count())[processes.rank()].tolist()
    stream = (repeatable(dataset, image) for image in share)
    outcomes, done = [], 0
    for samples in _in_groups(stream, batch):
        images = share[done : done + len(samples)]
        done += len(samples)
        outcomes.append(_outcome(model, images, samples, labels, conf=conf, batch=batch, **limits))
        if progress is not None:
            progress(done / len(share))

    objects, detections, measured = zip(*chain(*processes.from_all(outcomes)), strict=True)
    matching = match(np.concatenate(objects), np.concatenate(detections), names if model.finds_boxes else ())
    scores = score(matching, names, len(dataset), chain(*measured))
    scores = replace(scores, split=dataset.split, left_out=left_out)
    return Evaluation(scores, dataset, matching, names, conf)


def _common_labels(
    model_classes: Sequence[str], data_classes: Sequence[str]
) -> tuple[torch.Tensor, dict[int, str]]:
    """The model's label for each class of the dataset, or one beyond the model's; and the labels' names."""
    matches = match_classes(model_classes, data_classes)
    labels = [len(model_classes) + place if match is None else match for place, match in enumerate(matches)]
    names: dict[int, str] = {}
    for label, name in zip(labels, data_classes, strict=True):
        names.setdefault(label, name)
    return torch.tensor(labels), names


def _in_groups(samples: Iterator[Sample], batch: int) -> Iterator[list[Sample]]:
    """Whole batches, and several if the pictures are small, as each call of a model has a cost of its own."""
    group, pixels = list[Sample](), 0
    while more := list(islice(samples, batch)):
        group += more
        pixels += sum(map(_pixels, more))
        if len(group) >= _PICTURES_IN_A_GROUP or pixels >= _PIXELS_IN_A_GROUP:
            yield group
            group, pixels = [], 0
    if group:
        yield group


def _pixels(sample: Sample) -> int:
    """Roughly. A file counts as none, since the model decodes it only when its turn comes."""
    return math.prod(getattr(sample.image, "shape", None) or getattr(sample.image, "size", ()))


def _outcome(
    model: Predictor, images: Sequence[int], samples: Sequence[Sample], labels: torch.Tensor, **options: Any
) -> _Outcome:
    """`labels` has the common label for each class of the dataset."""
    known = samples
    if labels.tolist() != list(range(len(model.classes))):
        samples = [replace(sample, labels=labels[sample.labels]) for sample in samples]
        known = [sample.select(sample.labels < len(model.classes)) for sample in samples]
    results = [
        found if found.boxes.is_cpu else found.to("cpu") for found in model.predict_samples(known, **options)
    ]
    measured = [
        (name, float(value))
        for sample, found in zip(known, results, strict=True)
        for name, values in model.measure(sample, found).items()
        for value in values
    ]
    return _Outcome(object_rows(images, samples), detection_rows(images, results), measured)
