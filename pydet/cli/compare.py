"""`pydet compare`: which of two models is better, as a table or as JSON."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from pydet import defaults
from pydet.cli import options


def compare(
    first: Annotated[Path, Argument(metavar="FIRST", help="A model, as for pydet val.")],
    second: Annotated[Path, Argument(metavar="SECOND", help="The model that may be better.")],
    data: options.Data,
    split: options.Split = None,
    images: options.Images = None,
    format: options.Format = None,
    conf: options.Conf = defaults.VAL_CONF,
    iou: options.OwnIou = None,
    max_det: options.MaxDet = None,
    size: options.Size = None,
    batch: options.Batch = 1,
    agnostic: options.Agnostic = False,
    tile: options.Tile = None,
    as_json: options.Json = False,
    device: options.Device = None,
    threads: options.Threads = None,
) -> int:
    """Score two models on the same new pictures, and tell whether the difference could be chance."""
    from pydet.cli.hardware import choose_hardware, optimized_if_it_pays
    from pydet.cli.score_table import print_comparison, progress_bar
    from pydet.data.reading import Contents
    from pydet.engine.metrics.comparison import compare_as_given, new_to_both
    from pydet.zoo.checkpoints import load

    hardware = choose_hardware(device, threads)
    one, other = (load(model).to(hardware) for model in (first, second))
    dataset, left_out = new_to_both(one, other, Contents(data, images, split, False, format), split)
    one, other = (optimized_if_it_pays(model, len(dataset), tile) for model in (one, other))
    limits: dict[str, Any] = {"conf": conf, "iou": iou, "max_det": max_det, "agnostic": agnostic}
    with progress_bar() as show:
        result = compare_as_given(
            one, other, dataset, left_out, show, size=size, batch=batch, tile=tile, **limits
        )
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        print_comparison(result)
    return 0
