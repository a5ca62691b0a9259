"""The headline cases: each operator at the sizes that well-known detectors use."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks import workloads as w
from benchmarks.problems import (
    Case,
    Deformable,
    Iou,
    IouBackward,
    Match,
    Merge,
    Nms,
    Pyramid,
    Roi,
    RoiBackward,
    RotatedIou,
    RotatedNms,
    SoftNms,
)


def all_cases(seed: int, device: torch.device) -> Iterator[Case]:
    for group in (
        iou_cases,
        nms_cases,
        match_cases,
        roi_cases,
        pyramid_cases,
        rotated_cases,
        soft_nms_cases,
        merge_cases,
        deformable_cases,
    ):
        yield from group(w.rng(seed), device)


def iou_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    def boxes(n: int) -> Tensor:
        return w.objects(n, g).to(device)

    yield "iou 100 x 100", Iou(boxes(100), boxes(100))
    yield "iou 1000 x 1000", Iou(boxes(1000), boxes(1000))
    yield "iou 50 x anchors", Iou(boxes(50), w.fpn_anchors().to(device))
    yield "iou generalized 1000 x 1000", Iou(boxes(1000), boxes(1000), "generalized_box_iou")
    yield "iou backward 1000 x 1000", IouBackward(boxes(1000), boxes(1000))


def nms_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    def plain(n: int, truth: Tensor, threshold: float, jitter: float = 0.12) -> Nms:
        boxes, scores, _ = w.candidates(n, truth, g, jitter)
        return Nms(boxes.to(device), scores.to(device), None, threshold)

    def by_class(n: int, objects: int, threshold: float) -> Nms:
        boxes, scores, labels = w.candidates(n, w.objects(objects, g), g, classes=80)
        return Nms(boxes.to(device), scores.to(device), labels.to(device), threshold)

    aerial = w.objects(8000, g, 10_000, 10_000, largest=100)
    yield "nms 200", plain(200, w.objects(10, g), 0.5, jitter=0.08)
    yield "nms 2000 yolo", plain(2000, w.objects(40, g), 0.5)
    yield "nms 12000 rpn", plain(12_000, w.objects(300, g), 0.7, jitter=0.25)
    yield "nms 50000 aerial", plain(50_000, aerial, 0.5)
    yield "nms batched 1000, 80 classes", by_class(1000, 20, 0.5)
    yield "nms batched 30000, 80 classes", by_class(30_000, 100, 0.65)

    images = [w.candidates(8400, w.objects(40, g), g, classes=80) for _ in range(16)]
    boxes, scores, labels = (torch.stack(column).to(device) for column in zip(*images, strict=True))
    yield "nms padded 16 x 8400, top 300", Nms(boxes, scores, labels, 0.65, max_det=300)
    dense = torch.stack([w.class_scores(*image[1:], 80, g) for image in images]).to(device)
    yield "nms padded 16 x 8400 x 80, top 300", Nms(boxes, dense, None, 0.65, 300, score_threshold=0.25)


def match_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    anchors = w.fpn_anchors().to(device)
    for n in (7, 50, 200):
        yield f"match {n} objects", Match(w.objects(n, g).to(device), anchors)


def roi_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    fine = torch.randn(2, 256, 100, 152, generator=g).to(device)
    coarse = torch.randn(1, 512, 50, 76, generator=g).to(device)
    last = fine.contiguous(memory_format=torch.channels_last)
    small, large = w.rois(1024, 2, g, 224).to(device), w.rois(300, 1, g, 500).to(device)
    align, pool = (7, 1 / 8, 2, True), (7, 1 / 16)

    yield "roi align 1024", Roi("roi_align", fine, small, *align)
    yield "roi align 1024 channels-last", Roi("roi_align", last, small, *align)
    yield "roi align 1024 half", Roi("roi_align", fine.half(), small, *align)
    yield "roi align 300 adaptive", Roi("roi_align", coarse, large, *pool)
    yield "roi align 10", Roi("roi_align", fine, small[:10], *align)
    yield "roi align backward", RoiBackward("roi_align", fine, small, *align)
    yield "roi pool 300", Roi("roi_pool", coarse, large, *pool)
    yield "roi pool backward", RoiBackward("roi_pool", coarse, large, *pool)
    if device.type == "cuda":  # the CPU kernels are always deterministic
        yield (
            "roi align backward deterministic",
            RoiBackward("roi_align", fine, small, *align, deterministic=True),
        )
        yield (
            "roi pool backward deterministic",
            RoiBackward("roi_pool", coarse, large, *pool, deterministic=True),
        )


def pyramid_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    levels = [level.to(device) for level in w.pyramid(2, 256, g)]
    boxes = [w.objects(512, g, largest=600).to(device) for _ in range(2)]
    yield "pyramid 1024", Pyramid(levels, boxes)
    yield "pyramid 1024 forward and backward", Pyramid(levels, boxes, training=True)


def rotated_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    rows, columns = (w.rotated(w.objects(1000, g), g).to(device) for _ in range(2))
    yield "rotated iou 1000 x 1000", RotatedIou(rows, columns)
    boxes, scores, _ = w.candidates(2000, w.objects(40, g), g)
    yield "rotated nms 2000", RotatedNms(w.rotated(boxes, g).to(device), scores.to(device), 0.5)


def soft_nms_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    boxes, scores, _ = w.candidates(2000, w.objects(40, g), g)
    yield "soft nms 2000", SoftNms(boxes.to(device), scores.to(device))


def merge_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    boxes, scores, _ = w.candidates(5000, w.objects(100, g), g)
    yield "merge 5000", Merge(boxes.to(device), scores.to(device), 0.5)


def deformable_cases(g: torch.Generator, device: torch.device) -> Iterator[Case]:
    """A layer of Deformable DETR's encoder on a picture of 480 x 640."""
    shapes = [(60, 80), (30, 40), (15, 20), (8, 10)]
    value, locations, weights = (tensor.to(device) for tensor in w.deformable_encoder(shapes, g))
    yield "deformable attention", Deformable(value, shapes, locations, weights)
    yield "deformable attention forward and backward", Deformable(value, shapes, locations, weights, True)
