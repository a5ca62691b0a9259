"""transformers' own loss for a set of predictions, with pydet's matcher and its rule for ignored boxes."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from pydet import ops
from pydet.nn.sampling import lies_on_ignored
from pydet.patch.hungarian import Named, Pairs
from pydet.patch.one_model import WithGlobals, use_kernels
from pydet.structures import Targets


def as_labels(targets: Targets, extent: Tensor, id_of_label: Tensor) -> list[Named]:
    """transformers' form: for each image, its boxes as centres and sizes in fractions of the input."""
    boxes = ops.box_convert(targets.boxes / extent, "xyxy", "cxcywh")
    ids, ignored = id_of_label[targets.labels], targets.ignored / extent
    return [
        {"class_labels": ids[image, :count], "boxes": boxes[image, :count], "ignored": ignored[image]}
        for image, count in enumerate(targets.counts.tolist())
    ]


def set_loss(original: FunctionType) -> Callable[..., Any]:
    """From one of transformers' loss functions, each of which builds a new criterion at every call."""
    criteria = {
        name: partial(_criterion, kind)
        for name, kind in original.__globals__.items()
        if isinstance(kind, type) and hasattr(kind, "get_loss")
    }
    return partial(_unless_diverged, WithGlobals(original, criteria))


def _unless_diverged(
    loss: Callable[..., Any],
    logits: Tensor,
    labels: Any,
    device: Any,
    boxes: Tensor,
    *more: Any,
    **options: Any,
) -> Any:
    """transformers would complain of the boxes' format. A loss that is no number tells the true cause."""
    if not boxes.isfinite().all():
        return boxes.sum() * torch.nan, {}, None
    return loss(logits, labels, device, boxes, *more, **options)


def _criterion(kind: type, *arguments: Any, **options: Any) -> Any:
    criterion = kind(*arguments, **options)
    use_kernels(criterion)
    criterion.get_loss = partial(_sparing_ignored, criterion.get_loss)
    return criterion


def _sparing_ignored(
    get_loss: Callable[..., Named], term: str, outputs: Named, labels: list[Named], pairs: Pairs, count: float
) -> Named:
    """A query that has no object, and lies on a crowd or a difficult one, is not taught to be background."""
    if "ignored" in labels[0]:  # A caller of the network itself has transformers' plain labels.
        boxes = ops.box_convert(outputs["pred_boxes"].detach().float(), "cxcywh", "xyxy")
        spared = lies_on_ignored(boxes, torch.stack([image["ignored"] for image in labels]))
        for image, (queries, _) in enumerate(pairs):
            spared[image, queries] = False
        logits = outputs["logits"]
        outputs = outputs | {"logits": logits.detach().where(spared.unsqueeze(2), logits)}
    return get_loss(term, outputs, labels, pairs, count)
