"""One labelled picture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pydet.errors import InputError
from pydet.structures.boxes import in_corner_format

_PER_OBJECT = ("boxes", "labels", "keypoints", "difficult", "crowd", "areas")
_COCO_NAMES = {"iscrowd": "crowd", "ignore": "difficult"}


Id = int | str | None


class Origin(NamedTuple):
    """What a label file held beyond a sample's fields, so that a conversion can keep it or name it.

    Attributes:
        id, object_ids: COCO's ids of the picture and of its objects.
        categories: COCO's id and supercategory for each class name.
        unread: How many outlines, attributes and other details were not read.
    """

    id: Id = None
    object_ids: tuple[Id, ...] = ()
    categories: Mapping[str, tuple[Id, str]] = {}
    unread: Mapping[str, int] = {}


def _none_yet() -> Tensor:
    return torch.empty(0)


@dataclass(frozen=True, eq=False)
class Sample:
    """One picture and its N labelled objects (the ground truth).

    Lists and arrays are converted to tensors. All coordinates are in pixels of the picture after EXIF
    rotation. A field with the wrong shape raises `InputError`.

    Attributes:
        image: The picture, as a path, a PIL image, an array `[H,W,C]` or a tensor `[C,H,W]`.
        boxes: The boxes, `[N,4]` as x1, y1, x2, y2. torchvision's `BoundingBoxes` may have any format.
        labels: The class of each object, `[N]` integer indices into the dataset's classes.
        keypoints: The keypoints, `[N,K,2]` as x, y, with NaN for a point that has no label.
        difficult: Flags `[N]` for objects that training and evaluation ignore, as in Pascal VOC.
        crowd: Flags `[N]` for boxes around many objects, as COCO's `iscrowd`. These are ignored too.
        areas: The areas, `[N]` in square pixels, for COCO's metrics by object size. If it is None, the areas
            of the boxes are used.
        proposals: Region proposals for R-CNN and Fast R-CNN, `[P,4]` as x1, y1, x2, y2.
        size: The picture's (width, height) in pixels, if it is known without opening the picture.
        splits: The names of the splits that the picture belongs to, such as "train" and "trainval".
        origin: What `read_dataset` notes for `write_dataset`, such as COCO's ids.
    """

    image: Any
    boxes: Tensor = field(default_factory=_none_yet)
    labels: Tensor = field(default_factory=_none_yet)
    keypoints: Tensor | None = None
    difficult: Tensor = field(default_factory=_none_yet)
    crowd: Tensor = field(default_factory=_none_yet)
    areas: Tensor | None = None
    proposals: Tensor | None = None
    size: tuple[int, int] | None = None
    splits: frozenset[str] = frozenset()
    origin: Origin | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._convert("boxes", torch.float32, (None, 4))
        count = len(self.boxes)
        labels = torch.as_tensor(self.labels)
        if labels.is_floating_point() and labels.numel() and (labels != labels.round()).any():
            raise InputError(f"labels must be whole numbers, got {labels.tolist()}")
        self._convert("labels", torch.int64, (count,))
        self._convert("keypoints", torch.float32, (count, None, 2))
        self._convert("areas", torch.float32, (count,))
        self._convert("proposals", torch.float32, (None, 4))
        for flag in "difficult", "crowd":
            if len(getattr(self, flag)) == 0:
                object.__setattr__(self, flag, self.boxes.new_zeros(count))
            self._convert(flag, torch.bool, (count,))

    @classmethod
    def of(cls, image: Any, labels: Mapping[str, Any]) -> "Sample":
        """Creates a sample from a picture and a dict of labels.

        Args:
            image: The picture.
            labels: A dict with "boxes", "labels" and optionally other fields of a sample. COCO's "iscrowd" is
                read as `crowd`, and "ignore" as `difficult`. Unknown keys are ignored.

        Raises:
            InputError: If "boxes" or "labels" is missing, or a field has the wrong shape.
        """
        if missing := [name for name in ("boxes", "labels") if name not in labels]:
            raise InputError(f"a dict of labels needs {missing[0]!r}, but this one has only {list(labels)}")
        known = {name: labels[alias] for alias, name in _COCO_NAMES.items() if alias in labels}
        known |= {name: labels[name] for name in _FIELDS if name in labels}
        return cls(**known | {"image": image})

    def _convert(self, name: str, dtype: torch.dtype, shape: tuple[int | None, ...]) -> None:
        if getattr(self, name) is None:
            return
        values = torch.as_tensor(in_corner_format(getattr(self, name)), dtype=dtype)
        if type(values) is not Tensor:  # torchvision's would lend their type to all that is made from them.
            values = values.as_subclass(Tensor)
        if values.shape == (0,) and not shape[0]:
            values = values.reshape([side or 0 for side in shape])
        sides = zip(shape, values.shape, strict=False)
        if values.ndim != len(shape) or any(wanted not in (None, side) for wanted, side in sides):
            wanted = ", ".join("any" if side is None else str(side) for side in shape)
            raise InputError(f"{name} must have shape [{wanted}], got {list(values.shape)}")
        object.__setattr__(self, name, values)

    @property
    def ignored(self) -> Tensor:
        """A mask `[N]` of the difficult and crowd boxes, which count neither as objects nor as background."""
        return self.difficult | self.crowd

    def select(self, objects: Tensor) -> "Sample":
        """Returns a sample with the same picture and only some of its objects.

        Args:
            objects: A boolean mask `[N]`, or a tensor of indices.
        """
        present = {name: values for name in _PER_OBJECT if (values := getattr(self, name)) is not None}
        return replace(self, **{name: values[objects] for name, values in present.items()})

    def moved(self, image: Any, move: Callable[[Tensor], Tensor]) -> "Sample":
        """Returns a sample with another picture, and with the labels transformed to match it.

        Args:
            image: The new picture.
            move: A function that maps points `[...,2]` from the old picture to the new one, in pixels. It may
                scale, shift and flip them, but it must not rotate them.
        """

        def move_boxes(boxes: Tensor) -> Tensor:
            first, second = move(boxes[:, :2]), move(boxes[:, 2:])
            return torch.cat([first.minimum(second), first.maximum(second)], dim=1)

        return replace(
            self,
            image=image,
            boxes=move_boxes(self.boxes),
            keypoints=None if self.keypoints is None else move(self.keypoints),
            proposals=None if self.proposals is None else move_boxes(self.proposals),
            areas=None,
            size=None,
            origin=None,
        )


_FIELDS = tuple(part.name for part in fields(Sample) if part.name != "origin")
