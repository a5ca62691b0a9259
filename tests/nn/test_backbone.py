import copy

import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.transforms.v2.functional import normalize

from pydet import InputError
from pydet.nn.backbone import Backbone

NAMES = ["test_resnet", "test_efficientnet"]


def classifier(name):
    torch.manual_seed(0)
    model = timm.create_model(name)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
                values.data.uniform_(0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize("name", NAMES)
def test_weights_from_a_file_give_timms_own_features(tmp_path, name):
    whole = classifier(name)
    save_file(whole.state_dict(), tmp_path / "model.safetensors")
    backbone = Backbone(name, (8, 16), tmp_path / "model.safetensors").eval()
    images = torch.rand(2, 3, 64, 96)
    normalised = normalize(images, whole.pretrained_cfg["mean"], whole.pretrained_cfg["std"])
    expected = whole.forward_intermediates(normalised, intermediates_only=True)[2:4]
    torch.testing.assert_close(backbone(images), expected, rtol=1e-3, atol=1e-3)


def test_another_models_weights_are_refused(tmp_path):
    save_file(classifier("test_efficientnet").state_dict(), tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=r"other\.safetensors: these are not the weights of test_resnet"):
        Backbone("test_resnet", (8,), tmp_path / "other.safetensors")


def test_a_hub_that_cannot_be_reached_names_the_ways_out(monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no answer") from OSError("Name or service not known")

    monkeypatch.setattr("timm.models._builder.load_pretrained", unreachable)
    with pytest.raises(
        InputError,
        match=r"could not be fetched.*no answer: Name or service not known.*--backbone-weights.*--scratch",
    ):
        Backbone("test_resnet", (8,))


@pytest.mark.parametrize("name", NAMES)
def test_frozen_layers_stay_as_they_are_and_the_others_all_learn(name):
    backbone = Backbone(name, (4, 16), False, frozen_stride=4).train()
    images = torch.rand(2, 3, 64, 64)
    early, late = backbone(images)
    late.sum().backward()
    assert not early.requires_grad
    torch.testing.assert_close(early, backbone.eval()(images)[0])
    assert all(parameter.grad is not None for parameter in backbone.parameters() if parameter.requires_grad)


def test_a_transformer_whose_channels_come_last_takes_any_size():
    backbone = Backbone("swin_tiny_patch4_window7_224", (8, 16), False, size=96).eval()
    with torch.no_grad():
        maps = backbone(torch.rand(1, 3, 96, 160))
    assert [features.shape[1:] for features in maps] == [(192, 12, 20), (384, 6, 10)]


def test_a_model_that_cannot_take_the_size_is_refused_in_one_line():
    with pytest.raises(InputError, match=r"^[^\n]*fails on 96 x 96 pixels.*made for the size 224$"):
        Backbone("efficientformerv2_s0", (32,), False, size=96)
    with pytest.raises(InputError, match="fails on 96 x 64 pixels"):
        Backbone("efficientformerv2_s0", (32,), False, size=224)(torch.rand(2, 3, 64, 96))


def test_inference_sees_an_appended_layer():
    backbone, images = Backbone("test_resnet", (8,), False).eval(), torch.rand(1, 3, 32, 32)
    with torch.no_grad():
        backbone(images)
        backbone.body.layer2.append(torch.nn.Sigmoid())
        after = backbone(images)
    torch.testing.assert_close(after, backbone(images), rtol=1e-3, atol=1e-4)


def test_inference_follows_a_change_of_weights():
    backbone = Backbone("test_resnet", (8,), False).eval()
    images = torch.rand(1, 3, 32, 32)
    with torch.no_grad():
        before = backbone(images)
        backbone.body.conv1[0].weight.data *= 2
        after = backbone(images)
    assert not torch.allclose(before[0], after[0])
    torch.testing.assert_close(after, copy.deepcopy(backbone)(images), rtol=1e-3, atol=1e-4)
