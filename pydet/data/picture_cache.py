"""Decoded pictures, kept once for a training process and all its workers."""

import mmap
import multiprocessing
from typing import Any, NamedTuple

import numpy as np

CACHE_BYTES = 1_000_000_000
RECENT_PICTURES = 4

_ROW = np.dtype(
    [("end", np.int64), ("max_side", np.int32), ("shape", np.int32, 2), ("original_size", np.int32, 2)]
)


class CachedPicture(NamedTuple):
    """`pixels` is uint8 [H,W,3], and `original_size` the (width, height) that they were shrunk from."""

    pixels: np.ndarray
    original_size: tuple[int, int]


class PictureCache:
    """It keeps the first pictures that fit. Training goes round them all, so no rule would hit more often.

    The memory is anonymous, so it does not count against /dev/shm, and forked workers share it. Each
    process also keeps the last few pictures that did not fit, since tiles come from a few pictures at a time.
    """

    def __init__(self, count: int, budget: int = CACHE_BYTES) -> None:
        self._count, self.budget = count, budget
        self._recent: dict[tuple[int, int], CachedPicture] = {}
        self.sharers = 1
        """The number of workers. Where they are not forked, each has a share of the budget to itself."""
        index_bytes = (count + 1) * _ROW.itemsize
        try:
            self._lock = multiprocessing.get_context("fork").Lock()
            memory = np.frombuffer(mmap.mmap(-1, index_bytes + budget), np.uint8)
        except OSError:  # Training is slower without a cache, but it works.
            memory = np.zeros(index_bytes, np.uint8)
        # The last row's `end` is how much of the store is taken.
        self._rows, self._store = memory[:index_bytes].view(_ROW), memory[index_bytes:]

    def __reduce__(self) -> tuple[Any, ...]:
        return PictureCache, (self._count, self.budget // self.sharers)

    def get(self, index: int, max_side: int) -> CachedPicture | None:
        """The pixels must not be changed."""
        if (index, max_side) in self._recent or len(self._store) == 0:
            return self._recent.get((index, max_side))
        with self._lock:
            row: Any = self._rows[index].tolist()
        end, side, (height, width), (original_width, original_height) = row
        if side != max_side:
            return None
        pixels = self._store[end - 3 * int(height) * int(width) : end].reshape(height, width, 3)
        return CachedPicture(pixels, (int(original_width), int(original_height)))

    def put(self, index: int, max_side: int, picture: CachedPicture) -> None:
        if not self._share(index, max_side, picture) and self.budget:
            self._recent = dict([*self._recent.items(), ((index, max_side), picture)][-RECENT_PICTURES:])

    def _share(self, index: int, max_side: int, picture: CachedPicture) -> bool:
        pixels = picture.pixels
        if pixels.size > len(self._store):
            return False
        with self._lock:
            end = int(self._rows["end"][-1]) + pixels.size
            if end > len(self._store) or self._rows["end"][index]:
                return False
            self._rows["end"][[index, -1]] = end
        self._store[end - pixels.size : end] = pixels.reshape(-1)
        with self._lock:
            self._rows[index] = end, max_side, pixels.shape[:2], picture.original_size
        return True
