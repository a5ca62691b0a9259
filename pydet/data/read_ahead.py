"""Decodes the next pictures while a network works on this one."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from pydet.data.images import read_image
from pydet.structures import Sample


def decoded_ahead(samples: Iterable[Sample], threads: int, batch: int) -> Iterator[Sample]:
    """The samples in order, with PIL images for their files. Only the caller's thread reads `samples`."""
    if threads == 0:
        yield from samples
        return
    pending: deque[Future[Sample]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for sample in samples:
            pending.append(pool.submit(_decoded, sample))
            if len(pending) > max(threads, batch):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _decoded(sample: Sample) -> Sample:
    is_file = isinstance(sample.image, str | os.PathLike)
    return replace(sample, image=read_image(sample.image)) if is_file else sample
