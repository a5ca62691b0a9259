"""Writes YOLO labels: a text file for each picture, a list of pictures for each split, and a data.yaml."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import yaml

from pydet.data.formats.output import Annotation, Detail, Format, Output, new_file
from pydet.data.split_names import role, split_in

_VISIBLE = 2


def write_yolo(output: Output, folder: Path) -> None:
    for picture in output.pictures:
        with new_file(folder / "labels" / f"{picture.file.stem}.txt") as text:
            text.writelines(_line(annotation, picture.size, output) for annotation in picture.annotations)
    splits = output.by_split()
    for split in filter(None, splits):
        with new_file(folder / f"{split}.txt") as text:
            text.writelines(f"./{picture.file.as_posix()}\n" for picture in splits[split])

    # Once data.yaml names a split, a picture that is in no split is no part of the dataset.
    description: dict[str, object] = {} if "" in splits else {**_split_lists(splits)}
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
    holds=frozenset({Detail.KEYPOINTS, Detail.KEYPOINT_MIRROR, Detail.UNUSED_CLASSES, Detail.ALIKE_CLASSES}),
    holds_split=lambda split: split.isalnum() and split_in(split) == split,
)
