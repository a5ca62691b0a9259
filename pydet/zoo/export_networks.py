"""What an exported file computes, as modules for torch's exporter. They run only while it traces them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import constrain_range
from torch.nn import functional as F

from pydet import ops
from pydet.inference.predictor import Predictor
from pydet.ops._nms_in_onnx import surviving_scores
from pydet.ops.iou import box_iou, distance_box_iou  # torch.fx wraps those in `ops`, which breaks a loop.
from pydet.structures.boxes import has_area


class Candidates(nn.Module):
    """A file without NMS. `outputs` names the results of `forward`, whose parameters name the inputs."""

    outputs: tuple[str, ...] = ("boxes", "scores")

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model.candidates(images)


class Points(Candidates):
    outputs = ("scores", "points")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        y = self.model(images)
        return y[:, 0].sigmoid(), y[:, 1:].unflatten(1, (-1, 2))


class Survivors(nn.Module):
    """`predict` for pictures of the input's size, with each picture's detections padded to one length.

    That length is the most that any picture has. `max_det` fixes it, and adds an output: whether it cut.
    """

    def __init__(self, model: Predictor, agnostic: bool, max_det: int | None) -> None:
        super().__init__()
        self.model, self.agnostic, self.max_det = model, agnostic, max_det

    @property
    def outputs(self) -> tuple[str, ...]:
        return "boxes", "scores", "labels", "counts", *(["cut"] if self.max_det else [])

    def forward(
        self, images: Tensor, conf: Tensor, iou: Tensor, placement: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """`conf` is [1] or [C], and `iou` [1]. `placement` [3,2] has the fields of a `Placement`."""
        boxes, scores = self.model.candidates(images)
        candidates, classes = scores.shape[1] * scores.shape[2], scores.shape[2]
        boxes, scores = self._by_class(boxes, scores.where(scores > conf, 0), iou)
        if placement is None:
            boxes = ops.clip_boxes_to_image(boxes, (images.shape[2], images.shape[3]))
        else:
            original_size, size, corner = placement.repeat(1, 2)
            boxes = ((boxes - corner) * (original_size / size)).clamp(min=0).minimum(original_size)
        scores = scores.where(has_area(boxes), 0)
        if self.agnostic:
            scores = surviving_scores(boxes, scores, iou)

        scores, places = scores.sort(dim=1, descending=True)
        counts, length = (scores > 0).sum(dim=1), self.max_det and min(self.max_det, candidates)
        first = torch.arange(length) if length else self._columns_in_use(scores > 0)
        scores, places = (F.pad(part, (0, length or 0)).index_select(1, first) for part in (scores, places))
        found = scores > 0
        return (
            boxes.gather(1, places.unsqueeze(2).expand(-1, -1, 4)).where(found.unsqueeze(2), 0),
            scores,
            (places % classes).where(found, -1),
            found.sum(dim=1),
            *([counts > length] if length else []),
        )

    def _by_class(self, boxes: Tensor, scores: Tensor, iou: Tensor) -> tuple[Tensor, Tensor]:
        """NMS within each class. It gives [B,KxC,4] and [B,KxC] for the K slots in which any class scores."""
        batch, _, classes = scores.shape
        slots = self._columns_in_use((scores > 0).any(dim=2))  # In ONNX, NMS sorts all that it is given.
        boxes, scores = boxes.index_select(1, slots), scores.index_select(1, slots)
        by_class = scores.transpose(1, 2).contiguous()
        each = boxes if boxes.ndim == 4 else boxes.unsqueeze(2).repeat(1, 1, classes, 1)
        if self.model.diou_exponent is None:
            own_boxes = each.transpose(1, 2).contiguous().flatten(0, 1)
            kept = surviving_scores(own_boxes, by_class.flatten(0, 1), iou).unflatten(0, (batch, classes))
        else:
            kept = _surviving_by_distance(boxes, by_class, iou, self.model.diou_exponent)
        return each.flatten(1, 2), kept.transpose(1, 2).contiguous().flatten(1)

    def _columns_in_use(self, mask: Tensor) -> Tensor:
        """Of [B,N]. The first always stays, so that no axis is empty."""
        columns = (mask.any(dim=0) | (torch.arange(mask.shape[1]) == 0)).nonzero().squeeze(1)
        count: Any = columns.shape[0]
        if self.model.diou_exponent is None:  # torch cannot export a loop beside such a range.
            constrain_range(count, min=1, max=2**31)  # Or the exporter's bound on its multiples overflows.
        return columns


class SurvivorsOfOne(Survivors):
    """For a batch of one picture, without that axis and without padding."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(name for name in super().outputs if name != "counts")

    def forward(
        self, images: Tensor, conf: Tensor, iou: Tensor, placement: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        boxes, scores, labels, _, *cut = (part[0] for part in super().forward(images, conf, iou, placement))
        found = (labels >= 0).nonzero().squeeze(1)
        return *(part.index_select(0, found) for part in (boxes, scores, labels)), *cut


def _surviving_by_distance(boxes: Tensor, scores: Tensor, iou: Tensor, exponent: float) -> Tensor:
    """`surviving_scores` for `nms(overlap="diou")`, with boxes [B,N,4] and scores [B,C,N].

    Each turn keeps the best remaining box of every class in every picture.
    """
    places = torch.arange(boxes.shape[1])

    def turn(waiting: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        best = waiting.argmax(dim=2, keepdim=True)
        chosen = boxes.gather(1, best.expand(-1, -1, 4))
        overlap = box_iou(chosen, boxes)
        penalty = (overlap - distance_box_iou(chosen, boxes)).clamp(min=0) ** exponent
        is_best = places == best
        return waiting.where(~is_best & (overlap - penalty <= iou), 0), kept + waiting.where(is_best, 0)

    start = scores.where(scores > 0, 0), torch.zeros_like(scores)  # `where` gives the strides of `turn`.
    return torch.while_loop(lambda waiting, _: (waiting > 0).any(), turn, start)[1]
