"""Large pictures on one thread: pydet's tiles, and SAHI's around the same model.

python -m benchmarks.tiles MODEL DATA --tile N
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

import pydet
from benchmarks import machine, report, timing
from pydet import Detections, defaults
from pydet.detectors import Detector
from pydet.inference.pipeline import Request
from pydet.media.sources import Picture

_CPU = torch.device("cpu")
_SCORING_CONF = 0.05  # SAHI merges in Python, and would take minutes at the usual 0.001.
_SAHI_SETTINGS: dict[str, dict[str, Any]] = {
    "SAHI": {},
    "SAHI, overlap 0.1": {"overlap_height_ratio": 0.1, "overlap_width_ratio": 0.1},
    "SAHI, no whole picture": {"perform_standard_pred": False},
}


class Counted(Detector):
    """A model that counts the tiles and whole pictures which it is given."""

    def __init__(self, model: Detector) -> None:
        super().__init__(model.classes, model.input_format)
        self.inner, self.passes = model, 0

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        for found in self.inner.predict([picture.image for picture in pictures], conf=request.conf):
            self.passes += 1
            yield found


class Sahi(Detector):
    """SAHI's slicing and merging, with a pydet model in the place of its network."""

    def __init__(self, model: Detector, settings: dict[str, Any]) -> None:
        super().__init__(model.classes, model.input_format)
        self.inner, self.settings = model, settings

    def predict(self, images: Any, **options: Any) -> list[Detections]:
        from sahi.predict import get_sliced_prediction

        logging.getLogger("sahi").setLevel(logging.ERROR)  # It says for each picture how it merges.
        model, tile = _for_sahi(self.inner, options["conf"]), options["tile"]
        results = (
            get_sliced_prediction(str(picture.image), model, tile, tile, verbose=0, **self.settings)
            for picture in images
        )
        return [self._detections(result.object_prediction_list) for result in results]

    def _detections(self, objects: Sequence[Any]) -> Detections:
        boxes = torch.tensor([one.bbox.to_xyxy() for one in objects], dtype=torch.float32).view(-1, 4)
        labels = torch.tensor([one.category.id for one in objects], dtype=torch.int64)
        return Detections(boxes, torch.tensor([one.score.value for one in objects]), labels, self.classes)


def _for_sahi(detector: Detector, conf: float) -> Any:
    from sahi.models.base import DetectionModel
    from sahi.prediction import ObjectPrediction

    class Adapter(DetectionModel):
        def load_model(self) -> None:
            self.model = detector

        def perform_inference(self, image: Any) -> None:
            (self._original_predictions,) = detector.predict(image, conf=conf)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            found = self._original_predictions
            shift, shape = (_of_first_image(values) for values in (shift_amount_list, full_shape_list))
            rows = zip(
                found.boxes.tolist(), found.labels.tolist(), found.names, found.scores.tolist(), strict=True
            )
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(box, label, name, score=score, shift_amount=shift, full_shape=shape)
                    for box, label, name, score in rows
                ]
            ]

    return Adapter(device="cpu", confidence_threshold=conf)


def _of_first_image(values: Any) -> Any:
    return values[0] if values and isinstance(values[0], list | tuple) else values


def _around(model: Detector, method: str) -> Detector:
    return model if method == "pydet" else Sahi(model, _SAHI_SETTINGS[method])


def measure(model: Detector, data: Any, tile: int, budget: float) -> list[dict[str, Any]]:
    pictures = [Picture(sample.image) for sample in data]
    models = {"Optimized": model.optimize(), "Plain": model}
    cases = [("pydet", "Optimized"), ("pydet", "Plain")]
    if find_spec("sahi"):
        cases += [*((method, "Optimized") for method in _SAHI_SETTINGS), ("SAHI", "Plain")]

    records, calls = [], []
    for method, form in cases:
        counted = Counted(models[form])
        scores = pydet.evaluate(_around(counted, method), data, conf=_SCORING_CONF, tile=tile)
        passes = counted.passes / len(pictures)
        records.append(
            {"tiles": method, "model": form, "passes": passes, "ap50": scores["ap50"], "ap": scores["ap"]}
        )
        calls.append(partial(_around(models[form], method).predict, pictures, conf=defaults.CONF, tile=tile))
    seconds = timing.medians(calls, _CPU, budget)
    return [
        record | {"seconds": total / len(pictures)} for record, total in zip(records, seconds, strict=True)
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tile", type=int, required=True, metavar="N")
    parser.add_argument("--budget", type=float, default=3, metavar="SECONDS", help="time for each timing")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        model, data = pydet.load(options.model), pydet.read_dataset(options.data)[:]
        records = measure(model, data, options.tile, options.budget)
    except (pydet.InputError, OSError) as error:
        parser.error(str(error))

    rows = [
        {
            "Tiles by": record["tiles"],
            "Model": record["model"],
            "Passes a picture": f"{record['passes']:g}",
            "ms a picture": report.milliseconds(record["seconds"]),
            "AP50": f"{record['ap50']:.3f}",
            "AP50:95": f"{record['ap']:.3f}",
        }
        for record in records
    ]
    described = machine.describe(_CPU, ["onnxruntime", *(["sahi"] if find_spec("sahi") else [])])
    missing = [] if find_spec("sahi") else ["SAHI is not installed: `pip install sahi`."]
    record = {"machine": described, "model": options.model.name, "tile": options.tile, "runs": records}
    report.publish(options.out / "tiles", record, [report.heading(described), report.table(rows), *missing])


if __name__ == "__main__":
    main()
