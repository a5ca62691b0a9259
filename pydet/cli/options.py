"""The arguments that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydet import defaults
from pydet.errors import InputError

Model = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="A checkpoint, a darknet .cfg, an exported .onnx, or a name such as yolox-s.",
    ),
]
Weights = Annotated[
    Path | None, Option(help="The .weights file of a darknet model. By default, the one beside the .cfg.")
]
Names = Annotated[
    Path | None, Option(help="A file with one class name on each line, for a model without names.")
]

Data = Annotated[Path, Argument(metavar="DATA", help="A dataset's folder, or its label file.")]
Datasets = Annotated[
    list[Path], Argument(metavar="DATA...", help="One or more datasets: their folders, or their label files.")
]
Split = Annotated[str | None, Option(help="The split of the dataset to use, such as train, val or test.")]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="The folder of the pictures, if pydet does not find it.")
]
Format = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Read only this format: voc, coco, yolo, csv, open-images, labelme, cvat, "
        "label-studio or imglab.",
    ),
]

Conf = Annotated[float, Option(min=0, max=1, help="The confidence threshold: keep scores above it.")]
ConfByClass = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]X",
        help=f"The confidence threshold: keep scores above it. By default {defaults.CONF}. "
        "Repeat it as NAME=X to give a class its own.",
    ),
]
Iou = Annotated[
    float,
    Option(
        min=0,
        max=1,
        help="The IoU threshold of NMS: drop a box that overlaps a better one of its class by more.",
    ),
]
OwnIou = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="The IoU threshold of NMS: drop a box that overlaps a better one of its class by more. "
        f"By default the model's own, which is usually {defaults.IOU}.",
    ),
]
Agnostic = Annotated[bool, Option("--agnostic", help="Class-agnostic NMS: compare boxes of all classes.")]
MaxDet = Annotated[
    int | None, Option(min=0, help="The most detections to keep in a picture. By default, all.")
]
Size = Annotated[
    int | None, Option(help="The side of the network's input, in pixels. By default, the model's own.")
]
Tile = Annotated[
    int | None,
    Option(metavar="N", help="For large pictures: also search tiles of N x N pixels. 0 turns tiles off."),
]
Batch = Annotated[int, Option(min=1, help="How many pictures or tiles go through the network at once.")]

Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The random seed.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ... By default a GPU if there is one.")]
Threads = Annotated[
    int | None, Option(min=1, max=1024, help="The number of CPU threads. By default, torch chooses.")
]


def parsed_conf(texts: Sequence[str] | None, classes: Sequence[str]) -> dict[str, float]:
    """The values of `ConfByClass`, by class name. A bare number is for all classes that are not named."""
    others, named = {}, {}
    for text in texts or ():
        name, is_named, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = -1
        if not 0 <= value <= 1:
            raise InputError(f"--conf {text}: expected a number from 0 to 1, or NAME=NUMBER")
        if is_named:
            named[name] = value
        else:
            others = dict.fromkeys(classes, value)
    return others | named
