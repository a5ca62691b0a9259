"""Arguments on different devices are refused, and work runs on the device of its arguments."""

import pytest
import torch
from gpu_calls import CALLS, for_each, needs_gpu

from pydet import ops

pytestmark = needs_gpu

BOXES = torch.tensor([[0.0, 0, 4, 4], [1, 1, 5, 5]])
SCORES, LABELS = torch.tensor([0.9, 0.8]), torch.tensor([0, 1])
FEATURES, ROIS = torch.ones(1, 1, 8, 8), torch.tensor([[0.0, 1, 1, 5, 5]])

SMALL_CALLS = {
    "box_iou": (ops.box_iou, [BOXES, BOXES]),
    "nms": (lambda *inputs: ops.nms(*inputs, 0.5), [BOXES, SCORES]),
    "batched_nms": (lambda *inputs: ops.batched_nms(*inputs, 0.5), [BOXES, SCORES, LABELS]),
    "nms_padded": (
        lambda boxes, scores, labels: ops.nms_padded(boxes, scores, 0.5, labels=labels),
        [BOXES[None], SCORES[None], LABELS[None]],
    ),
    "match_anchors": (
        lambda truth, anchors, counts: ops.match_anchors(truth, anchors, 0.7, 0.3, counts=counts),
        [BOXES[None], BOXES, torch.tensor([2])],
    ),
    "roi_align": (lambda *inputs: ops.roi_align(*inputs, 2), [FEATURES, ROIS]),
    "roi_pool": (lambda *inputs: ops.roi_pool(*inputs, 2), [FEATURES, ROIS]),
}


@pytest.mark.parametrize("name", SMALL_CALLS)
@pytest.mark.parametrize(("usual", "odd"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_one_argument_on_another_device_is_refused(name, usual, odd):
    function, inputs = SMALL_CALLS[name]
    for stray in range(len(inputs)):
        mixed = [tensor.to(odd if i == stray else usual) for i, tensor in enumerate(inputs)]
        with pytest.raises(ValueError, match=r"(?i)cpu.*cuda|cuda.*cpu"):
            function(*mixed)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@for_each(CALLS)
def test_runs_on_a_device_that_is_not_the_current_one(call):
    results = call.function(*call.inputs(0, "cuda:1"))
    assert {result.device.index for result in results} == {1}
    assert torch.cuda.current_device() == 0
    call.assert_equals_cpu(results, seed=0)
