"""What run.json says of a run, and every check that the run is resumed only as it was started."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import Any

from pydet.data.dataset import Dataset, Supply
from pydet.data.splits import Division
from pydet.detectors import Detector
from pydet.engine.training.plan import Plan
from pydet.engine.training.run_folder import RunFolder, listed_name
from pydet.errors import InputError
from pydet.zoo.checkpoints import Checkpoint, header_of, read_checkpoint
from pydet.zoo.migrations import held_out_by_seed, migrated_record

Record = dict[str, Any]

_START_ANEW = "For others, start a new run --from its best.safetensors"
_OWN_MODEL = "To go on in Python, pass the run's own model: pydet.load() its last.safetensors"


def record_of(plan: Plan, model: Detector, division: Division, augmented: bool) -> Record:
    used = division.train, division.val if division.val.has_objects else division.val[:0]
    record = {
        "plan": asdict(plan),
        "model": {name: value for name, value in header_of(model).items() if "trained_on" not in name},
        "augmented": augmented,
        "data": list(map(_digest_of_labels, used)),
        "pictures": [zlib.crc32(b"".join(own or b"?" for own, *_ in data.identities)) for data in used],
    }
    return json.loads(json.dumps(record))


def _digest_of_labels(data: Dataset) -> int:
    digest = len(data)
    for sample in data if data.supply < Supply.RANDOM else ():
        digest = zlib.crc32(sample.boxes.numpy().tobytes() + sample.labels.numpy().tobytes(), digest)
    return digest


def read_record(folder: RunFolder) -> Record:
    if not folder.record.exists():
        raise InputError(f"{folder.path}: holds no run to resume")
    try:
        record = migrated_record(json.loads(folder.record.read_bytes()))
    except ValueError as error:
        raise InputError(f"{folder.record}: damaged ({error})") from error
    except (LookupError, TypeError):
        record = {}
    if not record.keys() >= {"plan", "data"}:
        raise InputError(f"{folder.record}: is not the record of a run")
    return record


def started_command(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """The run's own options for its model, provided that none that is given again says something else."""
    record = read_record(folder)
    started, options = record["command"], {name: value for name, value in given.items() if value}
    changes = options.pop("changes", {})
    other = {name: value for name, value in changes.items() if value != started.get("changes", {}).get(name)}
    _check_options(other, record["model"]["config"], folder.path)
    if started:
        _check_options(options, started | {"preset": started["preset"] or "default"}, folder.path)
    return started


@dataclass(frozen=True)
class EarlierRun:
    """What an interrupted run has left.

    Attributes:
        held_out: The last part of the name of each picture that it held out.
        last, best: None where it did not get as far as those.
    """

    path: Path
    record: Record
    held_out: frozenset[str]
    last: Checkpoint | None
    best: Checkpoint | None

    @classmethod
    def take_over(cls, folder: RunFolder) -> "EarlierRun":
        record = read_record(folder)
        folder.take_over()
        last, best = (read_checkpoint(file) if file.exists() else None for file in (folder.last, folder.best))
        if last is not None and "training" not in last.header:
            raise InputError(f"{folder.last}: holds weights alone, and no training to resume")
        lines = folder.held_out.read_text("utf-8").splitlines() if folder.held_out.exists() else []
        return cls(folder.path, record, frozenset(PurePath(line).name for line in lines), last, best)

    def hold_out(self, data: Dataset) -> set[int]:
        """The same pictures again, wherever their folder is now. A namesake may have been trained on."""
        if "pictures" not in self.record:
            plan = Plan(**self.record["plan"])
            return held_out_by_seed([own for own, *_ in data.identities], plan.seed, plan.hold_out)
        trained_on = (self.last and self.last.trained_on) or frozenset()
        return {
            index
            for index, (fingerprint, name, _) in enumerate(data.identities)
            if PurePath(listed_name(name)).name in self.held_out and fingerprint not in trained_on
        }

    def own_pictures(self, data: Dataset) -> Dataset:
        if not (self.record["keeps_to_its_pictures"] and self.last and (seen := self.last.trained_on)):
            return data
        return data.subset([at for at, (own, *_) in enumerate(data.identities) if own is None or own in seen])

    def check_same(self, record: Record) -> None:
        stored, path = self.record, self.path
        _check_options(record["plan"], stored["plan"], path)
        if any(record["model"][key] != stored["model"][key] for key in ("detector", "classes")):
            raise InputError(f"{path}: the run was started with another model or other classes")
        _check_options(record["model"]["config"], stored["model"]["config"], path, _OWN_MODEL)
        if record["augmented"] != stored["augmented"]:
            how = "without" if record["augmented"] else "with"
            raise InputError(f"{path}: the run was started {how} augment=, and must go on in the same way")
        if any(record[key] != stored.get(key, record[key]) for key in ("data", "pictures")):
            raise InputError(
                f"{path}: the run was started with other data; give the same dataset and splits. "
                + _START_ANEW
            )


def _check_options(
    given: Mapping[str, Any], stored: Mapping[str, Any], folder: Path, advice: str = _START_ANEW
) -> None:
    for name, value in given.items():
        if value != stored.get(name):
            difference = f"{name} {stored.get(name)!s:.80}, not {value!s:.80}"
            raise InputError(f"{folder}: the run was started with {difference}. {advice}")
