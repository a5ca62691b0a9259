import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pydet import ops

from . import inputs
from . import torchvision_ops as tv
from .inputs import INF, NAN, floats, rng

options = st.fixed_dictionaries(
    {
        "alpha": st.sampled_from([0.25, -1, 0, 1]),
        "gamma": st.sampled_from([2, 0, 1, 1.5]),
        "reduction": st.sampled_from(["none", "mean", "sum"]),
    }
)
shapes = st.sampled_from([(3, 5), (1,), (2, 7, 80), (1, 2050), (1030, 1), (2, 1, 2, 1, 3)])


def both_ways(function, logits, targets, **options):
    leaf = logits.detach().requires_grad_()
    loss = function(leaf, targets, **options)
    upstream = inputs.transposed(torch.rand(loss.shape, generator=rng()).to(loss))
    return loss.detach().cpu(), torch.autograd.grad(loss, leaf, upstream)[0].cpu()


def test_by_hand(device):
    loss = ops.sigmoid_focal_loss(floats([0, math.log(3)], device), floats([1, 0], device))
    assert_close(loss, floats([0.25 * 0.5**2 * math.log(2), 0.75 * 0.75**2 * math.log(4)], device))


@given(g=inputs.generators, shape=shapes, soft=st.booleans(), layout=inputs.layouts, options=options)
def test_equals_torchvision(device, g, shape, soft, layout, options):
    logits, targets = 3 * torch.randn(shape, generator=g), torch.rand(shape, generator=g)
    targets = targets if soft else targets.round()
    got = both_ways(ops.sigmoid_focal_loss, layout(logits.to(device)), layout(targets.to(device)), **options)
    assert_close(got, both_ways(tv.sigmoid_focal_loss, logits, targets, **options), rtol=1e-4, atol=1e-5)


@given(g=inputs.generators, shape=shapes, dtype=inputs.dtypes, options=options)
def test_classes_equal_the_twin_in_any_dtype(device, g, shape, dtype, options):
    logits = (3 * torch.randn(shape, generator=g)).to(dtype)
    classes = torch.randint(-2, shape[-1], shape[:-1], generator=g, dtype=torch.int32)
    got = both_ways(ops.sigmoid_focal_loss, logits.to(device), classes.to(device), **options)
    assert_close(got, both_ways(ops.reference.sigmoid_focal_loss, logits, classes, **options))


def test_classes_mean_one_hot_rows(device):
    logits = torch.randn(3, 2, generator=rng()).to(device)
    logits[2] = NAN
    loss, gradient = both_ways(ops.sigmoid_focal_loss, logits, torch.tensor([1, -1, -2], device=device))
    one_hot = torch.tensor([[0, 1], [0, 0]], device=device)
    for same in one_hot, one_hot.bool(), one_hot.half():
        assert_close(loss[:2], ops.sigmoid_focal_loss(logits[:2], same).cpu())
    assert loss[2].tolist() == gradient[2].tolist() == [0, 0]


@pytest.mark.parametrize("gamma", [2, 0, 0.5, 3])
@pytest.mark.parametrize("target", [0, 1])
def test_small_losses_keep_their_digits(device, gamma, target):
    logits = torch.linspace(-20, 20, 801)
    targets = torch.full_like(logits, target)
    got = both_ways(ops.sigmoid_focal_loss, logits.to(device), targets.to(device), gamma=gamma)
    exact = both_ways(ops.reference.sigmoid_focal_loss, logits.double(), targets, gamma=gamma)
    assert_close(got, exact, rtol=1e-5, atol=0, check_dtype=False)


@pytest.mark.parametrize("gamma", [2, 0, 0.5])
@pytest.mark.parametrize("size", [200, 3e38, INF])
def test_extreme_logits(device, gamma, size):
    logits = floats([size, -size, size, -size, NAN], device).requires_grad_()
    loss = ops.sigmoid_focal_loss(logits, floats([1, 0, 0, 1, 0], device), gamma=gamma)
    assert_close(loss, floats([0, 0, 0.75 * size, 0.25 * size, NAN], device), equal_nan=True)
    assert_close(
        torch.autograd.grad(loss.sum(), logits)[0], floats([0, 0, 0.75, -0.25, NAN], device), equal_nan=True
    )


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_first_and_second_derivatives_by_logits_and_targets(device, reduction):
    leaves = [half.to(device).requires_grad_() for half in torch.rand(2, 2, 3, generator=rng()).double()]
    for check in gradcheck, gradgradcheck:
        assert check(lambda *pair: ops.sigmoid_focal_loss(*pair, reduction=reduction), leaves)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_nothing_costs_nothing(device, shape):
    logits, classes = torch.zeros(shape, device=device), torch.full(shape[:1], -1, device=device)
    for targets in logits, classes:
        assert both_ways(ops.sigmoid_focal_loss, logits, targets, reduction="mean")[0] == 0
        assert both_ways(ops.sigmoid_focal_loss, logits, targets)[1].shape == shape


@pytest.mark.parametrize("label", [2, -3])
def test_a_class_out_of_range(device, cuda_semantics, label):
    arguments = torch.zeros(2, 2, device=device), torch.tensor([0, label], device=device)
    if cuda_semantics:
        assert ops.sigmoid_focal_loss(*arguments).isnan().tolist() == [[False, False], [True, True]]
    else:
        with pytest.raises(ValueError, match=f"targets must be classes from 0 to 1.*got {label} in row 1"):
            ops.sigmoid_focal_loss(*arguments)


@pytest.mark.large
def test_a_long_sum_is_exact_and_the_same_on_any_number_of_threads(device):
    logits = torch.randn(3_000_000, generator=rng()).to(device)
    targets, threads, sums = torch.zeros_like(logits), torch.get_num_threads(), set()
    for count in 1, 3, threads:
        torch.set_num_threads(count)
        sums.add(float(ops.sigmoid_focal_loss(logits, targets, reduction="sum")))
    assert list(sums) == [
        pytest.approx(float(tv.sigmoid_focal_loss(logits.double(), targets.double()).sum()), rel=3e-7)
    ]
