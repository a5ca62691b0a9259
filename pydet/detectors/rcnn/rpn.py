"""The region proposal network (Ren et al., 2015), which takes the place of selective search."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet import ops
from pydet.detectors.rcnn.region_targets import Offsets
from pydet.nn.losses import Mean
from pydet.nn.sampling import Selection, lies_on_ignored, select_regions, take
from pydet.structures import Targets
from pydet.structures.boxes import has_area

_POSITIVE_FROM_IOU = 0.7
_NEGATIVE_BELOW_IOU = 0.3
_SAMPLED_ANCHORS = 256
_POSITIVE_SHARE = 0.5
_NMS_IOU = 0.7
_LIKELY_MARGIN = 0.1
_SMALLEST_PROPOSAL = 1e-3
_REGRESSION = Offsets((1.0, 1.0, 1.0, 1.0), beta=1 / 9)


class AnchorOutputs(NamedTuple):
    """The anchors [N,4] of all levels, their logits [B,N] and offsets [B,N,4], and how many a level has."""

    anchors: Tensor
    logits: Tensor
    offsets: Tensor
    counts: list[int]

    def of_image(self, image: int) -> "AnchorOutputs":
        return self._replace(logits=self.logits[image, None], offsets=self.offsets[image, None])

    def likely_count(self) -> int:
        """How many anchors stand out from the background, which most of them lie on."""
        objectness = self.logits.float().sigmoid()
        return int((objectness > objectness.median() + _LIKELY_MARGIN).sum())


class RPNHead(nn.Module):
    """Gives each of the A anchors at each pixel of a map a logit, [B,HWA], and offsets, [B,HWA,4]."""

    def __init__(self, channels: int, anchor_count: int) -> None:
        super().__init__()
        self.window = nn.Conv2d(channels, channels, 3, padding=1)
        self.classifier = nn.Conv2d(channels, anchor_count, 1)
        self.regressor = nn.Conv2d(channels, anchor_count * 4, 1)
        for layer in self.window, self.classifier, self.regressor:
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> list[Tensor]:
        features = self.window(features).relu_()
        logits, offsets = (layer(features).permute(0, 2, 3, 1) for layer in (self.classifier, self.regressor))
        return [logits.flatten(1), offsets.flatten(1).unflatten(1, (-1, 4))]


class RegionProposalNetwork(nn.Module):
    """One head slides over every feature map. `sizes` has the anchors' sides for each of them."""

    shapes: Tensor

    def __init__(self, channels: int, sizes: Sequence[Sequence[float]], ratios: Sequence[float]) -> None:
        super().__init__()
        # In integers, which model.half() leaves alone.
        shapes = torch.stack([anchor_shapes(level, ratios) for level in sizes]).int()
        self.register_buffer("shapes", shapes, persistent=False)
        self.network = RPNHead(channels, self.shapes.shape[1])

    def forward(self, maps: Sequence[Tensor], padded_size: Sequence[int]) -> AnchorOutputs:
        logits, offsets = zip(*map(self.network, maps), strict=True)
        anchors = [
            tile_anchors(shapes, features.shape[2:], padded_size)
            for shapes, features in zip(self.shapes.float(), maps, strict=True)
        ]
        counts = [level.shape[0] for level in anchors]
        return AnchorOutputs(torch.cat(anchors), torch.cat(logits, dim=1), torch.cat(offsets, dim=1), counts)


@torch.no_grad()
def propose(outputs: AnchorOutputs, image_size: tuple[int, int], before_nms: int, after_nms: int) -> Tensor:
    """[B,P,4], best first and padded with zeros: each level's best anchors, moved, and thinned by NMS."""
    best, levels, first = [], [], 0
    for level, logits in enumerate(outputs.logits.split(outputs.counts, dim=1)):
        best.append(first + logits.topk(min(before_nms, logits.shape[1]), dim=1).indices)
        levels.append(torch.full_like(best[-1], level))
        first += logits.shape[1]
    index = torch.cat(best, dim=1)

    boxes = _REGRESSION.apply(take(outputs.offsets, index), outputs.anchors[index], image_size)
    scores = take(outputs.logits, index).float().sigmoid().where(has_area(boxes, _SMALLEST_PROPOSAL), 0)
    count = min(after_nms, index.shape[1])
    kept, _, _ = ops.nms_padded(
        boxes, scores, _NMS_IOU, labels=torch.cat(levels, dim=1), score_threshold=0.0, max_det=count
    )
    return take(boxes, kept.clamp(min=0)).where(kept.unsqueeze(2) >= 0, 0)


def sample_anchors(anchors: Tensor, targets: Targets) -> tuple[Selection, Tensor]:
    """Draws 256 anchors an image, up to half of them positive, and gives their objects' boxes [B,S,4].

    positive  IoU from 0.7 with an object, or an object's best anchor
    negative  IoU below 0.3 with every object
    """
    objects = ops.match_anchors(
        targets.boxes, anchors, _POSITIVE_FROM_IOU, _NEGATIVE_BELOW_IOU, allow_low_quality_matches=True
    )
    negative = (objects == ops.Matcher.BELOW_LOW_THRESHOLD) & ~lies_on_ignored(anchors, targets.ignored)
    selection = select_regions(objects >= 0, negative, _SAMPLED_ANCHORS, _POSITIVE_SHARE)
    return selection, take(targets.boxes, take(objects, selection.regions).clamp(min=0))


def proposal_loss(outputs: AnchorOutputs, targets: Targets) -> dict[str, Mean]:
    """L = logloss(p, p*) + p* smoothL1(t - t*), averaged over the drawn anchors. p* is 1 for a positive."""
    (index, filled, positive), truth = sample_anchors(outputs.anchors, targets)
    log_loss = F.binary_cross_entropy_with_logits(
        take(outputs.logits, index).float(), positive.float(), filled.float(), reduction="sum"
    )
    box_loss = _REGRESSION.loss(take(outputs.offsets, index), outputs.anchors[index], truth, positive)
    count = filled.sum()
    return {"rpn_object": Mean(log_loss, count), "rpn_box": Mean(box_loss, count)}


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> Tensor:
    """[ratios x sizes, 4]: boxes around the origin with area size^2 and height / width = ratio.

    Their corners are whole pixels, which weights from torchvision rely on.
    """
    tallness = torch.tensor(ratios, dtype=torch.float32).sqrt().unsqueeze(1)
    sides = torch.tensor(sizes, dtype=torch.float32)
    half = (torch.stack([sides / tallness, sides * tallness], dim=2).flatten(0, 1) / 2).round()
    return torch.cat([-half, half], dim=1)


def tile_anchors(shapes: Tensor, grid: Sequence[int], image_size: Sequence[int]) -> Tensor:
    """[rows x columns x A, 4]: `shapes` [A,4] at each cell of a grid that spans the image.

    They sit on a cell's top left corner, where padded convolutions centre its receptive field.
    """
    rows, columns = (
        torch.arange(cells, device=shapes.device) * (side // cells)
        for cells, side in zip(grid, image_size, strict=True)
    )
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return (torch.stack([x, y, x, y], dim=2).view(-1, 1, 4) + shapes).flatten(0, 1)
