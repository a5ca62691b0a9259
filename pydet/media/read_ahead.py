"""Decodes the next pictures while a network works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_DECODERS = 8


def decoders_for(device: torch.device) -> int:
    """The number of decoding threads. They only decode on demand, so they do not starve a slow network."""
    threads = torch.get_num_threads()
    return 0 if device.type == "cpu" and threads == 1 else min(_MOST_DECODERS, threads)


def mapped_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    batch: int,
    set_up: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """`map`, with a batch or more of results in the making. Only the caller's thread reads `items`.

    Args:
        set_up: Each new thread calls it first.
    """
    if threads == 0:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    errors: list[Exception] = []
    pool = ThreadPoolExecutor(threads, initializer=set_up)
    try:
        for item in until_error(items, errors):
            pending.append(pool.submit(function, item))
            if len(pending) > max(threads, batch):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    if errors:
        raise errors[0]


def until_error(items: Iterable[Item], errors: list[Exception]) -> Iterator[Item]:
    """The pictures before an unreadable one must still get their results."""
    try:
        yield from items
    except Exception as error:
        errors.append(error)


def paired(
    function: Callable[[Iterator[Item]], Iterable[Result]], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, from a function that may read some items ahead."""
    waiting: deque[Item] = deque()  # Not `tee`, which keeps dozens of used items.

    def noted() -> Iterator[Item]:
        for item in items:
            waiting.append(item)
            yield item

    for result in function(noted()):
        yield waiting.popleft(), result
