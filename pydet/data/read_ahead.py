"""Decodes the next pictures while a network works on this one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import torch

from pydet.data.images import read_image
from pydet.structures import Sample

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_DECODERS = 8


def decoders_for(device: torch.device) -> int:
    """A network on the CPU needs most of the threads itself."""
    threads = torch.get_num_threads()
    return (threads + 2) // 4 if device.type == "cpu" else min(_MOST_DECODERS, threads)


def mapped_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, batch: int
) -> Iterator[Result]:
    """`map`, with a batch or more of results in the making. Only the caller's thread reads `items`."""
    if threads == 0:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(threads, batch):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def decoded_ahead(samples: Iterable[Sample], threads: int, batch: int) -> Iterator[Sample]:
    """The samples in order, with PIL images for their files."""
    return mapped_ahead(_decoded, samples, threads, batch)


def _decoded(sample: Sample) -> Sample:
    is_file = isinstance(sample.image, str | os.PathLike)
    return replace(sample, image=read_image(sample.image)) if is_file else sample
