"""`pydet anchors`: the anchors as a list and as a plot."""

import json
from pathlib import Path

from torch import Tensor

from pydet.charts import chart
from pydet.data.dataset import Dataset
from pydet.data.resizing import InputFormat
from pydet.data.training_set import object_sizes
from pydet.detectors.yolo.anchors import cluster_anchors, mean_best_iou, shape_iou
from pydet.errors import printable
from pydet.files import creating


def report_anchors(data: Dataset, count: int, size: int, seed: int, out: Path, as_json: bool) -> None:
    sizes = object_sizes(data, InputFormat((1, 1)).resized(size), seed)
    anchors = cluster_anchors(sizes, count, seed)
    iou = mean_best_iou(sizes, anchors)
    with creating(out if out.suffix else out / "anchors.png") as plot:
        _plot(sizes, anchors, plot)
    pairs = [[round(side, 1) for side in anchor] for anchor in anchors.tolist()]
    if as_json:
        print(json.dumps({"anchors": pairs, "size": size, "mean_iou": round(iou, 4), "plot": str(plot)}))
        return
    print(f"Width and height in an input of {size} x {size}:")
    for width, height in pairs:
        print(f"{width:8.1f}{height:8.1f}")
    print(
        printable(
            f"The mean IoU of {len(sizes)} boxes with their best anchor is {iou:.3f}. Plotted in {plot}."
        )
    )


def _plot(sizes: Tensor, anchors: Tensor, path: Path) -> None:
    nearest = shape_iou(sizes, anchors).argmax(dim=1)
    with chart(path, panels=2) as (cloud, outlines):
        for index, (width, height) in enumerate(anchors.tolist()):
            cloud.plot(*sizes[nearest == index].T.tolist(), ".", markersize=3, alpha=0.5)
            x, y = width / 2, height / 2
            outlines.plot([-x, x, x, -x, -x], [-y, -y, y, y, -y])
        cloud.plot(*anchors.T.tolist(), "k+", markersize=10)
        cloud.set(title="Boxes, by their best anchor", xlabel="Width", ylabel="Height")
        outlines.set(title="Anchors", aspect="equal")
