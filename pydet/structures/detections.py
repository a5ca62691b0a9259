"""The result type that every detector returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydet.errors import printable

_MOST_SHOWN = 20
_COLUMNS = "class", "score", "x1", "y1", "x2", "y2"


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a video or an animation, or one page of a TIFF. `stream` returns it with each result.

    Attributes:
        image: The pixels, as a uint8 array `[H,W,3]` in RGB order. They are rotated and scaled as a video
            player would show them.
        number: The index of the frame in the video, starting at 0. Skipped frames are counted too.
        time: The time since the first frame, in seconds.
        duration: The duration in seconds, including the skipped frames that follow this one.
    """

    image: np.ndarray = field(repr=False)
    number: int
    time: float
    duration: float


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The objects that a model found in one picture.

    `len(found)` is the number of detections N, which may be 0. Select detections with a mask, a slice or
    indices, as with a tensor: `found[found.scores > 0.5]` or `found[:3]`. The result is a new `Detections`.

    Attributes:
        boxes: The boxes, `[N,4]` as x1, y1, x2, y2 in pixels.
        scores: The confidence of each detection, `[N]` from 0 to 1.
        labels: The class of each detection, `[N]` integer indices into `classes`.
        classes: The names of all the model's classes.
        keypoints: The keypoints, `[N,K,2]` as x, y in pixels, or None if the model does not predict them.
        frame: The video frame, with its `image`, `number` and `time`, if the result comes from `stream` on a
            video or on a picture with several frames. Otherwise it is None.
        source: The file of the picture or the video, or None for a picture in memory.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    classes: Sequence[str] = ()
    keypoints: Tensor | None = None
    frame: Frame | None = None
    source: Path | None = None

    def __post_init__(self) -> None:
        if self.boxes.ndim != 2 or self.boxes.shape[1] != 4:
            raise ValueError(f"boxes must have shape [N, 4], got {list(self.boxes.shape)}")
        count = self.boxes.shape[0]
        for name, values in ("scores", self.scores), ("labels", self.labels):
            if values.shape != (count,):
                raise ValueError(
                    f"{name} must have shape [{count}], one for each box, got {list(values.shape)}"
                )
        if self.labels.is_floating_point():
            raise ValueError(f"labels must be integers, got {self.labels.dtype}")
        points = self.keypoints
        if points is not None and (points.ndim != 3 or points.shape[::2] != (count, 2)):
            raise ValueError(f"keypoints must have shape [{count}, K, 2], got {list(points.shape)}")

    @classmethod
    def cat(cls, parts: Sequence["Detections"]) -> "Detections":
        """Concatenates several results, in order.

        Args:
            parts: One or more results. If their classes differ, the classes are matched by name.

        Returns:
            One result with all the detections. It is not sorted by score, and it has no `frame` or `source`.

        Raises:
            ValueError: If `parts` is empty, or only some of the parts have keypoints.
        """
        if not parts:
            raise ValueError("there are no detections to join")
        points = [part.keypoints for part in parts if part.keypoints is not None]
        if 0 < len(points) < len(parts):
            raise ValueError("only some of the detections have keypoints")
        classes, labels = parts[0].classes, [part.labels for part in parts]
        if any(tuple(part.classes) != tuple(classes) for part in parts):
            classes = tuple(dict.fromkeys(name for part in parts for name in (*part.classes, *part.names)))
            labels = [part.labels.new_tensor([classes.index(name) for name in part.names]) for part in parts]
        boxes, scores = torch.cat([part.boxes for part in parts]), torch.cat([part.scores for part in parts])
        return cls(boxes, scores, torch.cat(labels), classes, torch.cat(points) if points else None)

    def __len__(self) -> int:
        return self.boxes.shape[0]

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> "Detections":
        if isinstance(index, bool | str):  # `found.names == "dog"` compares a list with a name.
            raise TypeError(
                f"detections are selected by a mask, indices or a slice, got {index!r}; "
                'for a class, write found[[name == "dog" for name in found.names]]'
            )
        rows = torch.arange(len(self), device=self.boxes.device)[index].reshape(-1)
        return self._map(lambda values: values.index_select(0, rows))

    @property
    def names(self) -> list[str]:
        """The class name of each detection. A label that is not in `classes` is returned as text."""
        known = range(len(self.classes))
        return [self.classes[label] if label in known else str(label) for label in self.labels.tolist()]

    def to(self, device: torch.device | str) -> "Detections":
        """Returns the same detections with all tensors on `device`."""
        return self._map(lambda values: values.to(device))

    def to_dict(self) -> dict[str, Any]:
        """Returns plain values for JSON. Scores are rounded to 6 decimals, and coordinates to 2.

        Returns:
            A dict with `source` and `detections`, and for a frame also its `frame` number and `time`. Each
            detection has a `label` (the class name), a `score`, a `box` and perhaps `keypoints`.
        """
        detections = [
            {"label": name, "score": round(score, 6), "box": [round(coordinate, 2) for coordinate in box]}
            for name, score, box in zip(self.names, self.scores.tolist(), self.boxes.tolist(), strict=True)
        ]
        if self.keypoints is not None:
            for detection, points in zip(detections, self.keypoints.tolist(), strict=True):
                detection["keypoints"] = [[round(x, 2), round(y, 2)] for x, y in points]
        place: dict[str, Any] = {"source": self.source and str(self.source)}
        if self.frame is not None:
            place |= {"frame": self.frame.number, "time": round(self.frame.time, 6)}
        return place | {"detections": detections}

    def __repr__(self) -> str:
        title, rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n  ".join([title, *("  ".join(map(str.rjust, row, widths)) for row in rows)])

    def _repr_html_(self) -> str:
        """For notebooks."""
        title, rows = self._table()
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
        return f"<p>{escape(title)}</p><table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

    def _table(self) -> tuple[str, list[Sequence[str]]]:
        title = f"{len(self)} detection{'' if len(self) == 1 else 's'}"
        title += "" if self.keypoints is None else " with keypoints"
        title += "" if self.source is None else printable(f" in {self.source}")
        title += "" if self.frame is None else f", frame {self.frame.number}"
        title += "" if len(self) <= _MOST_SHOWN else f", of which the first {_MOST_SHOWN} are"
        rows = [
            [printable(row["label"]), f"{row['score']:.2f}", *(f"{at:.1f}" for at in row["box"])]
            for row in self[:_MOST_SHOWN].to_dict()["detections"]
        ]
        return title, [_COLUMNS, *rows] if rows else []

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Detections":
        return replace(
            self,
            boxes=change(self.boxes),
            scores=change(self.scores),
            labels=change(self.labels),
            keypoints=None if self.keypoints is None else change(self.keypoints),
        )
