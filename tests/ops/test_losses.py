import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close

from pydet import ops

from . import inputs
from . import torchvision_ops as tv
from .inputs import INF, NAN, floats, rng

LOSSES = ["generalized_box_iou_loss", "distance_box_iou_loss", "complete_box_iou_loss"]
each_loss = pytest.mark.parametrize("name", LOSSES)
TARGET = [2.0, 2.0, 6.0, 5.0]
COLLAPSED = [
    [4, 3, 4, 3],  # a point inside the target
    [2, 3, 6, 3],  # a line across it
    [5, 3, 3, 4],  # inverted in x, inside it
    [6, 5, 2, 2],  # the target itself, inverted in both
    [14, 12, 11, 9],  # inverted and far away
    [-3, 9, -3, 9],  # a point far away
]


def loss_and_gradients(function, predicted, target, **options):
    leaves = predicted.detach().requires_grad_(), target.detach().requires_grad_()
    loss = function(*leaves, **options)
    return [value.cpu() for value in (loss.detach(), *torch.autograd.grad(loss.sum(), leaves))]


@each_loss
@given(g=inputs.generators, n=inputs.sizes, reduction=st.sampled_from(["none", "mean", "sum"]))
def test_equals_torchvision_on_ordinary_boxes(device, name, g, n, reduction):
    pair = inputs.scattered(2 * n, g, canvas=40).view(2, n, 4)
    got = loss_and_gradients(getattr(ops, name), *pair.to(device), reduction=reduction)
    assert_close(got, loss_and_gradients(getattr(tv, name), *pair, reduction=reduction), rtol=1e-4, atol=1e-5)


@each_loss
@given(g=inputs.generators, make=st.sampled_from([inputs.degenerate, inputs.clustered]), dtype=inputs.dtypes)
def test_is_one_minus_the_matrix_diagonal(device, name, g, make, dtype):
    pair = make(24, g).view(2, 12, 4).to(device, dtype)
    matrix = getattr(ops, name.removesuffix("_loss"))(*pair)
    assert_close(getattr(ops, name)(*pair), 1 - matrix.diagonal())


@pytest.mark.parametrize("name", LOSSES[:2])
def test_gradcheck(device, name):
    predicted, target = inputs.scattered(8, rng(), canvas=20).double().to(device).view(2, 4, 4)
    assert gradcheck(getattr(ops, name), (predicted.requires_grad_(), target.requires_grad_()))


@each_loss
@pytest.mark.parametrize("scale", [1e-15, 1e-6, 1e-3, 1, 1e6, 1e15])
def test_a_perfect_prediction_costs_nothing_at_any_scale(device, name, scale):
    box = floats([TARGET], device) * scale
    assert getattr(ops, name)(box, box).item() == 0


@each_loss
def test_eps_changes_nothing_above_its_floor(device, name):
    predicted, target = floats([[0, 0, 4, 3]], device), floats([TARGET], device)
    assert getattr(ops, name)(predicted, target, eps=0.5) == getattr(ops, name)(predicted, target, eps=0.0)


@each_loss
@given(g=inputs.generators, exponent=st.integers(-100, 120))
def test_finite_boxes_give_finite_losses_and_gradients(device, name, g, exponent):
    pair = (inputs.degenerate(200, g) * 2.0**exponent).view(2, 100, 4).to(device)
    loss, *gradients = loss_and_gradients(getattr(ops, name), *pair)
    assert ((loss >= 0) & (loss <= 2.5)).all()
    assert all(gradient.isfinite().all() for gradient in gradients)


@each_loss
def test_descent_brings_collapsed_predictions_to_the_target(device, name):
    predicted, target = floats(COLLAPSED, device).requires_grad_(), floats([TARGET], device)
    for rate in torch.logspace(0.8, -1.5, 300).tolist():
        (gradient,) = torch.autograd.grad(getattr(ops, name)(predicted, target, reduction="sum"), predicted)
        predicted = predicted - rate * gradient
    assert_close(predicted, target.expand(len(COLLAPSED), 4), rtol=0, atol=0.05)


@each_loss
@pytest.mark.parametrize("bad", [NAN, INF, -INF])
def test_a_non_finite_prediction_shows_and_spares_the_others(device, name, bad):
    predicted, target = floats([[2, 2, bad, 5], [1, 1, 5, 4]], device), floats([TARGET] * 2, device)
    loss, gradient, _ = loss_and_gradients(getattr(ops, name), predicted, target)
    assert loss.isnan().tolist() == [True, False]
    assert gradient.isfinite().all(1).tolist() == [False, True]


@each_loss
@pytest.mark.parametrize("dtype", [torch.half, torch.int16])
def test_narrow_boxes_are_widened(device, name, dtype):
    pair = floats([[[0, 0, 600, 600]], [[0, 0, 600, 300]]], device)
    assert_close(getattr(ops, name)(*pair.to(dtype)), getattr(ops, name)(*pair), rtol=0, atol=0)
