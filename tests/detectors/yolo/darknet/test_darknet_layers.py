"""What OpenCV cannot check, against values worked out by hand."""

import math

import pytest
import torch
from darknet_files import conv, head, net, section, write_model, write_weights

import pydet
from pydet.detectors.yolo.darknet.layers import ACTIVATIONS, MaxPool, Route, Shortcut


@pytest.mark.parametrize(("name", "expected"), [("relu6", [0, 2, 6]), ("elu", [1 / math.e - 1, 2, 7])])
def test_activations(name, expected):
    assert ACTIVATIONS[name](torch.tensor([-1.0, 2, 7])).tolist() == pytest.approx(expected)


def test_mish_in_inference_at_any_magnitude():
    values = torch.cat([torch.linspace(-30, 30, 601), torch.tensor([-1e30, 100, 1e30])])
    with torch.no_grad():
        result = ACTIVATIONS["mish"](values.clone())
    torch.testing.assert_close(result, values * torch.tanh(torch.nn.functional.softplus(values)))


def test_max_pooling_pads_the_bottom_right_with_minus_infinity():
    features = torch.tensor([[[[-1.0, -2], [-3, -4]]]])
    assert MaxPool(2, 1, padding=1)(features).tolist() == features.tolist()


def test_a_route_slices_each_input_before_joining_them():
    first, second = torch.arange(6).view(1, 6, 1, 1).split([4, 2], dim=1)
    assert Route(groups=2, group=1)(first, second).flatten().tolist() == [2, 3, 5]


def test_a_shortcut_sums_several_layers_and_changes_none():
    inputs = [torch.full((1, channels, 1, 1), value) for channels, value in ((2, 1.0), (1, -10.0), (3, 2.0))]
    assert Shortcut(torch.relu_)(*inputs).flatten().tolist() == [0, 3]
    assert [features.unique().item() for features in inputs] == [1, -10, 2]


def test_dilation_spreads_the_kernel_and_keeps_the_grid(tmp_path):
    cfg = tmp_path / "model.cfg"
    dilated = conv(6, 3, "linear", dilation=2, batch_normalize=0)
    cfg.write_text(net(5, 5, 1) + dilated + section("yolo", anchors="1,1", classes=1))
    write_weights(cfg.with_suffix(".weights"), [0] * 6 + [1] * 54)
    image = torch.zeros(1, 1, 5, 5)
    image[..., 2, 2] = 1
    (raw,) = pydet.load(cfg)(image)
    assert raw[0, 0].tolist() == [[1, 0, 1, 0, 1], [0] * 5] * 2 + [[1, 0, 1, 0, 1]]


def test_scale_wh_weighs_every_channel_by_one_map(tmp_path):
    gate = section("scale_channels", from_=-2, scale_wh=1)
    yolo = section("yolo", anchors="1,1", classes=1)
    model = pydet.load(write_model(tmp_path, net(), conv(6), conv(1, 1, "logistic"), gate, yolo))
    images = torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32)
    features = model.network.layers[0](images)
    torch.testing.assert_close(model(images)[0], features * model.network.layers[1](features))


def test_a_missing_activation_means_logistic(tmp_path):
    model = pydet.load(write_model(tmp_path, net(), section("convolutional", filters=4), head()))
    assert model.network.layers[0].activation(torch.zeros(1)).item() == 0.5
