"""`pydet data`: what a dataset holds, and what is wrong with it. The exit status tells if it can be used."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pydet.cli import options
from pydet.cli.messages import USER_ERROR, complain
from pydet.errors import InputError, printable
from pydet.files import creating

if TYPE_CHECKING:
    from pydet.structures import Sample


def data(
    path: options.Data,
    split: options.Split = None,
    images: options.Images = None,
    format: options.Format = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw each picture with its labels there.")
    ] = None,
    as_json: options.Json = False,
) -> int:
    """Summarise a dataset, and list every problem in it."""
    from pydet.data.reading import Contents
    from pydet.data.splits import unused_in_training

    contents = Contents(path, images, split, keypoints=False, format=format)
    splits = contents.named(split) if split else ()
    checked, problems = contents.survey(splits)
    data = contents.dataset(checked, splits)
    unused = [] if split else [f"{path}: {reason}" for reason in unused_in_training(data)]
    if draw is not None:
        _check_folder(draw, data)
    counts = Counter(label for sample in data for label in sample.labels.tolist())
    summary = {
        "formats": contents.formats,
        "split": "+".join(splits) or None,
        "splits": contents.splits,
        "images": len(data),
        "empty_images": sum(len(sample.boxes) == 0 for sample in data),
        "left_out_images": checked.left_out,
        "boxes": counts.total(),
        "difficult": sum(int(sample.difficult.sum()) for sample in data),
        "crowds": sum(int(sample.crowd.sum()) for sample in data),
        "turned_boxes": checked.drawn_as["turned box"],
        "outlines": sum(checked.drawn_as[shape] for shape in ("outline", "line", "points")),
        "keypoints": len(contents.keypoint_names),
        "classes": {name: counts[label] for label, name in enumerate(contents.classes)},
        "passed_over": contents.passed_over,
        "problems": [problem.message for problem in problems if not problem.fatal] + unused,
        "errors": [problem.message for problem in problems if problem.fatal],
    }
    print(json.dumps(summary) if as_json else "\n".join(map(printable, _lines(summary))))
    for problem in problems:
        if problem.fatal:
            complain(InputError(problem.message))
    if draw is not None:
        _draw_labels(data, contents.classes, draw)
    return USER_ERROR if summary["errors"] else 0


def _check_folder(folder: Path, data: Sequence["Sample"]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: --draw needs a folder, and this is a file")
    if folder.resolve() in {parent.resolve() for parent in {Path(sample.image).parent for sample in data}}:
        raise InputError(f"{folder}: holds the dataset's pictures, so the drawings need another folder")


def _draw_labels(data: Sequence["Sample"], classes: Sequence[str], folder: Path) -> None:
    from rich.console import Console
    from rich.progress import track

    from pydet.media import drawing
    from pydet.media.images import save_image

    console = Console(stderr=True)
    for sample in track(data, "Drawing", console=console, transient=True, disable=not sys.stderr.isatty()):
        with creating(folder / f"{Path(sample.image).stem}-labels.jpg") as file:
            save_image(drawing.draw(sample, classes=classes), file, quality=90)
    print(printable(f"Drew the labels of {len(data)} pictures into {folder}."), file=sys.stderr)


def _lines(summary: dict[str, Any]) -> list[str]:
    shapes = {"rotated boxes": summary["turned_boxes"], "polygons": summary["outlines"]}
    changed = " and ".join(f"{count} {name}" for name, count in shapes.items() if count)
    passed_over = summary["passed_over"]
    facts = {
        "Format": " and ".join(summary["formats"]),
        "Splits": ", ".join(f"{name} {count}" for name, count in summary["splits"].items()) or "none",
        "Pictures": "{images}, of which {empty_images} have no objects".format_map(summary),
        "Left out": summary["left_out_images"] and "{left_out_images} more pictures".format_map(summary),
        "Boxes": "{boxes}, of which {difficult} are difficult and {crowds} are crowds".format_map(summary),
        "Shapes": changed and f"{changed} became the axis-aligned boxes around them",
        "No labels": passed_over and f"in {len(passed_over)} other files, such as {passed_over[0]}",
        "Keypoints": summary["keypoints"],
        "Classes": len(summary["classes"]),
    }
    return [
        *(f"{name:<10}{fact}" for name, fact in facts.items() if fact),
        *(f"{count:>9} {name}" for name, count in summary["classes"].items()),
        f"Problems  {len(summary['problems']) + len(summary['errors']) or 'none'}",
        *(f"  {message}" for message in summary["problems"]),
    ]
