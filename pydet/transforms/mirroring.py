"""How a horizontal flip changes names: left_arrow becomes right_arrow, and a letter cannot be flipped."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pydet.structures.classes import class_key

NO_TWIN = -1

_PAIRS = (
    ("left", "right"),
    ("links", "rechts"),
    ("gauche", "droite"),
    ("izquierda", "derecha"),
    ("esquerda", "direita"),
    ("sinistra", "destra"),
    ("左", "右"),
    ("counterclockwise", "clockwise"),
)
_OTHER_SIDE = {**dict(_PAIRS), **{second: first for first, second in _PAIRS}, "l": "r", "r": "l"}
_NO_SIDES = ("bright", "copyright", "fright", "upright", "wright", "cleft", "leftover", "blinks", "cufflinks")
_WORD = "|".join([*_NO_SIDES, *(word for pair in _PAIRS for word in pair)])
_SIDE = re.compile(_WORD)
_SIDE_OR_INITIAL = re.compile(rf"{_WORD}|(?<![a-z])[lr](?![a-z])")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_FEWEST_LETTERS = 10


def twins(names: Sequence[str]) -> list[int]:
    """For each name, the place of the one that it becomes in a mirror: its own, its twin's, or NO_TWIN."""
    words = [_CAMEL_HUMP.sub(" ", name).casefold() for name in names]
    places = {_key(text): place for place, text in enumerate(words)}
    return [_twin(place, text, places) for place, text in enumerate(words)]


@lru_cache(maxsize=8)
def mirrored_labels(classes: tuple[str, ...]) -> tuple[int, ...]:
    """As `twins`, but classes that are mostly letters and digits have none."""
    letters = sum(len(name) == 1 and name.isalnum() for name in classes)
    is_text = letters >= max(_FEWEST_LETTERS, len(classes) / 2)
    return (NO_TWIN,) * len(classes) if is_text else tuple(twins(classes))


def _twin(place: int, text: str, places: dict[str, int]) -> int:
    # L and R are sides in l_paw and r_paw, but not alone, or among A to Z or S, M and L.
    third_letters = (re.sub(r"(?<![a-z])[lr](?![a-z])", letter, text) for letter in "akms")
    has_initials = len(text) > 1 and not any(
        other != text and _key(other) in places for other in third_letters
    )
    swapped = _swap(_SIDE_OR_INITIAL if has_initials else _SIDE, text)
    if swapped != text and _key(swapped) in places:
        return places[_key(swapped)]
    return place if _swap(_SIDE, text) == text else NO_TWIN


def _swap(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda side: _OTHER_SIDE.get(side[0], side[0]), text)


def _key(text: str) -> str:
    return class_key(text.replace("-", " "))
