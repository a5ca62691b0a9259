"""A loaded model is an ordinary module."""

import copy
import pickle

import pytest
import torch
from darknet_files import conv, head, net, section, write_model

import pydet

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(tmp_path):
    residual = conv(8, 3, "mish", groups=8) + section("dropout") + section("shortcut", from_=-3)
    return pydet.load(write_model(tmp_path, net(), conv(8, 3, stride=2), residual, conv(4), head()))


def inferred(model):
    with torch.inference_mode():
        return model(IMAGES)[0]


def doubled(model):
    return {name: 2 * value for name, value in model.state_dict().items()}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent(model, duplicate):
    before = inferred(model)
    twin = duplicate(model)
    model.load_state_dict(doubled(model))
    assert torch.equal(inferred(twin), before)


def test_training_after_inference_reaches_every_parameter(model):
    inferred(model)
    model.train()(IMAGES)[0].square().mean().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_other_precisions(model):
    expected = inferred(model)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(inferred(model).float(), expected, atol=0.2, rtol=0.05)
    with torch.no_grad():
        torch.testing.assert_close(model.double()(IMAGES.double())[0].float(), expected)
