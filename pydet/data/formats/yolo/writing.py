"""Writes the label files, the lists of the splits, and a data.yaml that trainers accept."""

import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import yaml

from pydet import defaults
from pydet.data.dataset import Dataset
from pydet.data.formats.output import Annotation, Detail, Format, Output, OutputPicture, new_file
from pydet.data.formats.yolo.description import CHOSEN_LISTS
from pydet.data.hold_out import choose_held_out
from pydet.data.split_names import role, split_in
from pydet.structures import Sample

_VISIBLE = 2


def write_yolo(output: Output, folder: Path) -> None:
    for picture in output.pictures:
        with new_file(folder / "labels" / f"{picture.file.stem}.txt") as text:
            text.writelines(_line(annotation, picture.size, output) for annotation in picture.annotations)
    splits = output.by_split()
    lists = {f"{split}.txt": pictures for split, pictures in splits.items() if split}
    description: dict[str, object] = {**_split_lists(list(filter(None, splits)))}
    if "" in splits or not description.keys() >= CHOSEN_LISTS.keys():
        lists |= dict(zip(CHOSEN_LISTS.values(), _train_and_val(output, folder), strict=True))
        description |= CHOSEN_LISTS
    for name, pictures in lists.items():
        with new_file(folder / name) as text:
            text.writelines(f"./{picture.file.as_posix()}\n" for picture in pictures)

    description["names"] = dict(enumerate(map(str, output.classes)))
    if output.keypoint_names:
        description["kpt_shape"] = [len(output.keypoint_names), 3]
    if output.keypoint_mirror:
        description["flip_idx"] = list(output.keypoint_mirror)
    with new_file(folder / "data.yaml") as text:
        yaml.safe_dump(description, text, allow_unicode=True, sort_keys=False)


def _split_lists(splits: Collection[str]) -> dict[str, str]:
    """Trainers look for `train` and `val`, so `valid` or `val2017` gets that key if no other split could."""
    roles = Counter(map(role, splits))
    return {(roles[role(split)] == 1 and role(split)) or split: f"{split}.txt" for split in splits}


def _train_and_val(output: Output, folder: Path) -> tuple[list[OutputPicture], list[OutputPicture]]:
    """Trainers need both. If the dataset has no `val`, pictures are held out as pydet's training does it."""
    roles = [(picture, set(map(role, picture.splits))) for picture in output.pictures]
    train = [picture for picture, own in roles if not own & {"val", "test"}]
    val = [picture for picture, own in roles if "val" in own]
    if val or not train:
        return train, val or list(output.pictures)
    samples = [
        Sample.of(folder / file, {"boxes": [one.box for one in own], "labels": [one.label for one in own]})
        for file, _, _, own, *_ in train
    ]
    identities = [picture.identity for picture in train if picture.identity]
    data = Dataset(samples, tuple(output.classes), known_identities=identities)
    if not (held := choose_held_out(data, max(defaults.HOLD_OUT, 1 / len(train)), ())):
        warnings.warn(
            "no picture can be held out, so `val` in data.yaml has the training pictures", stacklevel=1
        )
        return train, train
    return [one for at, one in enumerate(train) if at not in held], [train[at] for at in sorted(held)]


def _line(annotation: Annotation, size: tuple[int, int], output: Output) -> str:
    """It has no score, since trainers refuse a line with a sixth value."""
    (x1, y1, x2, y2), (width, height) = annotation.box, size
    values = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height]
    for point in output.keypoints_of(annotation):
        values += [point[0] / width, point[1] / height, _VISIBLE] if point else [0, 0, 0]
    numbers = (f"{value:.8f}".rstrip("0").rstrip(".") for value in values)
    return f"{annotation.label} {' '.join(numbers)}\n"


YOLO = Format(
    "YOLO",
    picture_folder="images",
    write=write_yolo,
    holds=frozenset(Detail)
    - {Detail.DIFFICULT, Detail.CROWD, Detail.AREAS, Detail.SCORES, Detail.KEYPOINT_NAMES},
    holds_split=lambda split: split.isalnum() and split_in(split) == split,
    needs_identities=True,
)
