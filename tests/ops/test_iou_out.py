"""The IoU matrices with `out=`."""

import pytest
import torch
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from .inputs import NAN, rng

MATRICES = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]


@pytest.mark.parametrize("module", [ops, reference], ids=["kernel", "twin"])
@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("layout", [inputs.contiguous, inputs.transposed, inputs.misaligned])
@pytest.mark.parametrize("shapes", [((6,), (18,)), ((2, 3), (2, 9)), ((2, 3), (18,)), ((0,), (18,))], ids=str)
def test_it_is_filled_and_returned(device, module, name, layout, shapes):
    first, second = (
        inputs.clustered(18, rng())[: torch.Size(s).numel()].view(*s, 4).to(device) for s in shapes
    )
    expected = getattr(module, name)(first, second)
    out = layout(torch.full_like(expected, NAN))
    assert getattr(module, name)(first, second, out=out) is out
    assert out.equal(expected)


@pytest.mark.large
@pytest.mark.parametrize("columns", [200_003, 1000])
def test_a_large_one_is_filled_and_its_neighbours_are_not(device, columns):
    boxes = inputs.scattered(200_003, rng()).to(device)
    first, second = boxes[: 9_000_000 // columns], boxes[:columns]
    memory = boxes.new_full([len(first) * columns + 6], -7)
    out = ops.box_iou(first, second, out=memory[3:-3].view(-1, columns))
    assert out.equal(torch.cat([ops.box_iou(rows, second) for rows in first.chunk(40)]))
    assert memory[:3].tolist() == memory[-3:].tolist() == [-7] * 3


def test_gradients_pass_through_it(device):
    boxes = inputs.clustered(8, rng()).to(device).requires_grad_()
    out = ops.box_iou(boxes, boxes + 1, out=boxes.new_empty(8, 8))
    assert_close(
        *(torch.autograd.grad(matrix.sum(), boxes) for matrix in (out, ops.box_iou(boxes, boxes + 1)))
    )


def test_autograd_notices_when_it_is_overwritten(device):
    boxes = inputs.clustered(8, rng()).to(device)
    out = ops.box_iou(boxes, boxes)
    loss = (out * out.new_ones((), requires_grad=True)).sum()
    ops.box_iou(boxes, boxes + 1, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("leading", [(), (1, 1)])
@pytest.mark.parametrize(("shape", "dtype"), [((8, 7), torch.float32), ((8, 8), torch.float64)])
def test_another_shape_or_dtype_is_refused(device, leading, shape, dtype):
    boxes = inputs.clustered(8, rng()).to(device).view(*leading, 8, 4)
    with pytest.raises(ValueError, match="out must"):
        ops.box_iou(boxes, boxes, out=boxes.new_empty(*leading, *shape, dtype=dtype))


def test_it_cannot_be_the_boxes(device):
    boxes = inputs.clustered(8, rng()).to(device)
    with pytest.raises(ValueError, match="out must not share memory"):
        ops.box_iou(boxes, boxes[:4].clone(), out=boxes)
