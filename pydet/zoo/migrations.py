"""All that files from earlier releases need. Each function gives what today's pydet would have written."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

FORMAT_VERSION = 2

_SETTINGS_THAT_FORMAT_1_MAY_LACK = {
    "yolo": {"crop": 0, "tile": 0, "picture_size": 0, "bins": 0},
    "faster-rcnn": {"tile": 0, "picture_size": 0},
}
_FACTS_THAT_AN_EXPORT_MAY_LACK = {
    "tile": 0,
    "picture_size": 0,
    "short_side": None,
    "diou_exponent": None,
    "trained_on": None,
    "trained_on_looks": "",
}


def migrated_header(header: Mapping[str, Any]) -> dict[str, Any]:
    """Of a checkpoint, or of the model in a run's record."""
    if header["format"] == FORMAT_VERSION:
        return dict(header)
    config = _SETTINGS_THAT_FORMAT_1_MAY_LACK.get(header["detector"], {}) | header["config"]
    return {"trained_on": None, "trained_on_looks": "", **header, "format": FORMAT_VERSION, "config": config}


def migrated_tensors(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In format 1 the anchor-free head's last bin had no stretch. With t = 0 it predicts the same."""
    config, tensors = header["config"], dict(tensors)
    if header["format"] == 1 and header["detector"] == "yolo" and (bins := config.get("bins")):
        layers = [f"network.heads.{level}.{config['depth']}" for level in range(len(config["strides"]))]
        for name, values in tensors.items():  # with the optimiser's, which are named like exp_avg/NAME
            if name.rpartition("/")[2].rpartition(".")[0] in layers and values.ndim > 0:
                stretches = values.new_zeros(4, *values.shape[1:])
                tensors[name] = torch.cat([values[: 4 * bins], stretches, values[4 * bins :]])
    return tensors


def migrated_facts(facts: Mapping[str, Any], outputs: Sequence[Any]) -> dict[str, Any]:
    """Of an ONNX file. The first ones with NMS show their limit only by the length of their results."""
    length = outputs[0].shape[1] if "conf" in facts else None
    return {**_FACTS_THAT_AN_EXPORT_MAY_LACK, "max_det": length, **facts}


def migrated_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Of a run. Format 1 left out pictures by their names, so its runs keep to those that they have seen."""
    older = {"augmented": False, "command": {}, "keeps_to_its_pictures": record["model"]["format"] == 1}
    return {**older, **record, "model": migrated_header(record["model"])}


def held_out_by_seed(fingerprints: Sequence[bytes | None], seed: int, share: float) -> set[int]:
    """For the first runs, whose record has no "pictures", and which did not list what they held out."""
    copies = defaultdict(list)
    for index, fingerprint in enumerate(fingerprints):
        copies[fingerprint or index].append(index)
    groups = list(copies.values())
    chosen = np.random.default_rng(seed).permutation(len(groups))[: min(int(share * len(groups)), 1000)]
    return {index for group in chosen for index in groups[group]}
