"""Classes are matched by name, never by position."""

import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

from pydet.errors import InputError

_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_MOST_LISTED = 20
_LONGEST_SYMBOL = 2  # In names such as a and A, or Co and CO, the case matters.


def class_key(name: str) -> str:
    """The normalised form of a class name, which is the same for all its spellings."""
    key = "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
    key = key.removesuffix(".") if len(key) > _LONGEST_SYMBOL else key
    return _VOC_TO_COCO.get(key, key)


def usual_spellings(declared: Sequence[str], used: Counter[str]) -> dict[str, str]:
    """For each name that was typed in an unusual way, the declared name or else the most common one."""

    def key(name: str) -> str:
        return class_key(name) if len(name) > _LONGEST_SYMBOL else unicodedata.normalize("NFC", name)

    usual: dict[str, str] = {}
    for name in [*declared, *sorted(used, key=lambda name: (-used[name], name.swapcase()))]:
        usual.setdefault(key(name), name)
    return {name: usual[key(name)] for name in sorted(used.keys() - declared) if usual[key(name)] != name}


def find_classes(known: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    """The index in `known` of each wanted class, or None. An exact spelling is preferred, as for a and A."""
    exact = {name: label for label, name in reversed(list(enumerate(known)))}
    taken = set(wanted)
    alike = defaultdict(list)
    for name, label in exact.items():
        if name not in taken:
            alike[class_key(name)].append(label)
    return [exact.get(name, min(alike[class_key(name)], default=None)) for name in wanted]


def match_classes(model_classes: Sequence[str], data_classes: Sequence[str]) -> list[int | None]:
    """The model's label for each class of a dataset, or None. It warns of the classes that find no match."""
    labels = find_classes(model_classes, data_classes)
    if all(label is None for label in labels):
        raise InputError(
            f"none of the dataset's classes ({listed(data_classes)}) "
            f"is one of the model's ({listed(model_classes)})"
        )
    if lacking := [name for name, label in zip(data_classes, labels, strict=True) if label is None]:
        warnings.warn(f"the model lacks these classes of the dataset: {listed(lacking)}", stacklevel=2)
    matched = set(labels)
    if unused := [name for label, name in enumerate(model_classes) if label not in matched]:
        warnings.warn(f"the dataset lacks these classes of the model: {listed(unused)}", stacklevel=2)
    return labels


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
