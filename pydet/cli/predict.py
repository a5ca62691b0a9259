"""`pydet predict`: pictures, folders and videos in; a report, drawings, labels and crops out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pydet.cli import options
from pydet.errors import InputError


def predict(
    model: options.Model,
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE", help="Pictures, folders, videos, or a camera such as camera:0."),
    ],
    conf: options.ConfByClass = None,
    iou: options.OwnIou = None,
    max_det: options.MaxDet = None,
    size: options.Size = None,
    classes: Annotated[str | None, Option(metavar="NAME,NAME", help="Keep only these classes.")] = None,
    agnostic: options.Agnostic = False,
    tile: options.Tile = None,
    batch: options.Batch = 1,
    recursive: Annotated[bool, Option("--recursive", help="Also read the folders inside a folder.")] = False,
    every: Annotated[
        int, Option(min=1, metavar="N", help="Use only every Nth frame of a video or a GIF.")
    ] = 1,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the detections into this folder. No file is replaced.")
    ] = None,
    labels: Annotated[
        Literal["coco", "yolo", "voc", "csv"] | None,
        Option(help="Also write a dataset in this format into --out."),
    ] = None,
    crops: Annotated[bool, Option("--crops", help="Also save each object as a picture in --out.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print only JSON, one line for each picture or frame.")
    ] = False,
    landmarks: Annotated[
        Path | None,
        Option(metavar="MODEL", help="A landmarks checkpoint, to put points on what MODEL finds."),
    ] = None,
    weights: options.Weights = None,
    names: options.Names = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> int:
    """Find the objects in pictures and videos."""
    from pydet.cli.hardware import choose_hardware, optimized_if_it_pays
    from pydet.cli.prediction_loop import Search, gather_files, predict_each
    from pydet.cli.results import check_outputs, open_results
    from pydet.detectors.landmarks.placing import LandmarkPlacer
    from pydet.inference.predictor import StreamOptions
    from pydet.media.video import is_video
    from pydet.zoo.checkpoints import load

    files = gather_files(sources, recursive, out)
    check_outputs(out, labels, crops)
    hardware = choose_hardware(device, threads)
    detector = load(model, weights=weights, names=names).to(hardware)
    placer = None if landmarks is None else load(landmarks).to(hardware)
    if placer is not None and not isinstance(placer, LandmarkPlacer):
        raise InputError(
            f"{landmarks}: --landmarks needs a landmarks model, and this is a {placer.kind} model"
        )
    wanted = None if classes is None else _class_names(classes, detector.classes)
    limits = StreamOptions(
        conf=options.parsed_conf(conf, detector.classes),
        iou=iou,
        max_det=max_det,
        size=size,
        batch=batch,
        tile=tile,
        classes=wanted,
        agnostic=agnostic,
    )
    detector = optimized_if_it_pays(detector, None if any(map(is_video, files)) else len(files), tile)
    search = Search(detector, limits, placer)
    with open_results(out, as_json, labels, crops, detector.classes) as results:
        return predict_each(search, files, every, results)


def _class_names(text: str, known: Sequence[str]) -> list[str]:
    return [text] if text in known else [name.strip() for name in text.split(",")]
