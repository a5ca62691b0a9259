"""The commands' arguments and help. Their work is done in the modules named after them."""

from functools import partial
from pathlib import Path
from typing import Annotated

from pydet import defaults
from pydet.errors import InputError, detectors_extra

with detectors_extra():
    import typer
    from typer import Argument, Option

app = typer.Typer(help="Find objects in pictures.", add_completion=False, pretty_exceptions_enable=False)


def run(arguments: list[str]) -> int:
    try:
        return app(arguments or ["--help"], prog_name="pydet", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise InputError(error.format_message()) from error


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A darknet .cfg file.")],
    sources: Annotated[list[Path], Argument(metavar="SOURCE", help="Pictures, or folders of them.")],
    conf: Annotated[float, Option(min=0, max=1, help="Keep scores above this.")] = defaults.CONF,
    iou: Annotated[
        float, Option(min=0, max=1, help="Drop a box that overlaps a better one of its class by more.")
    ] = defaults.IOU,
    max_det: Annotated[int, Option(min=0, help="Most detections in a picture.")] = defaults.MAX_DET,
    size: Annotated[int | None, Option(help="Side of the network's input, if not the model's own.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the detections into this folder. Replaces no file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print only JSON, a line for each picture.")] = False,
    weights: Annotated[Path | None, Option(help="The .weights file, if not beside MODEL.")] = None,
    names: Annotated[Path | None, Option(help="Class names, one a line, if not beside MODEL.")] = None,
    device: Annotated[str, Option(help="Where to run: cpu, cuda, cuda:1, ...")] = "cpu",
    threads: Annotated[
        int | None, Option(min=1, max=1024, help="CPU threads, if not torch's choice.")
    ] = None,
) -> int:
    """Find the objects in pictures."""
    from pydet.checkpoints import load
    from pydet.cli.hardware import choose_hardware
    from pydet.cli.predict import gather_images, predict_each

    images = gather_images(sources)
    hardware = choose_hardware(device, threads)
    detector = load(model, weights=weights, names=names).to(hardware)
    find = partial(detector.predict, conf=conf, iou=iou, max_det=max_det, size=size)
    return predict_each(find, images, out, as_json)


@app.command()
def info() -> int:
    """Show versions, the instruction set in use, and CUDA or why not."""
    from pydet.cli.info import print_info

    return print_info()
