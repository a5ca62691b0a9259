"""`pydet anchors`: the anchors as a list and as a plot."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pydet.cli import options
from pydet.errors import printable
from pydet.files import creating

if TYPE_CHECKING:
    from torch import Tensor


def anchors(
    data: options.Data,
    count: Annotated[int, Option("-k", min=1, max=100, help="How many anchors.")] = 9,
    size: Annotated[int, Option(help="Side of the network's input.")] = 320,
    split: options.Split = None,
    images: options.Images = None,
    format: options.Format = None,
    seed: options.Seed = 0,
    out: Annotated[Path, Option(metavar="FILE", help="The plot. It replaces no file.")] = Path("anchors.png"),
    as_json: options.Json = False,
) -> int:
    """Cluster a dataset's box sizes into anchors, and plot them."""
    from pydet.data.measurements import measure
    from pydet.data.reading import read_dataset
    from pydet.detectors.yolo.anchors import cluster_anchors, mean_best_iou, shape_iou
    from pydet.transforms.resizing import InputFormat

    dataset = read_dataset(data, split, images=images, format=format)
    sizes = measure(dataset, seed).in_input(InputFormat((1, 1)).resized(size))
    centres = cluster_anchors(sizes, count, seed)
    iou = mean_best_iou(sizes, centres)
    with creating(out if out.suffix else out / "anchors.png") as plot:
        _plot(sizes, centres, shape_iou(sizes, centres).argmax(dim=1), plot)
    pairs = [[round(side, 1) for side in anchor] for anchor in centres.tolist()]
    if as_json:
        print(json.dumps({"anchors": pairs, "size": size, "mean_iou": round(iou, 4), "plot": str(plot)}))
        return 0
    print(f"Width and height in an input of {size} x {size}:")
    for width, height in pairs:
        print(f"{width:8.1f}{height:8.1f}")
    summary = f"The mean IoU of {len(sizes)} boxes with their best anchor is {iou:.3f}."
    print(printable(f"{summary} Plotted in {plot}."))
    return 0


def _plot(sizes: "Tensor", anchors: "Tensor", nearest: "Tensor", path: Path) -> None:
    from pydet.media.charts import chart

    with chart(path, panels=2) as (cloud, outlines):
        for index, (width, height) in enumerate(anchors.tolist()):
            cloud.plot(*sizes[nearest == index].T.tolist(), ".", markersize=3, alpha=0.5)
            x, y = width / 2, height / 2
            outlines.plot([-x, x, x, -x, -x], [-y, -y, y, y, -y])
        cloud.plot(*anchors.T.tolist(), "k+", markersize=10)
        cloud.set(title="Boxes, by their best anchor", xlabel="Width", ylabel="Height")
        outlines.set(title="Anchors", aspect="equal")
