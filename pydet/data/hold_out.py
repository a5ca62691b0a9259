"""Holds out pictures for validation, if a dataset has no validation split.

A scene is a set of pictures that look alike, such as the frames of a clip. Whole scenes are held out, in the
order of a hash of their pixels, so a new picture changes little. Where all scenes are too large for that, as
from a fixed camera, a run of neighbouring files is held out, cut where the pictures differ most.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from torch import Tensor
from torch.nn import functional as F

from pydet.data.dataset import Dataset
from pydet.data.identity import connected, photos
from pydet.data.sequences import repeatable
from pydet.media.images import digest
from pydet.media.likeness import ALIKE, as_signs, differing_bits, like_any

HoldOut = Callable[[Dataset], Collection[int]]
"""Gives the indices of the pictures to hold out."""

_MOST_HELD_OUT = 1000
_USUAL_ROOM, _ROOM_FOR_A_SCENE = 1.5, 3.5  # times the wanted number. A leak is worse than a larger share.
_SAVED_AGAIN, _NEIGHBOURS_ALIKE, _UNRELATED = 2, 16, 32  # differing bits


def choose_held_out(
    data: Dataset, share: float, trained_on: Collection[bytes], keeps_classes: bool = True
) -> set[int]:
    """About `share` of the pictures, with some objects, or else none.

    Args:
        trained_on: The fingerprints of pictures that the model knows, and that are never held out.
        keeps_classes: Leave a picture of every class to train on.
    """
    identities = data.identities
    photo_of = photos(identities)
    if share * len(set(photo_of)) < 1:
        return set()
    choice = _Choice(data, min(round(share * len(data)), _MOST_HELD_OUT), trained_on, keeps_classes)
    signs = as_signs([identity.look for identity in identities])
    by_name = sorted(range(len(data)), key=lambda index: str(identities[index].name).rjust(12, "0"))
    steps = differing_bits(signs[by_name[:-1]], signs[by_name[1:]])

    frames = [(by_name[at], by_name[at + 1]) for at in (steps <= _NEIGHBOURS_ALIKE).nonzero()[:, 0].tolist()]
    clip_of = connected(len(data), [*enumerate(photo_of), *frames])
    keys = [own or digest(str(name).encode(errors="replace")) for own, name, _ in identities]
    for room in _USUAL_ROOM * choice.wanted, min(_ROOM_FOR_A_SCENE * choice.wanted, len(data) / 2):
        scenes = _Scenes(signs, clip_of, ALIKE, math.ceil(room))
        for index in sorted(range(len(data)), key=keys.__getitem__):
            if not choice.has(1) and len(scene := scenes.around(index)) + len(choice.held) <= scenes.largest:
                choice.offer(scene)
        if choice.has(1 / 2):
            return choice.held

    cuts, length = F.pad(steps, (1, 1), value=_UNRELATED), max(1, choice.wanted - len(choice.held))
    start = int((cuts[:-length] + cuts[length:]).argmax())
    copies = _Scenes(signs, photo_of, _SAVED_AGAIN, choice.wanted)
    for index in by_name[start:] + by_name[:start][::-1]:
        if not choice.has(1):
            choice.offer(copies.around(index) or copies.groups[photo_of[index]])
    return choice.held if choice.has(0) else set()


class _Scenes:
    """Pictures that are joined by their group, or by looks that differ in at most so many bits."""

    def __init__(self, signs: Tensor, group_of: Sequence[int], bits: int, largest: int) -> None:
        self._signs, self._group_of, self._bits, self.largest = signs, group_of, bits, largest
        self._seen: set[int] = set()
        self.groups: dict[int, set[int]] = defaultdict(set)
        for index, group in enumerate(group_of):
            self.groups[group].add(index)

    def around(self, index: int) -> set[int]:
        """Each scene once, and nothing for one that is too large. Only it is compared with the others."""
        scene: set[int] = set()
        added = set() if index in self._seen else self.groups[self._group_of[index]]
        while added:
            scene |= added
            if len(scene) > self.largest or not self._seen.isdisjoint(added):
                break
            alike = like_any(self._signs, self._signs[sorted(added)], self._bits).nonzero()[:, 0].tolist()
            added = set().union(*(self.groups[group] for group in {self._group_of[i] for i in alike})) - scene
        self._seen |= scene
        return set() if added else scene


class _Choice:
    """The pictures that are held out so far."""

    def __init__(
        self, data: Dataset, wanted: int, trained_on: Collection[bytes], keeps_classes: bool
    ) -> None:
        samples = (repeatable(data, index) for index in range(len(data)))
        self._classes = [set(sample.labels[~sample.ignored].tolist()) for sample in samples]
        self._left = Counter(label for labels in self._classes for label in labels)
        self._known = {index for index, one in enumerate(data.identities) if one.fingerprint in trained_on}
        self._keeps_classes, self._has_objects = keeps_classes, False
        self.wanted, self.held = wanted, set[int]()

    def has(self, part: float) -> bool:
        return self._has_objects and len(self.held) >= part * self.wanted

    def offer(self, pictures: set[int]) -> None:
        taken = Counter(label for index in pictures - self.held for label in self._classes[index])
        empties_a_class = any(count == self._left[label] for label, count in taken.items())
        is_needed = bool(taken) or len(self.held) < self.wanted
        is_allowed = not empties_a_class or not (self._keeps_classes or taken == self._left)
        if is_needed and is_allowed and self._known.isdisjoint(pictures):
            self.held |= pictures
            self._left.subtract(taken)
            self._has_objects |= bool(taken)
