import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops

from . import inputs
from . import torchvision_ops as tv
from .inputs import floats, rng

WEIGHTS = (10.0, 8.0, 5.0, 4.0)
lengths = st.lists(st.integers(0, 9), min_size=1, max_size=3).filter(any)


@given(g=inputs.generators, lengths=lengths)
def test_encode_equals_torchvision(device, g, lengths):
    truth, proposals = inputs.scattered(sum(lengths), g), inputs.scattered(sum(lengths), g)
    got = ops.BoxCoder(WEIGHTS).encode(truth.to(device).split(lengths), proposals.to(device).split(lengths))
    expected = tv.BoxCoder(WEIGHTS).encode(truth.split(lengths), proposals.split(lengths))
    assert_close(got, expected, check_device=False, rtol=1e-5, atol=1e-4)


@given(g=inputs.generators, lengths=lengths, tail=st.sampled_from([(4,), (12,), (3, 4)]))
def test_decode_equals_torchvision(device, g, lengths, tail):
    proposals = inputs.scattered(sum(lengths), g)
    deltas = 10 * torch.randn(sum(lengths), *tail, generator=g)  # some are past the clip
    got = ops.BoxCoder(WEIGHTS).decode(deltas.to(device), proposals.to(device).split(lengths))
    expected = tv.BoxCoder(WEIGHTS).decode(deltas, proposals.split(lengths))
    assert_close(got.cpu(), expected, rtol=1e-5, atol=1e-3)


def test_deltas_worked_out_by_hand(device):
    coder = ops.BoxCoder(WEIGHTS)
    truth, proposal = floats([[2, 0, 10, 2]], device), floats([[0, 0, 4, 4]], device)
    deltas = coder.encode_single(truth, proposal)
    assert deltas[0].tolist() == pytest.approx([10, -2, 5 * math.log(2), -4 * math.log(2)])
    assert_close(coder.decode_single(deltas, proposal), truth)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_precision_deltas_do_not_round_the_anchor(device, dtype):
    anchor = floats([[2101, 500, 2111, 510]], device)
    decoded = ops.BoxCoder(WEIGHTS).decode_single(torch.zeros_like(anchor, dtype=dtype), anchor)
    assert_close(decoded, anchor, rtol=0, atol=0)


def test_integer_boxes_do_not_round_the_weights(device):
    truth, proposals = inputs.on_a_grid(10, rng()).view(2, 5, 4).to(device)
    coder = ops.BoxCoder((0.5, 0.5, 2.5, 2.5))
    assert_close(coder.encode_single(truth.byte(), proposals.byte()), coder.encode_single(truth, proposals))


def test_no_boxes(device):
    coder, none = ops.BoxCoder(WEIGHTS), torch.zeros(0, 4, device=device)
    assert coder.decode(torch.zeros(0, 12, device=device), [none, none]).shape == (0, 3, 4)
    assert [deltas.shape for deltas in coder.encode([none], [none])] == [(0, 4)]
