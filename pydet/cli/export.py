"""`pydet export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pydet import defaults
from pydet.cli import options
from pydet.errors import printable


def export(
    model: options.Model,
    onnx: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    standalone: Annotated[
        bool, Option("--standalone", help="Take a picture of any size, and give boxes in its pixels.")
    ] = False,
    conf: options.ConfByClass = None,
    iou: options.Iou = defaults.IOU,
    agnostic: options.Agnostic = False,
    max_det: options.MaxDet = None,
    size: options.Size = None,
    nms: Annotated[
        bool,
        Option(
            help="Include NMS. Without it, the file returns every candidate box and more runtimes can run it."
        ),
    ] = True,
    weights: options.Weights = None,
    names: options.Names = None,
) -> int:
    """Write a model, with its decoding and NMS, as ONNX."""
    from pydet.zoo.checkpoints import load
    from pydet.zoo.export import export as export_onnx

    detector = load(model, weights=weights, names=names)
    export_onnx(
        detector,
        onnx,
        standalone=standalone,
        conf=options.parsed_conf(conf, detector.classes),
        iou=iou,
        agnostic=agnostic,
        max_det=max_det,
        size=size,
        nms=nms,
    )
    print(printable(f"{model} -> {onnx}"))
    return 0
