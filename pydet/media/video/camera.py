"""Keeps a slow reader up to date with a live source."""

import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Generic, Protocol, TypeVar

Item = TypeVar("Item", covariant=True)

_SECONDS_TO_STOP = 2  # A camera that hangs must not hang the program.


class LiveSource(Protocol[Item]):
    def __iter__(self) -> Iterator[Item]: ...

    def close(self) -> None: ...


class Newest(Generic[Item]):
    """Reads a source in a thread, and keeps only its newest item. That thread also closes the source."""

    def __init__(self, source: LiveSource[Item]) -> None:
        self._changed = threading.Condition()
        self._item: Item | None = None
        self._error: Exception | None = None
        self._has_ended = False
        self._thread = threading.Thread(target=self._read, args=(source,), daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._item is not None or self._has_ended)
                item, self._item = self._item, None
            if item is None:
                break
            yield item
        if self._error:
            raise self._error

    def close(self) -> None:
        self._end()
        self._thread.join(_SECONDS_TO_STOP)

    def _read(self, source: LiveSource[Item]) -> None:
        try:
            with closing(source):
                for item in source:
                    with self._changed:
                        if self._has_ended:
                            break
                        self._item = item
                        self._changed.notify()
        except Exception as error:
            self._error = error
        finally:
            self._end()

    def _end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify()
