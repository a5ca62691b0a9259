from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from .inputs import floats, rng
from .test_losses import LOSSES, loss_and_gradients

MATRICES = {
    "iou": ops.box_iou,
    "giou": ops.generalized_box_iou,
    "diou": ops.distance_box_iou,
    "ciou": ops.complete_box_iou,
}
KINDS = [*MATRICES, "smaller", "first"]
finite_makers = st.sampled_from([inputs.clustered, inputs.on_a_grid, inputs.degenerate])


def test_by_hand(device):
    large, small = floats([0, 0, 4, 4], device), floats([3, 0, 5, 2], device)
    values = [float(ops.paired_box_iou(large, small, kind)) for kind in ("iou", "giou", "smaller", "first")]
    assert values == pytest.approx([2 / 18, 2 / 18 - 2 / 20, 2 / 4, 2 / 16])


@pytest.mark.parametrize("kind", MATRICES)
@given(
    g=inputs.generators, n=inputs.sizes, make=inputs.box_makers, dtype=inputs.dtypes, layout=inputs.layouts
)
def test_is_the_matrix_diagonal(device, kind, g, n, make, dtype, layout):
    a, b = (layout(half) for half in make(2 * n, g).view(2, n, 4).to(device, dtype))
    exactly = {} if kind == "ciou" else {"rtol": 0, "atol": 0}
    assert_close(ops.paired_box_iou(a, b, kind), MATRICES[kind](a, b).diagonal(), **exactly)


@pytest.mark.parametrize("kind", KINDS)
@given(g=inputs.generators, n=st.sampled_from([9, 300]), make=finite_makers)
def test_values_and_gradients_equal_the_twins(device, kind, g, n, make):
    pair = make(2 * n, g).view(2, n, 4)
    got = loss_and_gradients(ops.paired_box_iou, *pair.to(device), kind=kind)
    assert_close(got, loss_and_gradients(reference.paired_box_iou, *pair, kind=kind))


@pytest.mark.parametrize("name", LOSSES)
@given(g=inputs.generators, make=finite_makers, eps=st.sampled_from([1e-7, 20.0]))
def test_the_losses_equal_their_twins(device, name, g, make, eps):
    pair = make(80, g).view(2, 40, 4)
    got = loss_and_gradients(getattr(ops, name), *pair.to(device), eps=eps)
    assert_close(got, loss_and_gradients(getattr(reference, name), *pair, eps=eps))


@pytest.mark.parametrize("kind", KINDS)
def test_a_non_finite_box_has_no_gradient(device, kind):
    pair = floats([[[0, 0, inputs.NAN, 2], [0, 0, 2, 2]], [[1, 1, 3, 3], [1, inputs.INF, 3, 3]]])
    got = loss_and_gradients(ops.paired_box_iou, *pair.to(device), kind=kind)
    assert_close(got, loss_and_gradients(reference.paired_box_iou, *pair, kind=kind))
    assert not got[1].any()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "ciou"])
def test_gradcheck_with_broadcasting(device, kind):
    boxes = inputs.scattered(5, rng(), canvas=10, smallest=10).double().to(device)
    a, b = boxes[:2, None].clone().requires_grad_(), boxes[2:].clone().requires_grad_()
    assert ops.paired_box_iou(a, b, kind).shape == (2, 3)
    assert gradcheck(partial(ops.paired_box_iou, kind=kind), (a, b))


@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_other_upright_formats(device, fmt):
    pairs = inputs.clustered(40, rng()).to(device).chunk(2)
    converted = (ops.box_convert(boxes, "xyxy", fmt) for boxes in pairs)
    assert_close(ops.paired_box_iou(*converted, "giou", fmt=fmt), ops.paired_box_iou(*pairs, "giou"))
