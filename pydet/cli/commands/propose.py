"""`pydet propose`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydet import defaults
from pydet.cli import options


def propose(
    image: Annotated[Path, Argument(metavar="IMAGE", help="A picture.")],
    mode: Annotated[str, Option(help="single, fast or quality.")] = "fast",
    size: Annotated[
        int, Option(help="Shrink a picture with more pixels than a square of this side.")
    ] = defaults.SEARCH_SIZE,
    top: Annotated[int, Option(min=0, help="How many of the best boxes to draw.")] = 50,
    seed: options.Seed = 0,
    out: Annotated[
        Path, Option(metavar="PATH", help="The drawing's file or folder. It replaces no file.")
    ] = Path(),
    as_json: options.Json = False,
    threads: options.Threads = None,
) -> int:
    """Find regions by selective search, and draw them."""
    from pydet.cli.hardware import choose_hardware
    from pydet.cli.propose import report_proposals

    choose_hardware("cpu", threads)
    report_proposals(image, mode, size, top, seed, out, as_json)
    return 0
