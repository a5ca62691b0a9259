"""What run.json says of a run, so that it is resumed only as it was started."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from pydet.data.dataset import Dataset, Supply
from pydet.data.splits import Division
from pydet.detectors import Detector
from pydet.engine.training.plan import Plan
from pydet.errors import InputError
from pydet.zoo.checkpoints import header_of

Record = dict[str, Any]

_START_ANEW = "For others, start a new run --from its best.safetensors"


def record_of(plan: Plan, model: Detector, division: Division, augmented: bool) -> Record:
    used = division.train, division.val if division.val.has_objects else division.val[:0]
    record = {
        "plan": asdict(plan),
        "model": {name: value for name, value in header_of(model).items() if name != "trained_on"},
        "augmented": augmented,
        "data": list(map(_digest_of_labels, used)),
        "pictures": [zlib.crc32(b"".join(own or b"?" for own, _ in data.identities)) for data in used],
    }
    return json.loads(json.dumps(record))


def check_same(record: Record, stored: Record, folder: object) -> None:
    check_options(record["plan"], stored["plan"], folder)
    if any(record["model"][key] != stored["model"][key] for key in ("detector", "classes")):
        raise InputError(f"{folder}: the run was started with another model or other classes")
    # A setting that is newer than the run has the value 0 where it changes nothing.
    settings, earlier = record["model"]["config"], stored["model"]["config"]
    check_options(settings, dict.fromkeys(settings, 0) | earlier, folder)
    if record["augmented"] != stored.get("augmented", False):
        how = "without" if record["augmented"] else "with"
        raise InputError(f"{folder}: the run was started {how} augment=, and must go on in the same way")
    if any(record[key] != stored.get(key, record[key]) for key in ("data", "pictures")):
        raise InputError(
            f"{folder}: the run was started with other data; give the same dataset and splits. {_START_ANEW}"
        )


def check_options(given: Mapping[str, Any], stored: Mapping[str, Any], folder: object) -> None:
    for name, value in given.items():
        if value != stored.get(name):
            difference = f"{name} {stored.get(name)!s:.80}, not {value!s:.80}"
            raise InputError(f"{folder}: the run was started with {difference}. {_START_ANEW}")


def _digest_of_labels(data: Dataset) -> int:
    digest = len(data)
    for sample in data if data.supply < Supply.RANDOM else ():
        digest = zlib.crc32(sample.boxes.numpy().tobytes() + sample.labels.numpy().tobytes(), digest)
    return digest


def is_of_first_release(stored: Record) -> bool:
    return "pictures" not in stored


def held_out_by_first_release(data: Dataset, plan: Plan) -> set[int]:
    """It drew the pictures by their places and the seed. Its runs can go on only with the same ones."""
    copies = defaultdict(list)
    for index, (fingerprint, _) in enumerate(data.identities):
        copies[fingerprint or index].append(index)
    groups = list(copies.values())
    chosen = np.random.default_rng(plan.seed).permutation(len(groups))[
        : min(int(plan.hold_out * len(groups)), 1000)
    ]
    return {index for group in chosen for index in groups[group]}
