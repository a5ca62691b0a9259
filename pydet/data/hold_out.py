"""Holds out pictures for validation, if a dataset has no validation split."""

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import islice

from pydet.data.dataset import Dataset
from pydet.data.identity import photos
from pydet.media.images import FINGERPRINT_BYTES

HoldOut = Callable[[Dataset], Collection[int]]
"""Gives the indices of the pictures to hold out."""

_MOST_HELD_OUT = 1000
_KEY_RANGE = 256**FINGERPRINT_BYTES


def by_identity(data: Dataset, fraction: float, trained_on: Collection[bytes]) -> set[int]:
    """A photo is held out, with its copies and versions, if its key is in the lowest `fraction` of all keys.

    So the choice depends neither on the other pictures nor on a seed. Only where chance leaves one side
    without any object does the nearest photo change sides.
    """
    members: dict[bytes, list[int]] = defaultdict(list)
    for index, key in enumerate(photos(data.identities)):
        members[key].append(index)
    if fraction * len(members) < 1:
        return set()

    def has_objects(key: bytes) -> bool:
        return data.subset(members[key]).has_objects

    def is_new(key: bytes) -> bool:
        return not any(data.identities[index].fingerprint in trained_on for index in members[key])

    candidates = list(filter(is_new, sorted(members)))
    held = [key for key in candidates[:_MOST_HELD_OUT] if int.from_bytes(key, "big") < fraction * _KEY_RANGE]
    if not any(map(has_objects, held)):
        held += islice(filter(has_objects, candidates), 1)
    if not any(map(has_objects, members.keys() - held)):
        highest = next(filter(has_objects, reversed(held)), None)
        held = [key for key in held if key != highest]
    return {index for key in held for index in members[key]}
