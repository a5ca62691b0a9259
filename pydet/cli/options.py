"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="A checkpoint, a darknet .cfg, an exported .onnx, or a name such as yolo-fastest.",
    ),
]
Weights = Annotated[Path | None, Option(help="A darknet model's .weights file, if not beside it.")]
Names = Annotated[Path | None, Option(help="Class names, one a line, for a model that lacks them.")]

Data = Annotated[Path, Argument(metavar="DATA", help="A dataset's folder, or its label file.")]
Split = Annotated[str | None, Option(help="The part of the dataset to use, such as train, val or test.")]
Images = Annotated[Path | None, Option(metavar="DIR", help="Where the pictures are, if that can't be seen.")]

Conf = Annotated[float, Option(min=0, max=1, help="Keep scores above this.")]
Iou = Annotated[
    float, Option(min=0, max=1, help="Drop a box that overlaps a better one of its class by more.")
]
MaxDet = Annotated[int | None, Option(min=0, help="Most detections in a picture. By default, all.")]
Size = Annotated[int | None, Option(help="Side of the network's input, if not the model's own.")]
Tile = Annotated[
    int | None,
    Option(metavar="N", help="For large pictures: also search tiles of N pixels a side. 0 is for none."),
]
Batch = Annotated[int, Option(min=1, help="Pictures or tiles that go through the network at once.")]

Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes all that is random.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ... By default a GPU if there is one.")]
Threads = Annotated[int | None, Option(min=1, max=1024, help="CPU threads, if not torch's choice.")]
