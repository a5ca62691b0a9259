"""Labels that are ready to be written, and what a format must say about itself to write them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple, TextIO

from torch import Tensor

from pydet.data.formats.labels import Corners, Point, area
from pydet.data.identity import Identity
from pydet.structures import Sample
from pydet.structures.classes import usual_spellings
from pydet.structures.sample import Id, Origin

_DECIMALS = 3


class Annotation(NamedTuple):
    """One object, in pixels of the upright picture.

    Attributes:
        area: Only if it is not the box's.
        keypoints: One for each of the dataset's keypoints, with None where it has no label. Or none at all.
    """

    label: int
    box: Corners
    difficult: bool
    crowd: bool
    area: float | None
    score: float | None
    keypoints: Sequence[Point | None]
    id: Id


class OutputPicture(NamedTuple):
    """`file` is its path from the dataset's folder. No other picture has the same stem."""

    file: Path
    size: tuple[int, int]
    splits: frozenset[str]
    annotations: Sequence[Annotation]
    origin: Origin
    identity: Identity | None


@dataclass(frozen=True)
class Output:
    """A whole dataset. `keypoint_mirror` has, for each keypoint, the one that takes its place in a mirror."""

    pictures: Sequence[OutputPicture]
    classes: Sequence[str]
    keypoint_names: Sequence[str]
    keypoint_mirror: Sequence[int]

    @property
    def annotations(self) -> list[Annotation]:
        return [annotation for picture in self.pictures for annotation in picture.annotations]

    def by_split(self) -> dict[str, list[OutputPicture]]:
        """A picture may be in several splits. Those that are in none are under ""."""
        splits = defaultdict(list)
        for picture in self.pictures:
            for split in sorted(picture.splits) or [""]:
                splits[split].append(picture)
        return dict(splits)

    def keypoints_of(self, annotation: Annotation) -> Sequence[Point | None]:
        return annotation.keypoints or [None] * len(self.keypoint_names)


class Detail(Enum):
    """What only some formats can hold. The values are the words of the warning."""

    FRACTIONS = "fractions of pixels"
    DIFFICULT = "difficult flags"
    CROWD = "crowd flags"
    AREAS = "areas"
    SCORES = "scores"
    KEYPOINTS = "keypoints"
    KEYPOINT_NAMES = "keypoint names"
    KEYPOINT_MIRROR = "flip pairs of keypoints"
    UNUSED_CLASSES = "classes without objects"
    ALIKE_CLASSES = "classes with similar names"


class Format(NamedTuple):
    """How to write one format.

    Attributes:
        write: Writes the label files into the dataset's folder.
        holds_split: Whether a split of this name is read back under it.
        needs_identities: Whether it may have to hold pictures out.
    """

    name: str
    picture_folder: str
    write: Callable[[Output, Path], None]
    holds: frozenset[Detail]
    holds_split: Callable[[str], bool]
    needs_identities: bool = False


def rounded(value: float) -> float:
    """To a thousandth. Whole numbers become integers, since many programs read corners with `int`."""
    value = round(float(value), _DECIMALS)
    return int(value) if value.is_integer() else value


def new_file(path: Path) -> TextIO:
    """UTF-8, with the same line ends on every system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("x", encoding="utf-8", newline="")


_SAME_AREA = 0.01


def annotations_of(sample: Sample, size: tuple[int, int], scores: Tensor | None) -> list[Annotation]:
    """The sample's objects, with boxes clipped to the picture. Boxes that become empty are left out."""
    columns = sample.labels, sample.boxes, sample.difficult, sample.crowd, sample.areas, scores
    rows = zip(*(_values(column, len(sample.boxes)) for column in (*columns, sample.keypoints)), strict=True)
    stated = sample.origin.object_ids if sample.origin else ()
    ids = stated if len(stated) == len(sample.boxes) else [None] * len(sample.boxes)  # Objects may have gone.
    annotations = []
    for (label, box, difficult, crowd, own_area, score, points), own_id in zip(rows, ids, strict=True):
        x1, y1, x2, y2 = (rounded(min(max(at, 0), side)) for at, side in zip(box, size * 2, strict=True))
        if not (all(map(math.isfinite, box)) and x1 < x2 and y1 < y2):
            continue
        if not _is_number(own_area) or math.isclose(own_area, area(box), rel_tol=_SAME_AREA):
            own_area = None
        score = round(score, 5) if _is_number(score) else None
        points = [(rounded(x), rounded(y)) if math.isfinite(x + y) else None for x, y in points or ()]
        annotations.append(
            Annotation(label, (x1, y1, x2, y2), difficult, crowd, own_area, score, points, own_id)
        )
    return annotations


def _values(column: Tensor | None, count: int) -> list:
    return [None] * count if column is None else column.tolist()


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def omissions(output: Output, format: Format) -> Counter[str]:
    annotations = output.annotations
    used = Counter(output.classes[one.label] for one in annotations)
    counts = {
        Detail.DIFFICULT: sum(one.difficult for one in annotations),
        Detail.CROWD: sum(one.crowd for one in annotations),
        Detail.AREAS: sum(one.area is not None for one in annotations),
        Detail.SCORES: sum(one.score is not None for one in annotations),
        Detail.KEYPOINTS: sum(point is not None for one in annotations for point in one.keypoints),
        Detail.KEYPOINT_NAMES: sum(name != str(place) for place, name in enumerate(output.keypoint_names)),
        Detail.KEYPOINT_MIRROR: sum(place < other for place, other in enumerate(output.keypoint_mirror)),
        Detail.UNUSED_CLASSES: len(set(output.classes) - used.keys()),
        Detail.ALIKE_CLASSES: len(usual_spellings([], used)),
        Detail.FRACTIONS: sum(any(at % 1 for at in one.box) for one in annotations),
    }
    return Counter({detail.value: count for detail, count in counts.items() if detail not in format.holds})
