"""A broad spread of shapes, to find where pydet's lead is smallest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from benchmarks import workloads as w
from benchmarks.problems import (
    Case,
    Iou,
    IouBackward,
    Match,
    Nms,
    Pyramid,
    Roi,
    RoiBackward,
    RotatedIou,
    RotatedNms,
    SoftNms,
)

KINDS = ("uniform", "identical", "nested", "thin", "mixed-size")


def all_cases(seed: int, device: torch.device) -> Iterator[Case]:
    for group in (
        iou_cases,
        nms_cases,
        padded_cases,
        match_cases,
        roi_cases,
        pyramid_cases,
        rotated_cases,
        soft_nms_cases,
    ):
        yield from group(w.rng(seed), device)


def iou_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    def boxes(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return w.objects(torch.Size(shape).numel(), g).reshape(*shape, 4).to(device, dtype)

    tiny = (1, 1), (3, 5), (17, 33)
    tall = (100_000, 1), (100_000, 3), (20_000, 9), (5000, 50)
    for n, m in (*tiny, *tall, *(shape[::-1] for shape in tall), (300, 300), (2500, 2500)):
        yield f"iou {n} x {m}", Iou(boxes(n), boxes(m))
    for b, n, m in ((1000, 1, 1), (512, 4, 4), (16, 100, 20), (8, 20, 8400)):
        yield f"iou batch {b} x {n} x {m}", Iou(boxes(b, n), boxes(b, m))
    for kind in ("", "generalized ", "distance ", "complete "):
        op = f"{kind.replace(' ', '_')}box_iou"
        yield (
            f"iou {kind}float64 500 x 500",
            Iou(boxes(500, dtype=torch.double), boxes(500, dtype=torch.double), op),
        )
        for n, m in ((5, 5), (20_000, 3), (500, 500)):
            if kind:
                yield f"iou {kind}{n} x {m}", Iou(boxes(n), boxes(m), op)
            yield f"iou {kind}backward {n} x {m}", IouBackward(boxes(n), boxes(m), op)


def nms_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    def case(
        n: int, threshold: float = 0.5, kind: str = "clustered", classes: int = 0, double: bool = False
    ) -> Case:
        truth = w.objects(min(n // 30 + 1, 60), g)
        boxes, scores, labels = (t.to(device) for t in w.candidates(n, truth, g, classes=max(classes, 1)))
        if kind != "clustered":
            boxes = w.boxes_of_kind(kind, n, g).to(device)
        if double:
            boxes, scores = boxes.double(), scores.double()
        name = (
            f"nms {n} {kind} at {threshold}" + f", {classes} classes" * bool(classes) + ", float64" * double
        )
        return name, Nms(boxes, scores, labels if classes else None, threshold)

    yield from (case(n) for n in (1, 2, 10, 50, 500, 5000, 100_000))
    yield from (case(n, threshold) for n in (100, 4000) for threshold in (0, 0.1, 0.3, 0.8, 0.95))
    for kind in KINDS:
        yield from (
            case(n, t, kind) for n, t in ((30, 0.5), (300, 0.5), (4000, 0), (4000, 0.5), (4000, 0.95))
        )
    yield from (case(100_000, 0.5, "identical"), case(100_000, 0, "uniform"), case(30_000, 0.5, "nested"))
    yield from (case(n, double=True) for n in (100, 5000))
    for n, classes in ((1, 1), (20, 5), (300, 80), (900, 5000), (5000, 1), (5000, 3), (10_000, 1203)):
        yield case(n, classes=classes)
    yield from (case(20_000, classes=3000), case(100_000, classes=80), case(5000, classes=20, double=True))


def padded_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    for b, n, classes, top in ((1, 10, 1, 300), (64, 100, 3, 10), (1, 8400, 80, 100), (4, 3000, 1, 3000)):
        images = [w.candidates(n, w.objects(20, g), g, classes=classes) for _ in range(b)]
        boxes, scores, labels = (torch.stack(column).to(device) for column in zip(*images, strict=True))
        yield f"nms padded {b} x {n}, top {top}", Nms(boxes, scores, None, 0.6, top)
        yield f"nms padded {b} x {n}, {classes} classes, top {top}", Nms(boxes, scores, labels, 0.6, top)
        dense = torch.stack([w.class_scores(*image[1:], classes, g) for image in images]).to(device)
        for lowest in (0.05, 0.9):
            name = f"nms padded {b} x {n} x {classes} above {lowest}, top {top}"
            yield name, Nms(boxes, dense, None, 0.6, top, lowest)


def match_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    pyramid = w.fpn_anchors()
    for n, m in (
        (1, 741),
        (20, 741),
        (1000, 741),
        (1, 15_000),
        (100, 15_000),
        (1000, 15_000),
        (1, None),
        (15, None),
    ):
        anchors = pyramid[-m:] if m else pyramid  # the coarsest levels, which still cover the image
        truth, shuffled = w.objects(n, g).to(device), anchors[torch.randperm(len(anchors), generator=g)]
        yield f"match {n} x {len(anchors)}", Match(truth, anchors.to(device))
        yield f"match {n} x {len(anchors)} shuffled", Match(truth, shuffled.to(device))
    truth, anchors = w.objects(160, g).to(device), pyramid[-15_000:].to(device)
    yield "match batch 8 x 20 x 15000", Match(truth.reshape(8, 20, 4), anchors)
    yield "match 20 x 15000 float64", Match(truth[:20].double(), anchors.double())
    for n in (5, 2000):
        yield f"match 20 x {n} proposals", Match(truth[:20], w.objects(n, g).to(device), 0.5, 0.5, False)


@dataclass(frozen=True)
class RoiShape:
    channels: int = 64
    rois: int = 100
    size: int = 7
    sampling_ratio: int = 2
    stride: int = 16
    images: int = 2
    dtype: torch.dtype = torch.float32
    last: bool = False

    def name(self, op: str) -> str:
        name = f"{self.rois} of {self.size}x{self.size} from {'x'.join(map(str, self.map))}"
        name += f", ratio {self.sampling_ratio}" * (op == "roi_align") + ", channels-last" * self.last
        return name + {torch.half: ", half", torch.double: ", float64"}.get(self.dtype, "")

    @property
    def map(self) -> tuple[int, int, int, int]:
        return self.images, self.channels, w.HEIGHT // self.stride, w.WIDTH // self.stride


def roi_shapes() -> Iterator[RoiShape]:
    """One thing at a time away from a typical shape, then some known corners."""
    typical = RoiShape()
    for last in (False, True):
        base = replace(typical, last=last)
        yield from (replace(base, channels=channels) for channels in (3, 8, 20, 64, 256))
        yield from (replace(base, rois=1), replace(base, rois=2000, channels=20))
        yield from (replace(base, dtype=torch.half), replace(base, stride=4, rois=10))
    yield from (replace(typical, channels=1), replace(typical, rois=10), replace(typical, stride=64))
    yield from (replace(typical, size=size, rois=40) for size in (1, 14, 28))
    yield from (replace(typical, sampling_ratio=ratio) for ratio in (-1, 1))
    yield replace(typical, dtype=torch.double)
    yield RoiShape(channels=256, rois=1, stride=4, images=1)
    yield RoiShape(channels=1, rois=1, size=1, stride=64, images=1)
    yield RoiShape(size=1, sampling_ratio=1, stride=4)
    yield RoiShape(size=1, sampling_ratio=-1)
    yield RoiShape(channels=1, rois=64, size=28, sampling_ratio=-1, stride=1, images=8)  # mask targets
    yield RoiShape(channels=3, rois=16, size=28, stride=1, images=1)  # crops of a photograph


def roi_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    @cache
    def noise(shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=g).to(device)

    for shape in roi_shapes():
        layout = torch.channels_last if shape.last else torch.contiguous_format
        features = noise(shape.map).to(shape.dtype).contiguous(memory_format=layout)
        rois = w.rois(shape.rois, shape.images, g, 400).to(device)
        common = features, rois, shape.size, 1 / shape.stride, shape.sampling_ratio, True
        for op in ("roi_align", "roi_pool") if shape.sampling_ratio == 2 else ("roi_align",):
            title = op.replace("_", " ")
            yield f"{title} {shape.name(op)}", Roi(op, *common)
            yield f"{title} backward {shape.name(op)}", RoiBackward(op, *common)


def pyramid_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    plain = [level.to(device) for level in w.pyramid(2, 64, g)]
    last = [level.contiguous(memory_format=torch.channels_last) for level in plain]
    for count, size, levels in ((1, 7, plain), (20, 14, plain), (200, 7, plain), (200, 7, last)):
        boxes = [w.objects(count, g, largest=600).to(device) for _ in range(2)]
        name = f"{2 * count} of {size}x{size}" + ", channels-last" * (levels is last)
        yield f"pyramid {name}", Pyramid(levels, boxes, size)
        yield f"pyramid forward and backward {name}", Pyramid(levels, boxes, size, training=True)


def rotated_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    def turned(boxes: Tensor) -> Tensor:
        return w.rotated(boxes, g).to(device)

    for n, m in ((1, 1), (17, 33), (20_000, 3), (3, 20_000)):
        yield f"rotated iou {n} x {m}", RotatedIou(turned(w.objects(n, g)), turned(w.objects(m, g)))
    for kind in ("nested", "thin"):
        boxes = turned(w.boxes_of_kind(kind, 300, g))
        yield f"rotated iou 300 x 300 {kind}", RotatedIou(boxes, boxes)
    for n in (10, 500):
        boxes, scores, _ = w.candidates(n, w.objects(n // 30 + 1, g), g)
        yield f"rotated nms {n}", RotatedNms(turned(boxes), scores.to(device), 0.5)


def soft_nms_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    for n in (10, 300, 4000):
        boxes, scores, _ = w.candidates(n, w.objects(n // 30 + 1, g), g)
        yield f"soft nms {n}", SoftNms(boxes.to(device), scores.to(device))
