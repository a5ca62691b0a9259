"""Training runs, which take so long that each is kept in a folder of its own and made only once."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from benchmarks import machine
from benchmarks.options import thread_count
from pydet import InputError, cli

MINUTES = 10
_RECEIPT = "benchmark-run.json"


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--split", help="the split to train on")
    parser.add_argument("--val-split", help="the split that picks the best weights")
    parser.add_argument("--test-split", default="test", help="the split to score and time; by default, test")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, help=f"by default, those of a finished run, else {MINUTES}")
    length.add_argument("--epochs", type=int, help="in place of --minutes")
    parser.add_argument("--threads", type=thread_count, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--changes",
        default="",
        metavar="OPTIONS",
        help="more options for pydet train: --changes='--size 416'",
    )
    parser.add_argument("--budget", type=float, default=10, metavar="SECONDS", help="time for each timing")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    return parser


def dataset_folder(options: argparse.Namespace) -> Path:
    return options.out / "accuracy" / options.data.resolve().name


def finished(detector: str, options: argparse.Namespace) -> dict[str, Any] | None:
    """The receipt of the detector's run, or None if it has yet to start. Any other run is in the way."""
    folder = dataset_folder(options) / detector
    cure = "remove the folder, or choose another --out"
    if not (folder / _RECEIPT).exists():
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder}: holds a run that has not finished; {cure}")
        return None
    receipt = json.loads((folder / _RECEIPT).read_text("utf-8"))
    for name, wanted in (_recipe(options) | _length(options)).items():
        if (used := receipt["recipe"].get(name)) != wanted:
            raise InputError(f"{folder}: was trained with {name} {used!r}, not {wanted!r}; {cure}")
    return receipt


def trained(detector: str, options: argparse.Namespace) -> dict[str, Any]:
    """The receipt of the detector's run, which `pydet train` makes now if there is none."""
    folder = dataset_folder(options) / detector
    if receipt := finished(detector, options):
        print(f"Reusing {folder}, trained on {receipt['machine']['date']}", file=sys.stderr)
        return receipt

    recipe = _recipe(options) | (_length(options) or {"minutes": MINUTES})
    command = ["train", detector, str(options.data), *shlex.split(options.changes)]
    for name, value in recipe.items():
        if name not in ("data", "changes") and value is not None:
            command += [f"--{name}", str(value)]
    start, cpu_start = time.perf_counter(), _cpu_seconds()
    with empty_cache(), redirect_stdout(sys.stderr):
        if status := cli.main([*command, "--out", str(folder)]):
            raise SystemExit(status)
    receipt = {
        "recipe": recipe,
        "command": shlex.join(["pydet", *command]),
        "seconds": time.perf_counter() - start,
        "cpu_seconds": _cpu_seconds() - cpu_start,
        "machine": machine.describe(torch.device("cpu")),
    }
    (folder / _RECEIPT).write_text(json.dumps(receipt, indent=1) + "\n", "utf-8")
    return receipt


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that each run pays for its own proposals, and the user's cache is left alone."""
    with TemporaryDirectory() as folder, patch.dict(os.environ, PYDET_CACHE=folder):
        yield


def _recipe(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "data": str(options.data.resolve()),
        "split": options.split,
        "val-split": options.val_split,
        "threads": options.threads,
        "seed": options.seed,
        "changes": options.changes,
    }


def _length(options: argparse.Namespace) -> dict[str, float]:
    given = {"minutes": options.minutes, "epochs": options.epochs}
    return {name: value for name, value in given.items() if value is not None}


def _cpu_seconds() -> float:
    """With those of the loader's workers."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
