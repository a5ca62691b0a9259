"""`pydet train`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pydet.catalogue import DETECTORS
from pydet.cli import options
from pydet.cli.messages import INTERRUPTED
from pydet.errors import printable

if TYPE_CHECKING:
    from pydet.data.dataset import Dataset
    from pydet.data.reading import Contents


def train(
    detector: Annotated[str, Argument(metavar="DETECTOR", help=", ".join(DETECTORS))],
    data: options.Datasets,
    split: options.Split = None,
    val_split: Annotated[
        str | None, Option(help="The validation split, which chooses the best weights.")
    ] = None,
    hold_out: Annotated[
        float | None,
        Option(
            help="The fraction of pictures to validate on if there is no validation split. By default, 0.1."
        ),
    ] = None,
    images: options.Images = None,
    format: options.Format = None,
    preset: Annotated[str | None, Option(help="default, small for CPUs, large for GPUs, or paper.")] = None,
    backbone: Annotated[str | None, Option(help="A timm model, such as resnet18.a1_in1k.")] = None,
    backbone_weights: Annotated[
        Path | None, Option(metavar="FILE", help="Read the backbone's weights from this file.")
    ] = None,
    scratch: Annotated[bool, Option("--scratch", help="Start the backbone from random weights.")] = False,
    start: Annotated[Path | None, Option("--from", metavar="MODEL", help="A model to fine-tune.")] = None,
    keep_classes: Annotated[
        bool, Option("--keep-classes", help="Keep the classes of --from that the data lacks.")
    ] = False,
    weights: options.Weights = None,
    names: options.Names = None,
    size: options.Size = None,
    tile: Annotated[
        int | None, Option(metavar="N", help="Train on tiles of N x N pixels. 0 turns tiles off.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change any setting of the detector.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="Train for this many passes over the data.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this many minutes.")] = None,
    patience: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop after N validations without a better score.")
    ] = None,
    batch: Annotated[int | None, Option(min=1, help="The batch size, for all processes together.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    workers: Annotated[
        int | None, Option(min=0, max=256, help="The number of data loader processes.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="The random seed.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue a run that was interrupted.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the results. By default, a new one in runs.")
    ] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log for TensorBoard.")] = False,
    device: options.Device = None,
    threads: options.Threads = None,
) -> int:
    """Train a detector on labelled pictures."""
    from pydet.cli.hardware import choose_hardware
    from pydet.cli.recipe import Recipe, is_first_process, parse_changes, resumed_recipe, run_folder
    from pydet.cli.score_table import headline
    from pydet.engine import training
    from pydet.engine.training.callbacks import check_tensorboard

    if tensorboard:
        check_tensorboard()  # Now, and not after a long reading of the data.
    settings = parse_changes(changes or [], backbone=backbone, size=size, tile=tile)
    recipe = Recipe(
        detector, preset, settings, backbone_weights, scratch, start, weights, names, keep_classes
    )
    hardware = choose_hardware(device, threads)
    folder = run_folder(out, detector, resume)
    recipe = resumed_recipe(recipe, folder) if resume else recipe
    folder.command = recipe.as_json()
    dataset = _read(data, images, recipe.kind.uses_keypoints, format)
    model = recipe.model(dataset.classes, seed or 0, folder.last if resume else None)
    plan: dict[str, Any] = {
        "split": split,
        "val_split": val_split,
        "epochs": epochs,
        "minutes": minutes,
        "batch": batch,
        "lr": lr,
        "seed": seed,
        "hold_out": hold_out,
        "patience": patience,
        "tensorboard": tensorboard,
    }
    try:
        result = training.train(
            model, dataset, out=folder, workers=workers, device=hardware, resume=resume, **plan
        )
    except KeyboardInterrupt:
        has_begun = folder.record.exists() and not folder.numbered
        hint = f"; to go on, add --resume --out {folder.path}" if has_begun else ""
        print(printable(f"pydet: stopped{hint}"), file=sys.stderr)
        return INTERRUPTED
    if is_first_process():
        scores = result.scores
        scored = f", with {headline(scores)} on {scores.images} validation pictures" if scores else ""
        if scores and scores.report:
            print(printable(f"The report is {scores.report}."))
        print(printable(f"Saved {folder.best}{scored}."))
    return 0


def _read(
    paths: list[Path], images: Path | None, keypoints: bool, format: str | None
) -> "Contents | Dataset":
    """Of a single dataset, only the splits that training asks for are opened."""
    from pydet.data.dataset import concatenate
    from pydet.data.reading import Contents, read_dataset

    if len(paths) > 1:
        return concatenate(
            [read_dataset(path, images=images, keypoints=keypoints, format=format) for path in paths]
        )
    contents = Contents(paths[0], images, None, keypoints, format)
    contents.check()
    return contents
