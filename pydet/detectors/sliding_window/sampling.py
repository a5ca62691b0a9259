"""The windows that a step trains on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pydet import ops
from pydet.detectors.proposals.sliding_windows import Pyramid
from pydet.nn.sampling import BACKGROUND, UNUSED, lies_on_ignored, take
from pydet.structures import Targets

NEGATIVE_BELOW_IOU = 0.4

_POSITIVE_FROM_IOU = 0.6


def sample_windows(
    targets: Targets, pyramid: Pyramid, size: Sequence[int], count: int
) -> tuple[Tensor, Tensor]:
    """Boxes [B,S,4] of the pyramid's shapes, and their classes [B,S]: 1 + a label, BACKGROUND or UNUSED.

    A quarter each lie on objects, near objects, anywhere, and on the hard negatives in `targets.proposals`.
    """
    quarter, device = count // 4, targets.boxes.device
    shape = len(targets), quarter
    # Each class in a picture is drawn equally often, however few its objects.
    alike = (targets.labels.unsqueeze(1) == targets.labels.unsqueeze(2)).sum(dim=2)
    objects = take(
        targets.boxes, torch.multinomial(targets.present / alike + 1e-9, quarter, replacement=True)
    )

    sides = pyramid.smallest * (pyramid.largest / pyramid.smallest) ** torch.rand(*shape, 1, device=device)
    centres = torch.rand(*shape, 2, device=device) * sides.new_tensor([size[1], size[0]])
    anywhere = torch.cat([centres - sides / 2, centres + sides / 2], dim=2)
    hard = _hard_negatives(targets, quarter)
    kinds = (objects, 0.1, 1.15), (objects, 0.6, 2.5), (anywhere, 0.0, 1.0), (hard, 0.1, 1.15)
    boxes = torch.cat(
        [
            _moved(_or_else(start, anywhere.roll(1, 1)), shift, zoom, pyramid.ratios)
            for start, shift, zoom in kinds
        ],
        dim=1,
    )

    matches = ops.match_anchors(targets.boxes, boxes, _POSITIVE_FROM_IOU, NEGATIVE_BELOW_IOU, True)
    background = (matches == ops.Matcher.BELOW_LOW_THRESHOLD) & ~lies_on_ignored(boxes, targets.ignored)
    others = torch.where(background, BACKGROUND, UNUSED)
    return boxes, torch.where(matches >= 0, take(targets.labels, matches.clamp(min=0)) + 1, others)


def _hard_negatives(targets: Targets, count: int) -> Tensor:
    """[B,count,4], drawn with repeats, and boxes of zeros for a picture that has none."""
    none = targets.boxes.new_zeros(1, 4)
    pools = [boxes if len(boxes) else none for boxes in targets.proposals or [none] * len(targets)]
    return torch.stack([boxes[torch.randint(len(boxes), (count,))] for boxes in pools])


def _or_else(boxes: Tensor, stand_ins: Tensor) -> Tensor:
    return boxes.where(ops.box_area(boxes).unsqueeze(2) > 0, stand_ins)


def _moved(boxes: Tensor, shift: float, zoom: float, ratios: Sequence[float]) -> Tensor:
    """Windows of about the boxes' areas, up to `shift` sides away and `zoom` times as large or small."""
    noise = 2 * torch.rand_like(boxes) - 1
    side = ops.box_area(boxes).sqrt().unsqueeze(2)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + shift * side * noise[..., :2]
    tallness = boxes.new_tensor(ratios)[torch.randint(len(ratios), boxes.shape[:2])].sqrt()
    half = side * zoom ** noise[..., 2:3] * torch.stack([1 / tallness, tallness], dim=2) / 2
    return torch.cat([centres - half, centres + half], dim=2)
