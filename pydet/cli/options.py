"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydet import defaults

Model = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="A checkpoint, a darknet .cfg, an exported .onnx, or a name such as yolo-fastest.",
    ),
]
Weights = Annotated[
    Path | None, Option(help="The .weights file of a darknet model. By default, the one beside the .cfg.")
]
Names = Annotated[
    Path | None, Option(help="A file with one class name on each line, for a model without names.")
]

Data = Annotated[Path, Argument(metavar="DATA", help="A dataset's folder, or its label file.")]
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
