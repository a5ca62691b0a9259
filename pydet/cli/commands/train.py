"""`pydet train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydet import defaults
from pydet.cli import options


def train(
    detector: Annotated[str, Argument(metavar="DETECTOR", help=", ".join(defaults.DETECTORS))],
    data: options.Data,
    split: options.Split = None,
    val_split: Annotated[str | None, Option(help="The part that chooses the best weights.")] = None,
    hold_out: Annotated[
        float | None, Option(help="The fraction to validate on if there is no such part. By default, 0.1.")
    ] = None,
    images: options.Images = None,
    preset: Annotated[str | None, Option(help="default, small for CPUs, large for GPUs, or paper.")] = None,
    backbone: Annotated[str | None, Option(help="A timm model, such as resnet18.a1_in1k.")] = None,
    backbone_weights: Annotated[
        Path | None, Option(metavar="FILE", help="The backbone's weights, in place of a download.")
    ] = None,
    scratch: Annotated[bool, Option("--scratch", help="Start the backbone from random weights.")] = False,
    start: Annotated[Path | None, Option("--from", metavar="MODEL", help="A model to fine-tune.")] = None,
    weights: options.Weights = None,
    names: options.Names = None,
    size: options.Size = None,
    tile: Annotated[
        int | None, Option(metavar="N", help="Train on tiles of N pixels a side. 0 is for none.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change any setting of the detector.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="The budget, in passes over the data.")] = None,
    minutes: Annotated[float | None, Option(help="The budget, in time.")] = None,
    patience: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop after N validations without a better score.")
    ] = None,
    batch: Annotated[int | None, Option(min=1, help="Pictures in a step, over all processes.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    workers: Annotated[int | None, Option(min=0, max=256, help="Processes that prepare examples.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Fixes all that is random.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was interrupted.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder, if not a new one in runs.")
    ] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log for TensorBoard.")] = False,
    device: options.Device = None,
    threads: options.Threads = None,
) -> int:
    """Train a detector on labelled pictures."""
    from pydet.cli.hardware import choose_hardware, keep_freed_memory
    from pydet.cli.train import Recipe, parse_changes, resumed_recipe, run_folder, train_and_report
    from pydet.data.reading import Contents
    from pydet.engine.tensorboard_log import check_tensorboard

    if tensorboard:
        check_tensorboard()  # Now, and not after a long reading of the data.
    settings = parse_changes(changes or [], backbone=backbone, size=size, tile=tile)
    recipe = Recipe(detector, preset, settings, backbone_weights, scratch, start, weights, names)
    hardware = choose_hardware(device, threads)
    folder = run_folder(out, detector, resume)
    recipe = resumed_recipe(recipe, folder) if resume else recipe
    folder.command = recipe.as_json()
    dataset = Contents(data, images, None, recipe.kind.uses_keypoints)
    dataset.check()
    model = recipe.model(dataset.classes, seed or 0, folder.last if resume else None)
    keep_freed_memory()
    plan = {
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
    return train_and_report(model, dataset, folder, workers=workers, device=hardware, resume=resume, **plan)
