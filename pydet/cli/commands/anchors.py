"""`pydet anchors`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pydet.cli import options


def anchors(
    data: options.Data,
    count: Annotated[int, Option("-k", min=1, max=100, help="How many anchors.")] = 9,
    size: Annotated[int, Option(help="Side of the network's input.")] = 320,
    split: options.Split = None,
    images: options.Images = None,
    seed: options.Seed = 0,
    out: Annotated[Path, Option(metavar="FILE", help="The plot. It replaces no file.")] = Path("anchors.png"),
    as_json: options.Json = False,
) -> int:
    """Cluster a dataset's box sizes into anchors, and plot them."""
    from pydet.cli.anchors import report_anchors
    from pydet.data.reading import read_dataset

    report_anchors(read_dataset(data, split, images=images), count, size, seed, out, as_json)
    return 0
