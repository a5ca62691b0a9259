"""`pydet data`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pydet.cli import options


def data(
    data: options.Data,
    split: options.Split = None,
    images: options.Images = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw each picture with its labels there.")
    ] = None,
    as_json: options.Json = False,
) -> int:
    """Summarise a dataset, and list every problem in it."""
    from pydet.cli.data import summarise

    return summarise(data, split, images, as_json, draw)
