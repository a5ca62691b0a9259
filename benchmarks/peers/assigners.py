"""Other libraries' assigners. Each function prepares a batch, and returns a call that gives the index [B, N].

They are installed by hand; see docs/benchmarks.md. Without its library, a function raises ImportError.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.dense_heads import Batch
from pydet import ops

Call = Callable[[], Tensor]


def ultralytics_task_aligned(batch: Batch) -> Call:
    """It is under the AGPL, so it is only ever timed."""
    with tempfile.TemporaryDirectory() as settings:
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
        os.environ.update(offline, YOLO_CONFIG_DIR=settings)
        from ultralytics.utils.tal import TaskAlignedAssigner

    assigner = TaskAlignedAssigner(topk=13, num_classes=batch.scores.shape[2], alpha=1.0, beta=6.0)
    labels = batch.labels[..., None].float()

    def call() -> Tensor:
        *_, is_positive, index = assigner(
            batch.scores, batch.boxes, batch.points, labels, batch.truth, torch.ones_like(labels)
        )
        return index.where(is_positive.bool(), -1)

    return call


def yolox_simota(batch: Batch) -> Call:
    from yolox import models

    head = next(value for name, value in vars(models).items() if name.lower() == "yoloxhead")(
        batch.scores.shape[2]
    )
    truth, boxes = (ops.box_convert(corners, "xyxy", "cxcywh") for corners in (batch.truth, batch.boxes))
    x, y = (batch.points / batch.strides[:, None] - 0.5).T[:, None]
    logits, objectness = batch.scores.logit(), torch.full_like(batch.scores[..., :1], 30)

    def call() -> Tensor:
        index = torch.full(batch.boxes.shape[:2], -1)
        for image, labels in enumerate(batch.labels):
            arguments = (truth[image], labels, boxes[image], batch.strides[None], x, y, logits, objectness)
            _, is_positive, _, objects, _ = head.get_assignments(image, len(labels), *arguments)
            index[image, is_positive] = objects
        return index

    return call


def mmdetection_atss(batch: Batch) -> Call:
    assigner, anchors = _mmdetection("ATSSAssigner", topk=9), _instances(priors=batch.squares())
    return lambda: torch.stack(
        [assigner.assign(anchors, batch.level_sizes, objects).gt_inds - 1 for objects in _objects(batch)]
    )


def mmdetection_task_aligned(batch: Batch) -> Call:
    assigner, anchors = _mmdetection("TaskAlignedAssigner", topk=13), batch.squares()
    predictions = [
        _instances(priors=anchors, bboxes=boxes, scores=scores)
        for boxes, scores in zip(batch.boxes, batch.scores, strict=True)
    ]
    return lambda: torch.stack(
        [assigner.assign(*pair).gt_inds - 1 for pair in zip(predictions, _objects(batch), strict=True)]
    )


def _mmdetection(name: str, **options: Any) -> Any:
    """The assigners need none of the compiled operators that mmcv-lite lacks, nor its old version."""
    import mmcv

    for module in (
        "mmcv.ops",
        *(
            f"mmcv.ops.{part}"
            for part in (
                "nms",
                "carafe",
                "roi_align",
                "modulated_deform_conv",
                "merge_cells",
                "deform_conv",
                "multi_scale_deform_attn",
            )
        ),
    ):
        sys.modules.setdefault(module, mock.MagicMock())
    with mock.patch.object(mmcv, "__version__", "2.1.0"):
        from mmdet.models.task_modules import assigners
    return getattr(assigners, name)(iou_calculator={"type": "mmdet.BboxOverlaps2D"}, **options)


def _instances(**fields: Tensor) -> Any:
    from mmengine.structures import InstanceData

    return InstanceData(**fields)


def _objects(batch: Batch) -> list[Any]:
    return [
        _instances(bboxes=boxes, labels=labels)
        for boxes, labels in zip(batch.truth, batch.labels, strict=True)
    ]
