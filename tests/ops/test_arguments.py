"""A wrong argument is a ValueError that names it and says what it was."""

import inspect

import pytest
import torch

from pydet import ops

from . import torchvision_ops as tv
from .inputs import INF, NAN


class Shape(tuple):
    """Stands for a tensor of zeros on the device under test."""

    dtype = torch.float32


class Integers(Shape):
    dtype = torch.int64


def shape(*sizes):
    return Shape(sizes)


def integers(*sizes):
    return Integers(sizes)


PAIR = {"boxes1": shape(3, 4), "boxes2": shape(3, 4)}
NMS = {"boxes": shape(3, 4), "scores": shape(3), "iou_threshold": 0.5}
ROI = {"input": shape(1, 2, 4, 4), "boxes": shape(3, 5), "output_size": 2}
PREDICTED = {
    "truth": shape(2, 3, 4),
    "labels": integers(2, 3),
    "points": shape(5, 2),
    "boxes": shape(2, 5, 4),
    "scores": shape(2, 5, 7),
    "counts": integers(2),
}
ANCHORED = {"truth": shape(2, 3, 4), "anchors": shape(5, 4), "level_sizes": [4, 1]}
GOOD = {
    "assign_task_aligned": PREDICTED,
    "assign_simota": {**PREDICTED, "strides": shape(5)},
    "assign_atss": ANCHORED,
    "assign_fcos": ANCHORED,
    "linear_assignment": {"cost": shape(2, 3, 4), "counts": integers(2)},
    "paired_box_iou": {"a": shape(3, 4), "b": shape(3, 4)},
    "sigmoid_focal_loss": {"inputs": shape(3, 2), "targets": integers(3)},
    "box_iou": PAIR,
    "generalized_box_iou": PAIR,
    "distance_box_iou": PAIR,
    "complete_box_iou_loss": PAIR,
    "nms": NMS,
    "soft_nms": {**NMS, "labels": integers(3)},
    "merge_boxes": {**NMS, "labels": integers(3)},
    "batched_nms": {**NMS, "idxs": integers(3)},
    "nms_padded": {**NMS, "boxes": shape(2, 3, 4), "scores": shape(2, 3), "labels": integers(2, 3)},
    "match_anchors": {
        "truth": shape(2, 3, 4),
        "anchors": shape(5, 4),
        "high_threshold": 0.7,
        "low_threshold": 0.3,
        "counts": integers(2),
    },
    "roi_align": ROI,
    "roi_pool": ROI,
    "box_area": {"boxes": shape(3, 4)},
    "box_convert": {"boxes": shape(3, 4), "in_fmt": "xyxy", "out_fmt": "xywh"},
    "clip_boxes_to_image": {"boxes": shape(3, 4), "size": (4, 4)},
    "remove_small_boxes": {"boxes": shape(3, 4), "min_size": 1},
}
BAD = [
    ("assign_task_aligned", "truth", shape(3, 4)),
    ("assign_task_aligned", "labels", integers(2, 4)),
    ("assign_task_aligned", "points", shape(5, 4)),
    ("assign_task_aligned", "boxes", shape(2, 6, 4)),
    ("assign_task_aligned", "scores", shape(2, 5)),
    ("assign_task_aligned", "counts", integers(3)),
    ("assign_task_aligned", "topk", 0),
    ("assign_task_aligned", "alpha", -1),
    ("assign_task_aligned", "beta", NAN),
    ("assign_simota", "strides", shape(4)),
    ("assign_simota", "radius", INF),
    ("assign_simota", "iou_weight", -1),
    ("assign_atss", "anchors", shape(1, 5, 4)),
    ("assign_atss", "level_sizes", [4, 2]),
    ("assign_atss", "level_sizes", [6, -1]),
    ("assign_atss", "topk", 1025),
    ("assign_fcos", "level_sizes", []),
    ("assign_fcos", "level_sizes", [5] + [0] * 16),
    ("linear_assignment", "cost", shape(4)),
    ("linear_assignment", "counts", integers(1)),
    ("paired_box_iou", "b", shape(3, 5)),
    ("paired_box_iou", "kind", "second"),
    ("sigmoid_focal_loss", "targets", shape(3)),
    ("sigmoid_focal_loss", "targets", integers(2)),
    ("sigmoid_focal_loss", "alpha", 1.5),
    ("sigmoid_focal_loss", "gamma", -1),
    ("sigmoid_focal_loss", "reduction", "max"),
    ("box_iou", "boxes1", shape(3, 5)),
    ("box_iou", "boxes2", shape(4)),
    ("box_iou", "boxes2", shape(2, 3, 3)),
    ("box_iou", "fmt", "yxyx"),
    ("distance_box_iou", "eps", -1),
    ("distance_box_iou", "eps", NAN),
    ("complete_box_iou_loss", "boxes1", shape(3, 5)),
    ("complete_box_iou_loss", "eps", -1),
    ("complete_box_iou_loss", "reduction", "max"),
    ("nms", "boxes", shape(3, 5)),
    ("nms", "boxes", shape(1, 3, 4)),
    ("nms", "scores", shape(2)),
    ("nms", "scores", shape(3, 1)),
    ("nms", "iou_threshold", -0.1),
    ("nms", "iou_threshold", 1.5),
    ("nms", "iou_threshold", NAN),
    ("nms", "fmt", "yxyx"),
    ("nms", "overlap", "giou"),
    ("generalized_box_iou", "fmt", "cxcywhr"),
    ("merge_boxes", "boxes", shape(3, 5)),
    ("merge_boxes", "scores", shape(2)),
    ("merge_boxes", "labels", integers(2)),
    ("merge_boxes", "iou_threshold", 1.5),
    ("merge_boxes", "overlap", "giou"),
    ("merge_boxes", "method", "mean"),
    ("soft_nms", "boxes", shape(3, 5)),
    ("soft_nms", "scores", shape(2)),
    ("soft_nms", "labels", integers(2)),
    ("soft_nms", "labels", shape(3, 1)),
    ("soft_nms", "method", "hard"),
    ("soft_nms", "sigma", 0),
    ("soft_nms", "sigma", NAN),
    ("soft_nms", "iou_threshold", 1.5),
    ("soft_nms", "score_threshold", -1),
    ("soft_nms", "score_threshold", NAN),
    ("box_convert", "out_fmt", "xywhr"),
    ("batched_nms", "idxs", integers(2)),
    ("batched_nms", "idxs", integers(3, 1)),
    ("nms_padded", "boxes", shape(3, 4)),
    ("nms_padded", "scores", shape(2, 4)),
    ("nms_padded", "scores", shape(1, 3)),
    ("nms_padded", "labels", integers(2, 4)),
    ("nms_padded", "iou_threshold", 2),
    ("nms_padded", "score_threshold", NAN),
    ("nms_padded", "max_det", -1),
    ("nms_padded", "overlap", "giou"),
    ("match_anchors", "truth", shape(2, 3, 5)),
    ("match_anchors", "anchors", shape(4)),
    ("match_anchors", "anchors", shape(3, 5, 4)),
    ("match_anchors", "counts", integers(3)),
    ("match_anchors", "low_threshold", 0.8),
    ("match_anchors", "high_threshold", NAN),
    ("roi_align", "sampling_ratio", 1025),
    *[
        (name, argument, value)
        for name in ("roi_align", "roi_pool")
        for argument, value in [
            ("input", shape(2, 4, 4)),
            ("boxes", shape(3, 4)),
            ("output_size", 0),
            ("output_size", -2),
            ("output_size", [2, 2, 2]),
            ("spatial_scale", 0),
            ("spatial_scale", INF),
            ("spatial_scale", NAN),
            ("memory_format", torch.channels_last_3d),
        ]
    ],
    ("box_area", "boxes", shape(3, 3)),
    ("box_area", "fmt", "yxyx"),
    ("box_convert", "in_fmt", "yxyx"),
    ("box_convert", "out_fmt", "yxyx"),
    ("clip_boxes_to_image", "boxes", shape(3, 5)),
    ("remove_small_boxes", "boxes", shape(3, 3)),
]


def tensors_for(arguments, device):
    return {
        name: torch.zeros(value, dtype=value.dtype, device=device) if isinstance(value, Shape) else value
        for name, value in arguments.items()
    }


@pytest.mark.parametrize(("name", "argument", "value"), BAD, ids=str)
def test_one_wrong_argument(device, name, argument, value):
    op = getattr(ops, name)
    op(**tensors_for(GOOD[name], device))
    with pytest.raises(ValueError, match=argument) as error:
        op(**tensors_for({**GOOD[name], argument: value}, device))
    assert str(list(value) if isinstance(value, Shape) else value) in str(error.value)


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("box_iou", {"boxes1": shape(2, 3, 4), "boxes2": shape(5, 3, 4)}, r"boxes1, \[2\].*boxes2, \[5\]"),
        ("complete_box_iou_loss", {"boxes2": shape(2, 4)}, r"boxes1, \[3\].*boxes2, \[2\]"),
        ("box_iou", {"fmt": "cxcywhr"}, r"boxes1.*5\].*\[3, 4\]"),
        ("box_iou", {"fmt": "xywhr", "boxes1": shape(3, 5)}, r"boxes2.*5\].*\[3, 4\]"),
        ("box_area", {"fmt": "xyxyxyxy"}, r"boxes.*8\].*\[3, 4\]"),
        ("nms", {"fmt": "cxcywhr"}, r"boxes.*5\].*\[3, 4\]"),
        ("nms", {"fmt": "xyxyxyxy", "boxes": shape(3, 5)}, r"boxes.*8\].*\[3, 5\]"),
        ("nms", {"fmt": "cxcywhr", "boxes": shape(3, 5), "overlap": "diou"}, "overlap.*diou"),
        ("nms_padded", {"scores": shape(2, 3, 5)}, "labels"),
        ("nms_padded", {"labels": shape(2, 3)}, "labels"),
        ("match_anchors", {"counts": shape(2)}, "counts"),
        ("roi_align", {"input": integers(1, 2, 4, 4)}, "input"),
    ],
)
def test_arguments_that_do_not_go_together(device, name, changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        getattr(ops, name)(**tensors_for({**GOOD[name], **changes}, device))


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("box_iou", "boxes2"),
        ("complete_box_iou_loss", "boxes2"),
        ("nms", "scores"),
        ("batched_nms", "idxs"),
        ("nms_padded", "labels"),
        ("soft_nms", "labels"),
        ("merge_boxes", "labels"),
        ("match_anchors", "counts"),
        ("roi_align", "boxes"),
        ("roi_pool", "boxes"),
        ("assign_task_aligned", "points"),
        ("assign_simota", "strides"),
        ("assign_atss", "anchors"),
        ("linear_assignment", "counts"),
        ("sigmoid_focal_loss", "targets"),
    ],
)
def test_tensors_on_two_devices(device, name, argument):
    arguments = tensors_for(GOOD[name], device)
    arguments[argument] = arguments[argument].to("meta" if device == "cpu" else "cpu")
    with pytest.raises(ValueError, match="must be on the device of"):
        getattr(ops, name)(**arguments)


def test_a_list_of_boxes_names_the_wrong_entry():
    with pytest.raises(ValueError, match=r"boxes\[1\].*\[2, 5\]"):
        ops.roi_align(torch.zeros(2, 1, 4, 4), [torch.zeros(2, 4), torch.zeros(2, 5)], 2)


def test_matcher_and_coder():
    with pytest.raises(ValueError, match=r"low_threshold.*0\.7"):
        ops.Matcher(0.3, 0.7)
    with pytest.raises(ValueError, match=r"match_quality_matrix.*\[3\]"):
        ops.Matcher(0.7, 0.3)(torch.zeros(3))
    coder, boxes = ops.BoxCoder((1.0, 1.0, 1.0, 1.0)), torch.zeros(3, 4)
    with pytest.raises(ValueError, match=r"rel_codes.*\[2, 4\]"):
        coder.decode(boxes[:2], [boxes])
    with pytest.raises(ValueError, match=r"\[3, 1\].*\[1, 3\]"):
        coder.encode([boxes, boxes[:1]], [boxes[:1], boxes])


OWN_NAMES = {
    "assign_atss",
    "assign_fcos",
    "assign_simota",
    "assign_task_aligned",
    "deformable_attention",
    "linear_assignment",
    "paired_box_iou",
    "match_anchors",
    "merge_boxes",
    "multiscale_roi_align",
    "nms_padded",
    "reference",
    "soft_nms",
}


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - OWN_NAMES))
def test_signatures_begin_as_torchvisions_do(name):
    def parameters(module):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert parameters(ops)[: len(parameters(tv))] == parameters(tv)
