"""Which proposals a step trains on, and what it wants of them. All three generations draw them alike."""

from typing import NamedTuple

import torch
from torch import Tensor

from pydet import ops
from pydet.nn.sampling import BACKGROUND, UNUSED, lies_on_ignored, select_regions, take
from pydet.structures import Targets
from pydet.structures.boxes import has_area

_FOREGROUND_FROM_IOU = 0.5


class RegionTargets(NamedTuple):
    """The regions [B,S,4] of a step, their classes u [B,S] or UNUSED, and their objects' boxes [B,S,4]."""

    regions: Tensor
    classes: Tensor
    boxes: Tensor


def sample_regions(
    proposals: Tensor, targets: Targets, count: int, foreground_share: float, background_from: float
) -> RegionTargets:
    """Draws `count` an image from proposals [B,P,4] and the true boxes, by their highest IoU with an object.

    foreground  from 0.5
    background  in [background_from, 0.5), and below that if there is too little
    """
    regions = torch.cat([proposals, targets.boxes], dim=1)
    objects = ops.match_anchors(targets.boxes, regions, _FOREGROUND_FROM_IOU, background_from)
    usable = has_area(regions) & ~lies_on_ignored(regions, targets.ignored)
    index, filled, foreground = select_regions(
        objects >= 0,
        usable & (objects == ops.Matcher.BETWEEN_THRESHOLDS),
        count,
        foreground_share,
        reserve=usable & (objects == ops.Matcher.BELOW_LOW_THRESHOLD),
    )
    objects = take(objects, index).clamp(min=0)
    classes = (take(targets.labels, objects) + 1).where(foreground, BACKGROUND).where(filled, UNUSED)
    return RegionTargets(take(regions, index), classes, take(targets.boxes, objects))
