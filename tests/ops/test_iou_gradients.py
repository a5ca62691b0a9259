import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from . import torchvision_ops as tv
from .inputs import INF, NAN, floats, rng
from .test_iou import KINDS, each_kind, formats

# The weight of complete IoU's aspect term is held constant, which finite differences cannot imitate.
each_exact_kind = pytest.mark.parametrize("kind", KINDS[:3])


def gradients(function, boxes1, boxes2, upstream, **options):
    leaves = boxes1.detach().requires_grad_(), boxes2.detach().requires_grad_()
    result = function(*leaves, **options)
    return [grad.cpu() for grad in torch.autograd.grad(result, leaves, upstream.to(result))]


def assert_gradients_agree(kind, oracle, boxes1, boxes2, upstream, **options):
    got = gradients(getattr(ops, kind), boxes1, boxes2, upstream, **options)
    expected = gradients(getattr(oracle, kind), boxes1.cpu(), boxes2.cpu(), upstream, **options)
    for ours, theirs in zip(got, expected, strict=True):
        eps = torch.finfo(theirs.dtype).eps
        sum_error = 2e-5 if theirs.dtype != torch.float64 else 1e-12
        largest = max([1.0, *theirs.abs().flatten().tolist()])
        assert_close(ours, theirs, rtol=2 * eps, atol=sum_error * largest)


@each_kind
@given(
    g=inputs.generators,
    make=st.sampled_from([inputs.clustered, inputs.on_a_grid, inputs.degenerate]),
    shape=st.tuples(inputs.sizes, inputs.sizes),
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layout=inputs.layouts,
    fmt=formats,
)
def test_equal_the_references_ties_included(device, kind, g, make, shape, dtypes, layout, fmt):
    sets = inputs.spoil(make(sum(shape), g), g, [NAN, INF], share=0.01).split(shape)
    boxes1, boxes2 = (layout(s.to(device, dtype)) for s, dtype in zip(sets, dtypes, strict=True))
    upstream = layout(torch.randn(shape, generator=g).to(device))
    assert_gradients_agree(kind, reference, boxes1, boxes2, upstream, fmt=fmt)


@each_kind
@pytest.mark.parametrize(
    "shape",
    [(3, 256), (2, 257), (515, 5), pytest.param((300, 1100), marks=pytest.mark.large), (1, 5000)],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_torchvisions_over_long_sums(device, kind, shape, dtype):
    g = rng()
    boxes1, boxes2 = inputs.scattered(sum(shape), g, canvas=60).to(device, dtype).split(shape)
    options = {"eps": 0.0} if kind in KINDS[2:] else {}  # torchvision adds eps, which shows in float64
    assert_gradients_agree(kind, tv, boxes1, boxes2, torch.randn(shape, generator=g), **options)


@each_kind
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_broadcast_boxes_collect_the_gradients_of_all_their_copies(device, kind, dtype):
    g = rng()
    boxes1, boxes2 = inputs.scattered(2 * 5 + 3 * 9, g, canvas=40).to(device, dtype).split([10, 27])
    upstream = torch.randn(2, 3, 5, 9, generator=g)
    assert_gradients_agree(kind, reference, boxes1.view(2, 1, 5, 4), boxes2.view(3, 9, 4), upstream)


@each_exact_kind
@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_gradcheck(device, kind, fmt):
    boxes = ops.box_convert(inputs.scattered(7, rng(), canvas=20).double(), "xyxy", fmt).to(device)
    leaves = boxes[:3].requires_grad_(), boxes[3:].requires_grad_()
    assert gradcheck(lambda *sets: getattr(ops, kind)(*sets, fmt=fmt), leaves)


@each_exact_kind
def test_second_derivatives(device, kind):
    boxes = inputs.scattered(5, rng(), canvas=10).double().to(device)
    assert gradgradcheck(getattr(ops, kind), (boxes[:2].requires_grad_(), boxes[2:].requires_grad_()))


@each_kind
@given(g=inputs.generators, make=inputs.box_makers, exponent=st.integers(-50, 50))
def test_are_finite_and_pass_over_non_finite_boxes(device, kind, g, make, exponent):
    boxes = (make(20, g) * 2.0**exponent).to(device)
    for grad in gradients(getattr(ops, kind), boxes, boxes, torch.ones(20, 20)):
        assert grad.isfinite().all()
        assert not grad[~boxes.isfinite().all(1).cpu()].any()


def test_boxes_that_only_touch_get_no_gradient(device):
    left, right = floats([[0, 0, 2, 2]], device), floats([[2, 0, 4, 2]], device)
    assert not torch.cat(gradients(ops.box_iou, left, right, torch.ones(1, 1))).any()


def test_either_set_alone_may_require_a_gradient(device):
    for side in (0, 1):
        sets = [floats([[0, 0, 2, 1]], device), floats([[-1, -1, 3, 3]], device)]
        sets[side].requires_grad_()
        ops.box_iou(*sets).sum().backward()
        expected = [[-1 / 16, -2 / 16, 1 / 16, 2 / 16], [1 / 32, 1 / 32, -1 / 32, -1 / 32]][side]
        assert sets[side].grad.tolist() == [expected]


def test_no_graph_is_kept_when_no_gradient_is_wanted(device):
    boxes = floats([[0, 0, 2, 1]], device)
    assert ops.box_iou(boxes, boxes).grad_fn is None
    boxes.requires_grad_()
    with torch.no_grad():
        assert not ops.box_iou(boxes, boxes).requires_grad
