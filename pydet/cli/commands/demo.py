"""`pydet demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pydet.cli import options


def demo(
    minutes: Annotated[float, Option(help="How long to train.")] = 1.5,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder, if not a new one in runs.")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> int:
    """Train and score a small YOLO on generated shapes. Nothing is downloaded."""
    from pydet.cli.demo import run_demo
    from pydet.cli.hardware import choose_hardware, keep_freed_memory

    choose_hardware("cpu", threads)
    keep_freed_memory()
    run_demo(minutes, out, seed)
    return 0
