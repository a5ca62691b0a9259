"""What one worker of the `large` YOLO's loader spends on a picture, beside torchvision's transforms.

python -m benchmarks.loader
"""

from __future__ import annotations

import argparse
import pickle
from collections.abc import Sequence
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks import machine, report, timing
from benchmarks.photographs import write_photographs
from pydet import YOLO
from pydet.data.dataset import Dataset
from pydet.data.picture_cache import PictureCache
from pydet.data.shapes import CLASSES
from pydet.data.training_set import TrainingSet
from pydet.detectors.stages import GradientStage
from pydet.engine.training.batches import Batches

SIZES = {"640 x 480": (640, 480), "4,000 x 3,000": (4000, 3000)}
_FILES = 8
_CPU = torch.device("cpu")


def own_loader(data: Dataset, stage: GradientStage, cached: bool) -> timing.Call:
    """A batch as far as the worker's pipe. The colours are changed later, on the training device."""
    pictures = TrainingSet(data)
    if not cached:
        pictures.cache = PictureCache(len(data), budget=0)
    batches = Batches(pictures, stage.examples, stage.colour, stage.batch, (0, 0), range(stage.batch))
    steps = count()
    return lambda: pickle.dumps(batches[next(steps), 0.0])


def torchvision_loader(data: Dataset, batch: int, side: int, cached: bool) -> timing.Call:
    """One random crop of one picture, and a flip. It makes no mosaic, for which pydet reads four pictures."""
    augment = v2.Compose([v2.RandomResizedCrop(side, scale=(0.4, 1)), v2.RandomHorizontalFlip()])
    shrink = v2.Resize(None, max_size=min(2 * side, max(data[0].size or ())))
    samples = cycle([(shrink(_read(s.image)) if cached else s.image, s.boxes) for s in data])

    def example(source: torch.Tensor | Path, corners: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        image = _read(source) if isinstance(source, Path) else source
        return augment(image, tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:]))

    def next_batch() -> bytes:
        images, boxes = zip(*(example(*sample) for sample in islice(samples, batch)), strict=True)
        return pickle.dumps((torch.stack(images).numpy(), [corners.numpy() for corners in boxes]))

    return next_batch


def _read(path: Path) -> torch.Tensor:
    with Image.open(path) as image:
        return v2.functional.pil_to_tensor(image)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES), help="only these sizes")
    parser.add_argument("--budget", type=float, default=6, metavar="SECONDS", help="time for each timing")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # as in a worker

    model = YOLO(CLASSES, "large", pretrained=False)
    (stage,) = (stage for stage in model.stages() if isinstance(stage, GradientStage))
    records = []
    with TemporaryDirectory() as folder:
        for name in options.only:
            data = write_photographs(Path(folder), _FILES, SIZES[name])
            for cached in True, False:
                loaders = [
                    own_loader(data, stage, cached),
                    torchvision_loader(data, stage.batch, max(model.input_format.size), cached),
                ]
                for loader in loaders:
                    loader()
                own, peer = (time / stage.batch for time in timing.medians(loaders, _CPU, options.budget))
                records.append({"pictures": name, "cached": cached, "pydet": own, "torchvision": peer})

    rows = [
        {
            "JPEG files": record["pictures"],
            "In the cache": "yes" if record["cached"] else "no",
            "pydet, ms": report.milliseconds(record["pydet"]),
            "Pictures a second": report.number(1 / record["pydet"]),
            "torchvision without mosaics, ms": report.milliseconds(record["torchvision"]),
        }
        for record in records
    ]
    described = machine.describe(_CPU)
    shown = [report.heading(described), report.table(rows)]
    report.publish(options.out / "loader", {"machine": described, "seconds": records}, shown)


if __name__ == "__main__":
    main()
