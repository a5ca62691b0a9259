"""`pydet convert`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pydet.cli import options
from pydet.errors import printable


def convert(
    data: options.Datasets,
    to: Annotated[str, Option(metavar="FORMAT", help="coco, yolo, voc or csv.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the pictures and labels.")],
    split: options.Split = None,
    images: options.Images = None,
    format: options.Format = None,
) -> int:
    """Copy a dataset, or join several, with the labels in another format."""
    from pydet.data.dataset import concatenate
    from pydet.data.reading import read_dataset
    from pydet.data.writing import check_destination, write_dataset

    check_destination(out, to)  # Reading decodes every picture, which can take minutes.
    dataset = concatenate([read_dataset(path, split, images=images, format=format) for path in data])
    write_dataset(dataset, out, to)
    boxes = sum(len(sample.boxes) for sample in dataset)
    print(printable(f"{' + '.join(map(str, data))} -> {out} (pictures: {len(dataset)}, boxes: {boxes})"))
    return 0
