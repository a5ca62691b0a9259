"""The pictures that a run leaves: its loss, precision against recall, and some of its predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydet.detectors import Detector
from pydet.engine.metrics.scores import Scores
from pydet.files import replacing
from pydet.media.charts import add_legend, chart
from pydet.media.drawing import draw_sheet
from pydet.media.images import save_image
from pydet.structures import Sample

_MOST_CURVES = 10
_SHOWN_PICTURES = 6


def plot_history(history: Sequence[Mapping[str, Any]], path: Path) -> None:
    with chart(path, panels=2) as (losses, scores):
        for axes, names in (losses, _names(history, "loss")), (scores, _names(history, "val ")):
            for name in names:
                rows = [row for row in history if name in row]
                axes.plot([row["seconds"] / 60 for row in rows], [row[name] for row in rows], marker=".")
            add_legend(axes, [name.removeprefix("loss/") for name in names])
        losses.set(xlabel="Minutes", ylabel="Loss", yscale="log" if losses.lines else "linear")
        scores.set(xlabel="Minutes", ylabel="Score on the validation pictures")


def _names(history: Sequence[Mapping[str, Any]], start: str) -> list[str]:
    return list(dict.fromkeys(name for row in history for name in row if name.startswith(start)))


def plot_precision(scores: Scores, path: Path) -> None:
    """Of the classes with the most objects."""
    names = sorted(scores.curves, key=scores.objects.__getitem__, reverse=True)[:_MOST_CURVES]
    with chart(path) as (axes,):
        for name in names:
            axes.plot(*scores.curves[name])
        add_legend(axes, [f"{name} {scores.estimate('ap50', name)}" for name in names])
        axes.set(xlabel="Recall", ylabel="Precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))


def draw_predictions(model: Detector, data: Sequence[Sample], path: Path) -> None:
    samples = [data[index] for index in range(min(_SHOWN_PICTURES, len(data)))]
    sheet = draw_sheet([sample.image for sample in samples], model.predict_samples(samples))
    with replacing(path) as partial:
        save_image(sheet, partial, "JPEG", quality=90)
