"""Which proposals a step trains on, and the classes and offsets that it wants of them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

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


class Offsets:
    """From a region P to a box G, each as centre and sides:

    t = weights * ((Gx - Px) / Pw, (Gy - Py) / Ph, ln(Gw / Pw), ln(Gh / Ph))

    Args:
        beta: Where the loss turns from a square into a line.
    """

    def __init__(self, weights: tuple[float, float, float, float], beta: float) -> None:
        self.coder = ops.BoxCoder(weights)
        self.beta = beta

    def loss(self, predicted: Tensor, regions: Tensor, truth: Tensor, foreground: Tensor) -> Tensor:
        """sum_foreground smoothL1(predicted - t), for tensors [B,S,4] and a mask [B,S].

        smoothL1(x) = x^2 / (2 beta) if |x| < beta, else |x| - beta / 2
        """
        wanted = self.coder.encode_single(truth, regions)
        error = (predicted.float() - wanted).where(foreground.unsqueeze(2), 0)
        return F.smooth_l1_loss(error, error.new_zeros(()).expand_as(error), reduction="sum", beta=self.beta)

    def apply(self, offsets: Tensor, regions: Tensor, image_size: tuple[int, int]) -> Tensor:
        """The boxes, cut to the image, that offsets [B,N,4] or [B,N,C,4] make of regions [B,N,4]."""
        boxes = self.coder.decode_single(offsets.flatten(2).flatten(0, 1), regions.flatten(0, 1))
        return ops.clip_boxes_to_image(boxes.reshape(offsets.shape), image_size)
