"""Scores as text for the terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from pydet.engine.metrics.comparison import Comparison, Difference
from pydet.engine.metrics.figures import FIGURES, OBJECT_SIZES
from pydet.engine.metrics.scores import Scores
from pydet.errors import printable

_OTHER_APS = {
    "ap75": "AP75",
    **{f"ap_{size}": f"AP by size: {size}" for size in OBJECT_SIZES},
    "voc_ap": "VOC",
    "voc_ap11": "VOC07",
}
_RECALLS = {
    "AR by size": {f"ar_{size}": size for size in OBJECT_SIZES},
    "AR by detections": {f"ar{count}": f"up to {count}" for count in (1, 10, 100)},
}


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the fraction that is done."""
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Scoring", total=1)
        yield lambda done: bar.update(task, completed=done)


def headline(scores: Scores) -> str:
    titles = {"ap50": "AP50", "ap": "AP50:95"} if scores.by_class else {}
    precisions = [f"{title} {scores.estimate(name)}" for name, title in titles.items()]
    return ", ".join([*precisions, *(f"{name} {scores[name]:.3f}" for name in scores if name not in FIGURES)])


def print_scores(scores: Scores) -> None:
    def class_cells(class_name: str | None) -> list[str]:
        ap, ap50 = (scores.estimate(name, class_name) for name in ("ap", "ap50"))
        objects = sum(scores.objects.values()) if class_name is None else scores.objects[class_name]
        return [str(ap.images), str(objects), str(ap), str(ap50)]

    _print_pictures(scores, "the model")
    if scores.by_class:
        rows = [[name, *class_cells(name)] for name in scores.by_class]
        _print_table(["Class", "Pictures", "Objects", "AP50:95", "AP50"], rows, class_cells(None))
        others = {title: scores.estimate(name) for name, title in _OTHER_APS.items() if name in scores}
        rows = [[title, str(one.images), str(one)] for title, one in others.items()]
        _print_table(["Metric", "Pictures", "All classes"], rows)
        print("In brackets is the 95% interval. A row counts only pictures with its objects.")
        for title, labels in _RECALLS.items():
            defined = (f"{label} {scores[name]:.3f}" for name, label in labels.items() if name in scores)
            print(f"{title}:", ", ".join(defined))
    for name in scores:
        if name not in FIGURES:
            print(f"{name}: {scores[name]:.3f}")
    if scores.report:
        print(printable(f"Report: {scores.report}"))


def print_comparison(result: Comparison) -> None:
    def cells(own: Difference, class_name: str | None) -> list[str]:
        change = "{:+.3f} ({:+.3f} to {:+.3f})".format(own.difference, *own.interval)
        return [
            str(result.first.estimate("ap", class_name).images),
            change,
            _better(own) or "could be chance",
        ]

    _print_pictures(result.first, "a model")
    print(f"First: {headline(result.first)}\nSecond: {headline(result.second)}")
    rows = [[name, *cells(own, name)] for name, own in result.by_class.items()]
    _print_table(["Class", "Pictures", "AP50:95, second - first", "Better"], rows, cells(result, None))
    print("In brackets is the 95% interval. Up to one class in 20 can look better by chance.")
    if result.could_be_chance:
        print("The difference could be chance: these pictures do not show which model is better.")
    else:
        print(f"The {_better(result)} model is better, by more than chance.")


def _better(own: Difference) -> str | None:
    return None if own.could_be_chance else "second" if own.difference > 0 else "first"


def _print_pictures(scores: Scores, who: str) -> None:
    source = f", of the {scores.split} split" if scores.split else ""
    others = f"; {scores.left_out} more are left out, because {who} was trained on them"
    print(printable(f"Pictures: {scores.images}{source}{others if scores.left_out else ''}"))


def _print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], means: Sequence[str] = ()) -> None:
    """The means are the footer, where no class can be taken for them."""
    table = Table(box=box.SIMPLE, show_footer=bool(means), show_edge=False, pad_edge=False)
    table.add_column(titles[0], "All", overflow="fold")
    for place, title in enumerate(titles[1:]):
        table.add_column(title, means[place] if means else "", justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print("", table, "")
