"""A loaded model is an ordinary module, and the folded form that inference uses follows every change."""

import copy
import pickle

import pytest
import torch
from darknet_files import conv, head, net, section, write_model
from torch import nn
from torch.nn.utils import prune

import pydet
from pydet.nn import ConvBlock

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(tmp_path):
    residual = conv(8, 3, "mish", groups=8) + section("dropout") + section("shortcut", from_=-3)
    return pydet.load(write_model(tmp_path, net(), conv(8, 3, stride=2), residual, conv(4), head()))


def folded(model):
    with torch.inference_mode():
        return model(IMAGES)[0]


def train_one_step(model, _):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
    model(IMAGES)[0].square().mean().backward()
    optimizer.step()


def update_statistics(model, _):
    with torch.no_grad():
        model.train()(IMAGES)
    model.eval()


def move_to_shared_memory_and_write(model, block):
    model.share_memory()
    block.norm.bias.data += 1


def doubled(model):
    return {name: 2 * value for name, value in model.state_dict().items()}


CHANGES = {
    "optimizer step": train_one_step,
    "running statistics": update_statistics,
    "load_state_dict": lambda model, _: model.load_state_dict(doubled(model)),
    "load_state_dict, assigning": lambda model, _: model.load_state_dict(doubled(model), assign=True),
    "write through .data": lambda _, block: block.conv.weight.data.mul_(2),
    "write through NumPy": lambda _, block: block.norm.running_mean.numpy().fill(1),
    "assign .data": lambda _, block: setattr(block.norm.weight, "data", torch.ones(8)),
    "transpose .data": lambda _, block: setattr(block.conv.weight, "data", block.conv.weight.data.mT),
    "shared memory": move_to_shared_memory_and_write,
    "new parameter": lambda _, block: setattr(block.conv, "bias", nn.Parameter(torch.ones(8))),
    "new norm": lambda _, block: setattr(block, "norm", nn.GroupNorm(2, 8).eval()),
    "new layer": lambda model, _: model.network.layers.__setitem__(0, ConvBlock(3, 8, 1).eval()),
    "new activation": lambda _, block: setattr(block, "activation", torch.tanh),
    "new epsilon": lambda _, block: setattr(block.norm, "eps", 1.0),
    "one norm in training": lambda _, block: block.norm.train(),
    "hook": lambda _, block: block.conv.register_forward_hook(lambda _, __, output: -output),
    "pruning": lambda _, block: prune.l1_unstructured(block.conv, "weight", 0.5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_inference_follows(model, change):
    before = folded(model)
    CHANGES[change](model, model.network.layers[0])
    after = folded(model)
    assert after.shape != before.shape or not torch.allclose(after, before, atol=1e-3)
    torch.testing.assert_close(after, model(IMAGES)[0], atol=1e-4, rtol=1e-4)


def test_inference_runs_no_batch_norm_and_folds_once(model, monkeypatch):
    expected = model(IMAGES)[0]
    monkeypatch.delattr(nn.BatchNorm2d.__mro__[1], "forward")
    folded(model)
    monkeypatch.delattr("pydet.detectors.yolo.darknet.network.fold")
    torch.testing.assert_close(folded(model), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent(model, duplicate):
    before = folded(model)
    twin = duplicate(model)
    model.load_state_dict(doubled(model))
    assert torch.equal(folded(twin), before)


def test_training_after_inference_reaches_every_parameter(model):
    folded(model)
    model.train()(IMAGES)[0].square().mean().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_other_precisions(model):
    expected = folded(model)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(folded(model).float(), expected, atol=0.2, rtol=0.05)
    with torch.no_grad():
        torch.testing.assert_close(model.double()(IMAGES.double())[0].float(), expected)


def test_an_exported_graph_holds_the_parameters_and_not_their_folded_copies(model):
    folded(model)
    with torch.no_grad():
        graph = torch.export.export(model, (IMAGES,)).module()
    graph.load_state_dict(doubled(model))
    model.load_state_dict(graph.state_dict())
    torch.testing.assert_close(graph(IMAGES)[0], folded(model), atol=1e-4, rtol=1e-4)
