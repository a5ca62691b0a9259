"""Decodes a dataset's pictures to check them, and keeps the outcomes under a digest of each file's bytes."""

import os
import struct
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pydet import __version__
from pydet.errors import InputError, detectors_extra
from pydet.files import cache_folder, replacing
from pydet.media.images import FINGERPRINT_BYTES, Inspection, inspect_image, quiet_about_size
from pydet.media.likeness import LOOK_BYTES

with detectors_extra():
    import PIL
    from PIL import ImageFile
    from xxhash import xxh3_64_intdigest, xxh3_128_digest

_MOST_THREADS = 8
_MOST_PICTURES = 500_000
_MOST_FILE_BYTES = 2**26
_RECORD = struct.Struct(f"<IIB{FINGERPRINT_BYTES}s{LOOK_BYTES}s")
_ROW = struct.Struct(f"16s{_RECORD.size}s")


def inspect_files(files: Sequence[Path]) -> list[Inspection | str]:
    """Each picture's inspection, or why it cannot be read."""
    store, records = cache_folder() / "inspections", dict[bytes, bytes]()
    with suppress(OSError, struct.error):
        records.update(_ROW.iter_unpack(store.read_bytes()))
    known = len(records)
    decoder = xxh3_64_intdigest(f"{__version__} {PIL.__version__} {ImageFile.LOAD_TRUNCATED_IMAGES}".encode())

    def inspect(file: Path) -> Inspection | str:
        if (digest := _digest(file, decoder)) in records:
            width, height, *rest = _RECORD.unpack(records[digest])
            return Inspection((width, height), *rest)
        try:
            seen = inspect_image(file)
        except InputError as error:
            return str(error)
        if digest and digest == _digest(file, decoder):  # Another program may have been writing it.
            with suppress(struct.error):  # A damaged EXIF tag can hold anything.
                records[digest] = _RECORD.pack(*seen.size, *seen[1:])
        return seen

    with quiet_about_size():
        try:
            with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
                outcomes = list(pool.map(inspect, files))
        except (MemoryError, RuntimeError):  # There may be room for one picture, though not for threads.
            outcomes = list(map(inspect, files))
    if len(records) > known:
        _save(records, store)
    return outcomes


def _digest(file: Path, seed: int) -> bytes:
    """Empty for a file that is too large to be worth it, or cannot be read."""
    with suppress(OSError):
        if 0 < file.stat().st_size < _MOST_FILE_BYTES:
            return xxh3_128_digest(file.read_bytes(), seed)
    return b""


def _save(records: Mapping[bytes, bytes], store: Path) -> None:
    with suppress(OSError):  # The next reading then takes longer.
        store.parent.mkdir(parents=True, exist_ok=True)
        with replacing(store) as partial:
            partial.write_bytes(b"".join(map(b"".join, list(records.items())[-_MOST_PICTURES:])))
