"""Calls of `torchvision.ops` that worked before the patch give the same under it."""

import numpy as np
import pytest
import torch
from small_detectors import ops_called
from torch.testing import assert_close
from torchvision import ops, tv_tensors

import pydet
from tests.ops.inputs import clustered, regions, rng


class Inputs:
    def __init__(self, device):
        g = rng()
        features = torch.randn(2, 3, 12, 10, generator=g)
        self.rois = regions(9, features, g).to(device)
        self.features = features.to(device).requires_grad_()
        self.boxes = clustered(40, g).to(device)
        self.scores = torch.rand(40, generator=g).to(device)
        self.logits = (3 * torch.randn(40, 3, generator=g)).to(device).requires_grad_()
        self.soft = torch.rand(40, 3, generator=g).to(device)
        self.labels = torch.randint(3, (40,), generator=g).to(device)

    def gradient(self, pooled):
        return pooled, torch.autograd.grad(pooled.square().sum(), self.features)

    def focal(self, targets, **options):
        loss = ops.sigmoid_focal_loss(self.logits, targets, **options)
        return loss, torch.autograd.grad(loss.sum(), self.logits)

    def box_loss(self, function, **options):
        moved = (self.boxes + self.logits.detach()[:, :1]).requires_grad_()
        loss = function(moved, self.boxes, **options)
        return loss, torch.autograd.grad(loss.sum(), moved)


def tagged(boxes):
    return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(300, 300))


def quantized(values):
    return torch.quantize_per_tensor(values.detach().cpu(), 1 / 8, 128, torch.quint8)


TAKEN_OVER = {
    "nms by keywords": lambda x: ops.nms(scores=x.scores, iou_threshold=np.float32(0.5), boxes=x.boxes),
    "nms with a tensor threshold": lambda x: ops.nms(x.boxes, x.scores, torch.tensor(0.5)),
    "nms as an op": lambda x: torch.ops.torchvision.nms(x.boxes, x.scores, 0.5),
    "nms by class": lambda x: ops.batched_nms(x.boxes, x.scores, idxs=x.labels, iou_threshold=0.3),
    "nms by classes on the host": lambda x: ops.batched_nms(x.boxes, x.scores, x.labels.cpu(), 0.3),
    "nms with one class for all": lambda x: ops.batched_nms(x.boxes, x.scores, x.labels[:1], 0.3),
    "box_iou by keywords": lambda x: ops.box_iou(boxes2=x.boxes[:5], boxes1=x.boxes, fmt="cxcywh"),
    "box_iou of integers": lambda x: ops.box_iou(x.boxes.long(), x.boxes.long().view(2, 20, 4)),
    "box_iou of BoundingBoxes": lambda x: ops.box_iou(tagged(x.boxes), tagged(x.boxes)),
    "box_iou generalized": lambda x: ops.generalized_box_iou(x.boxes, x.boxes.double()),
    "box_iou distance": lambda x: ops.distance_box_iou(x.boxes, x.boxes, eps=1e-6),
    "box_iou complete": lambda x: ops.complete_box_iou(x.boxes, x.boxes + 1),
    "sigmoid_focal_loss by default": lambda x: x.focal(x.soft.round()),
    "sigmoid_focal_loss of soft targets": lambda x: x.focal(x.soft, alpha=-1, gamma=1.5, reduction="mean"),
    "sigmoid_focal_loss of trained targets": lambda x: x.focal(x.logits.sigmoid().flip(0), reduction="sum"),
    "paired_box_iou generalized": lambda x: x.box_loss(ops.generalized_box_iou_loss),
    "paired_box_iou distance": lambda x: x.box_loss(ops.distance_box_iou_loss, reduction="sum"),
    "paired_box_iou complete": lambda x: x.box_loss(ops.complete_box_iou_loss, reduction="mean", eps=1e-9),
    "paired_box_iou of one pair": lambda x: ops.generalized_box_iou_loss(
        x.boxes[0].long(), x.boxes[1].half()
    ),
    "roi_align by default": lambda x: x.gradient(ops.roi_align(x.features, x.rois, 3)),
    "roi_align of a tuple": lambda x: ops.roi_align(x.features, (x.rois[:, 1:],) * 2, np.array([2, 3])),
    "roi_align as a layer": lambda x: ops.RoIAlign([2, 3], 0.5, 2, aligned=True)(x.features, x.rois),
    "roi_align as an op": lambda x: x.gradient(
        torch.ops.torchvision.roi_align(x.features, x.rois, 0.5, 2, 3, 2, True)
    ),
    "roi_pool by keywords": lambda x: x.gradient(ops.roi_pool(output_size=2, input=x.features, boxes=x.rois)),
    "roi_pool as an op": lambda x: x.gradient(
        torch.ops.torchvision.roi_pool(x.features, x.rois, 0.5, 2, 3)[0]
    ),
}
LEFT_ALONE = {
    "threshold above 1": lambda x: ops.batched_nms(x.boxes, x.scores, x.labels, 1.5),
    "threshold below 0": lambda x: ops.nms(x.boxes, x.scores, -0.1),
    "empty in an odd shape": lambda x: ops.batched_nms(x.boxes[:0], x.scores[:0, None], x.labels[:0], 0.5),
    "one box with no axis": lambda x: ops.box_iou(x.boxes[0], x.boxes),
    "gamma for each class": lambda x: x.focal(x.soft, gamma=x.soft[0]),
    "negative gamma": lambda x: x.focal(x.soft, gamma=-1),
    "negative eps": lambda x: x.box_loss(ops.generalized_box_iou_loss, eps=-1e-9),
    "scale 0": lambda x: x.gradient(ops.roi_align(x.features, x.rois, 2, 0.0)),
    "negative scale": lambda x: x.gradient(ops.roi_pool(x.features, x.rois, 2, -1.0)),
    "many samples": lambda x: ops.roi_align(x.features[:, :1], x.rois[:1], 1, 1.0, 1025),
    "quantized nms": lambda x: ops.nms(quantized(x.boxes / 20), quantized(x.scores), 0.5),
    "quantized roi_align": lambda x: ops.roi_align(
        quantized(x.features[:1]), quantized(x.rois * (torch.arange(5) > 0).to(x.rois)), 2
    ).int_repr(),
    "meta device": lambda x: ops.roi_align(x.features.to("meta"), x.rois.to("meta"), 2).shape,
}


@pytest.mark.parametrize("name", TAKEN_OVER)
@pytest.mark.parametrize("autocast", [False, True], ids=["plain", "autocast"])
def test_taken_over(name, autocast, device):
    inputs = Inputs(device)
    with torch.autocast(device, enabled=autocast):
        expected = TAKEN_OVER[name](inputs)
        with pydet.patch_torchvision(), ops_called() as called:
            result = TAKEN_OVER[name](inputs)
    assert_close(result, expected, rtol=1e-5, atol=1e-5)
    assert type(result) is type(expected)
    assert name.split()[0] in called


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("name", LEFT_ALONE)
def test_left_to_torchvision(name, device):
    inputs = Inputs(device)
    expected = LEFT_ALONE[name](inputs)
    with pydet.patch_torchvision(), ops_called() as called:
        assert_close(LEFT_ALONE[name](inputs), expected)
    assert all(op.startswith("torchvision::") for op in called)


@pytest.mark.skipif(not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="needs torchvision 0.27")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rotated_iou(dtype, device):
    boxes = (torch.rand(2, 20, 5, generator=rng()) * torch.tensor([20, 20, 30, 30, 90]) + 1).to(device, dtype)
    expected = ops.box_iou(*boxes, fmt="cxcywhr")
    with pydet.patch_torchvision(), ops_called() as called:
        assert_close(ops.box_iou(*boxes, fmt="cxcywhr"), expected.to(dtype), rtol=0, atol=1e-4)
    with pydet.patch_torchvision(), ops_called() as called_by_op:
        assert_close(torch.ops.torchvision.box_iou_rotated(*boxes), expected, rtol=0, atol=1e-4)
    assert called == {"box_iou"} < called_by_op


def test_the_focal_loss_has_torchvisions_dtype_in_half_precision(device):
    x = Inputs(device)
    logits, targets = x.logits.bfloat16(), x.soft.round().bfloat16()
    for autocast in False, True:
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            expected = ops.sigmoid_focal_loss(logits, targets)
            with pydet.patch_torchvision():
                assert_close(ops.sigmoid_focal_loss(logits, targets), expected, rtol=0.03, atol=0.01)
