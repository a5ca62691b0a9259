"""Shares out the processor among pictures, for a detector whose networks are on ONNX Runtime."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import torch

from pydet.inference.onnx_runtime import limit_own_threads
from pydet.inference.pipeline import Find, Request
from pydet.media.read_ahead import mapped_ahead, until_error
from pydet.media.sources import Picture
from pydet.structures import Detections

_MOST_WORKERS = 8  # More would wait for Python's lock.
_LONGEST_GROUP = 8
_PIXELS_IN_A_GROUP = 2_400_000


@dataclass(frozen=True)
class Scheduler:
    """Stands in for a detector's `find`.

    Threads that share one picture wait for each other at every layer. So where pictures may be read ahead and
    there are enough of them, each thread takes its own. Otherwise the runtime gets all threads.

    Attributes:
        torch_has_work: Whether enough is left outside the runtime for torch to need its threads too.
    """

    find: Find
    threads: int
    torch_has_work: bool = False

    def __call__(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        if not request.read_ahead:
            yield from self._in_turn(pictures, request)
            return
        errors: list[Exception] = []
        workers = min(self.threads, _MOST_WORKERS)
        groups = _groups(until_error(pictures, errors), request, workers)
        are_enough, groups = _has_at_least(workers, groups)
        if workers > 1 and are_enough:
            set_up = partial(_set_up_worker, self.threads - workers + 1, torch.get_num_threads())
            search = partial(self._as_one_batch, request)
            yield from chain.from_iterable(mapped_ahead(search, groups, workers, workers, set_up))
        else:
            for group in groups:
                yield from self._in_turn(group, replace(request, batch=len(group)))
        if errors:
            raise errors[0]

    def _as_one_batch(self, request: Request, group: list[Picture]) -> list[Detections]:
        return list(self.find(group, replace(request, batch=len(group))))

    def _in_turn(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        results = self.find(pictures, request)
        return results if self.torch_has_work or torch.get_num_threads() == 1 else _on_one_thread(results)


def _on_one_thread(results: Iterator[Detections]) -> Iterator[Detections]:
    """torch's threads spin after each small step around the network, and would take the runtime's cores."""
    while True:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            found = next(results, None)
        finally:
            torch.set_num_threads(threads)
        if found is None:
            return
        yield found


def _groups(pictures: Iterable[Picture], request: Request, workers: int) -> Iterator[list[Picture]]:
    """Small pictures go a few at a time, as a network pushes the other steps' code out of the caches."""
    height, width = request.input_format.size
    group, pixels = [], 0
    for seen, picture in enumerate(pictures):
        # Groups grow slowly, or workers would be idle for much of a short stream.
        most = _LONGEST_GROUP if workers == 1 else min(_LONGEST_GROUP, 2 + seen // (16 * workers))
        group.append(picture)
        pixels += max(picture.image.shape[1] * picture.image.shape[2], height * width)
        if len(group) >= request.batch and (len(group) >= most or pixels >= _PIXELS_IN_A_GROUP):
            yield group
            group, pixels = [], 0
    if group:
        yield group


def _has_at_least(count: int, groups: Iterator[list[Picture]]) -> tuple[bool, Iterator[list[Picture]]]:
    first = list(islice(groups, count))
    return len(first) == count, chain(iter(first), groups)


def _set_up_worker(runtime_threads: int, usual_threads: int) -> None:
    limit_own_threads(runtime_threads)  # The runtime's own threads are shared by all workers.
    torch.get_num_threads()  # A thread's first call sets its count, and would undo the next line.
    torch.set_num_threads(1)
    # That also changed the count which later threads start with. Another thread can put it back.
    helper = threading.Thread(target=torch.set_num_threads, args=[usual_threads])
    helper.start()
    helper.join()
