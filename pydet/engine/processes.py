"""The processes that share a run under torchrun. With only one, each function here does nothing."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")

_PATIENCE = timedelta(hours=12)  # The others wait while the first process runs a `FitStage`.
_JOININGS = itertools.count()


def is_shared() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if is_shared() else 0


def count() -> int:
    return distributed.get_world_size() if is_shared() else 1


def own_device(device: torch.device) -> torch.device:
    """Under torchrun, a plain "cuda" is the GPU that has this process's number."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    return device


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Joins the processes that torchrun started, unless the caller has."""
    joins = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and not is_shared()
    if joins:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        store, own_rank, size = next(distributed.rendezvous("env://", timeout=_PATIENCE))
        # Keys of its own, or a process could read the addresses that an earlier group left, and hang.
        prefix = f"pydet/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_JOININGS)}"
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=distributed.PrefixStore(prefix, store),
            rank=own_rank,
            world_size=size,
            timeout=_PATIENCE,
        )
    yield
    # Not after an error: NCCL would wait here for the others, which wait for this process in a collective.
    # torchrun stops them when this one exits.
    if joins:
        distributed.destroy_process_group()


def summed(values: Tensor) -> Tensor:
    if is_shared():
        distributed.all_reduce(values)
    return values


def from_first(value: Value) -> Value:
    """The first process's value, in every process."""
    box = [value]
    if is_shared():
        distributed.broadcast_object_list(box)
    return box[0]


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if is_shared() else ():
        dense = tensor.contiguous()
        distributed.broadcast(dense, 0)
        tensor.copy_(dense)


def from_all(value: Value) -> list[Value]:
    if not is_shared():
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values
