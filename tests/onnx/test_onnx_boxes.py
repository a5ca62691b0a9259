"""IoU and NMS in ONNX Runtime against the kernels, at other sizes than they were exported with."""

import pytest
import torch
from exporting import EXPORTERS, exported
from torch.testing import assert_close

from pydet import ops
from tests.ops.inputs import INF, NAN, broken, clustered, degenerate, on_a_grid, rng, spoil

pytestmark = pytest.mark.parametrize("exporter", EXPORTERS)
MAKERS = [clustered, on_a_grid, degenerate, broken]


def tied_scores(shape, g):
    return spoil(torch.randint(-2, 6, shape, generator=g) / 10, g, [NAN, INF, -INF, -0.0])


def test_iou_matrices(exporter):
    def matrices(a, b):
        return [
            *(ops.box_iou(a, b, fmt) for fmt in ("xyxy", "xywh", "cxcywh")),
            ops.generalized_box_iou(a, b),
            ops.distance_box_iou(a, b),
            ops.complete_box_iou(a, b),
            ops.complete_box_iou(a.double(), b.half()),
            ops.box_iou(torch.stack([a, a + 1]), torch.stack([b, b])),
        ]

    g = rng()
    run = exported(exporter, matrices, [clustered(5, g), clustered(7, g)], [[0], [0]])
    for make in MAKERS:
        for rows, columns in [(40, 33), (1, 1), (0, 3), (3, 0)]:
            a, b = make(rows, g), make(columns, g)
            assert_close(run(a, b), matrices(a, b), rtol=0, atol=1e-6)


def test_pairs_and_losses(exporter):
    def values(a, b, logits, classes):
        return [
            *(ops.paired_box_iou(a, b, kind) for kind in ("iou", "giou", "diou", "ciou", "smaller", "first")),
            ops.paired_box_iou(a[:, None], b),
            ops.generalized_box_iou_loss(a, b),
            ops.complete_box_iou_loss(a, b, "sum"),
            ops.sigmoid_focal_loss(logits, classes),
            ops.sigmoid_focal_loss(logits, logits.cos().abs(), -1, 1.5, "sum"),
        ]

    def scene(make, count):
        return (
            make(count, g),
            make(count, g),
            30 * torch.randn(count, 3, generator=g),
            torch.randint(-2, 3, (count,), generator=g),
        )

    g = rng()
    run = exported(exporter, values, scene(clustered, 5), [[0]] * 4)
    for make in MAKERS:
        inputs = scene(make, 40)
        assert_close(run(*inputs), values(*inputs), equal_nan=True)


def test_nms_keeps_the_contract(exporter):
    def survivors(boxes, scores, labels):
        confident = scores > 0.15
        return [
            *(ops.nms(boxes, scores, threshold) for threshold in (0.0, 0.25, 0.5, 1.0)),
            ops.nms(boxes, scores.half(), 0.3, fmt="cxcywh"),
            ops.batched_nms(boxes, scores.double(), labels, 0.25),
            ops.batched_nms(boxes, scores, labels / 4, 0.25),
            ops.batched_nms(boxes[confident], scores[confident], labels[confident], 0.25),
        ]

    def scene(make, count):
        labels = torch.tensor([-3, 0, 1, 2**40])[torch.randint(4, (count,), generator=g)]
        return make(count, g), tied_scores((count,), g), labels

    g = rng()
    run = exported(exporter, survivors, scene(clustered, 9), [[0]] * 3)
    for make in MAKERS:
        for count in (0, 1, 50, 700):
            inputs = scene(make, count)
            assert_close(run(*inputs), survivors(*inputs))

    # Adding labels to the coordinates would leave no digits for the small boxes.
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 4], [0, 0, 1e5, 1e5]])
    assert run(boxes, torch.tensor([0.9, 0.8, 0.7]), torch.tensor([1200, 1200, 0]))[5].tolist() == [0, 2]


def test_padded_nms(exporter):
    def survivors(boxes, scores, labels):
        return [
            *ops.nms_padded(boxes, scores, 0.4, score_threshold=0.3, max_det=20),
            *ops.nms_padded(boxes, scores[..., 0], 0.4, max_det=300),
            *ops.nms_padded(boxes, scores[..., 0].half(), 0.2, labels=labels, score_threshold=0.3, max_det=7),
        ]

    def batch(make, images, count, classes):
        boxes = make(images * count, g).view(images, count, 4)
        labels = torch.randint(-2, 3, (images, count), generator=g)
        return boxes, tied_scores((images, count, classes), g), labels

    g = rng()
    run = exported(exporter, survivors, batch(clustered, 2, 9, 3), [[0, 1], [0, 1, 2], [0, 1]])
    for make in MAKERS:
        for sizes in [(3, 80, 5), (1, 1, 1), (2, 0, 3)]:
            inputs = batch(make, *sizes)
            assert_close(run(*inputs), survivors(*inputs))
