"""Each detector at a size that trains in seconds, with nothing to download."""

import math
from dataclasses import replace
from pathlib import Path

import torch

from pydet.catalogue import detector_class
from pydet.data.shapes import generate_shapes

_BACKBONE = {"backbone": "test_resnet", "size": 64}
_REGIONS = {**_BACKBONE, "width": 24, "dense": 64, "regions": 24}
_SEARCH = {"search": "single", "search_size": 64, "proposals": 24}
SETTINGS = {
    "yolo": {**_BACKBONE, "width": 24, "strides": (8, 16), "mosaic": 0.0},
    "faster-rcnn": {
        **_REGIONS,
        "strides": (8,),
        "anchor_sizes": ((14, 22),),
        "anchor_ratios": (1,),
        "proposals": 30,
    },
    "fast-rcnn": {**_REGIONS, **_SEARCH, "strides": (8,)},
    "rcnn": {**_BACKBONE, **_SEARCH, "warp": 32, "dense": 32, "regions": 8},
    "sliding-window": {"size": 64, "window": 24, "width": 8, "dense": 32, "windows": 32},
    "localizer": {**_BACKBONE, "width": 24, "strides": (8,)},
    "landmarks": {
        **_BACKBONE,
        "size": 32,
        "width": 24,
        "strides": (4, 8),
        "points": ("top", "left", "right"),
    },
}
CLASSES = "circle", "square", "triangle"


def tiny(kind, classes=CLASSES, **changes):
    torch.manual_seed(0)
    return detector_class(kind)(classes, pretrained=False, **SETTINGS[kind] | changes)


def stored(kind):
    """The checkpoint of a tiny model that has been trained on `shapes`."""
    # The first by name: the order of a folder's listing differs between file systems.
    return min((Path(__file__).parent / "stored").glob(f"*/{kind}.safetensors"))


def assert_same_detections(found, wanted, pixels=0.05):
    """In any order, since scores that nearly tie may change places."""
    assert len(found) == len(wanted)
    rows = [
        torch.cat([some.boxes, 100 * some.scores[:, None], some.labels[:, None].float()], dim=1)
        for some in (found, wanted)
    ]
    if len(found):
        assert torch.cdist(*rows, p=math.inf).amin(dim=0).max() < pixels
    torch.testing.assert_close(found.keypoints, wanted.keypoints, rtol=0, atol=pixels)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def shapes(count, objects=(0, 2)):
    """Each count gives other pictures. A triangle's corners are its keypoints, and other shapes have none."""
    data = generate_shapes(count, size=64, seed=count, objects=objects)
    return replace(
        data, samples=[_with_corners(sample) for sample in data], keypoint_names=("top", "left", "right")
    )


def _with_corners(sample):
    x1, y1, x2, y2 = sample.boxes.T
    points = torch.stack([(x1 + x2) / 2, y1, x1, y2, x2, y2], dim=1).view(-1, 3, 2)
    return replace(sample, keypoints=points.where((sample.labels == 2).view(-1, 1, 1), math.nan))
