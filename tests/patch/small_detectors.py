"""torchvision's five detectors at a size that runs in a moment, and a way to see which kernels ran."""

import contextlib
from collections import OrderedDict

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign

CHANNELS, CLASSES, SIDE = 32, 4, 96
LEVELS = ["0", "1", "2"]
SIZE = {"min_size": SIDE, "max_size": 2 * SIDE}


class Pyramid(nn.Module):
    """Maps at strides 4, 8 and 16."""

    out_channels = CHANNELS

    def __init__(self):
        super().__init__()
        steps = [nn.Conv2d(3, CHANNELS, 4, 4), *(nn.Conv2d(CHANNELS, CHANNELS, 2, 2) for _ in range(2))]
        self.steps = nn.ModuleList(steps)

    def forward(self, x) -> dict[str, torch.Tensor]:
        maps = OrderedDict()
        for level, step in enumerate(self.steps):
            x = step(x).tanh()
            maps[str(level)] = x
        return maps


def _anchors(ratios=(0.5, 1.0, 2.0)):
    return AnchorGenerator(((12,), (24,), (48,)), (ratios,) * 3)


def _pooler(size):
    return MultiScaleRoIAlign(LEVELS, size, 2, canonical_scale=40)  # so that every level gets regions


def _two_stage_parts():
    return SIZE | {
        "rpn_anchor_generator": _anchors(),
        # Past 1,000 candidates torchvision puts tied scores in no fixed order, and would sample other ones.
        "rpn_pre_nms_top_n_train": 300,
        "rpn_pre_nms_top_n_test": 300,
        "rpn_post_nms_top_n_train": 100,
        "rpn_post_nms_top_n_test": 50,
        "box_roi_pool": _pooler(3),
        "box_head": TwoMLPHead(CHANNELS * 9, 32),
        "box_predictor": FastRCNNPredictor(32, CLASSES),
        "box_batch_size_per_image": 32,
        "box_detections_per_img": 20,
    }


BUILDERS = {
    "faster_rcnn": lambda: detection.FasterRCNN(Pyramid(), **_two_stage_parts()),
    "mask_rcnn": lambda: detection.MaskRCNN(
        Pyramid(),
        mask_roi_pool=_pooler(4),
        mask_head=MaskRCNNHeads(CHANNELS, [8], 1),
        mask_predictor=MaskRCNNPredictor(8, 8, CLASSES),
        **_two_stage_parts(),
    ),
    "retinanet": lambda: detection.RetinaNet(
        Pyramid(), CLASSES, anchor_generator=_anchors(), score_thresh=0.0, topk_candidates=60, **SIZE
    ),
    "fcos": lambda: detection.FCOS(
        Pyramid(), CLASSES, anchor_generator=_anchors((1.0,)), score_thresh=0.0, topk_candidates=60, **SIZE
    ),
    "ssd": lambda: detection.ssd.SSD(
        _with(Pyramid(), out_channels=[CHANNELS] * 3),
        DefaultBoxGenerator([[2]] * 3),
        (SIDE, SIDE),
        CLASSES,
        topk_candidates=60,
    ),
}


def _with(module, **attributes):
    vars(module).update(attributes)
    return module


def build(name, device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    return BUILDERS[name]().to(device, dtype)


def batch(device="cpu", dtype=torch.float32):
    """Three images of differing shapes and their targets. The last shows nothing."""
    g = torch.Generator().manual_seed(0)
    images, targets = [], []
    for width, count in [(SIDE, 4), (SIDE + 32, 2), (SIDE, 0)]:
        corner = 40 * torch.rand(count, 2, generator=g)
        boxes = torch.cat([corner, corner + 10 + 45 * torch.rand(count, 2, generator=g)], 1)
        target = {
            "boxes": boxes.to(dtype),
            "labels": torch.randint(1, CLASSES, (count,), generator=g),
            "masks": torch.randint(2, (count, SIDE, width), generator=g, dtype=torch.uint8),
        }
        images.append(torch.rand(3, SIDE, width, generator=g).to(device, dtype))
        targets.append({name: value.to(device) for name, value in target.items()})
    return images, targets


def losses_and_gradients(model, images, targets):
    model.train().zero_grad()
    torch.manual_seed(1)  # the samplers draw anchors and proposals at random
    losses = model(images, targets)
    sum(losses.values()).backward()
    return losses, {name: parameter.grad for name, parameter in model.named_parameters()}


@torch.no_grad()
def detections(model, images):
    return model.eval()(images)


@contextlib.contextmanager
def ops_called():
    """Gives a set that afterwards holds pydet's ops that ran, and torchvision's with that prefix."""
    names = set()
    with torch.autograd.profiler.profile() as profile:  # unlike a dispatch mode, it changes no call's path
        yield names
    seen = {event.name() for event in profile.kineto_results.events()}
    names.update(
        name.removeprefix("pydet::") for name in seen if name.startswith(("pydet::", "torchvision::"))
    )
