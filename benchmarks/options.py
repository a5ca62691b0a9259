"""The command-line options that the commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from benchmarks.problems import Case
from pydet.gpus import gpu_problem


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=_device, default="cpu", help="cpu or cuda")
    parser.add_argument("--only", default="", metavar="WORD", help="only cases whose name contains this")
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="time to spend on each timing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=_folder, default="build/benchmarks", metavar="DIR")
    return parser


def thread_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def selected(cases: Iterable[Case], word: str) -> Iterator[Case]:
    matched = False
    for name, problem in cases:
        if word in name:
            matched = True
            yield name, problem
    if not matched:
        raise SystemExit(f"--only: no case has {word!r} in its name")


def _device(text: str) -> torch.device:
    if text not in ("cpu", "cuda"):
        raise argparse.ArgumentTypeError(
            f"expected cpu or cuda (CUDA_VISIBLE_DEVICES picks one), got {text!r}"
        )
    if text == "cuda" and (why := gpu_problem()):
        raise argparse.ArgumentTypeError(why)
    return torch.device(text)


def _folder(text: str) -> Path:
    """Made now, so that a bad path does not cost a whole run."""
    try:
        Path(text).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return Path(text)
