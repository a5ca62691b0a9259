import pytest
import torch
from tiny_detectors import assert_same_detections, assert_same_weights, shapes, stored, tiny
from torch import nn
from torchvision.models import resnet18
from torchvision.models.feature_extraction import create_feature_extractor

import pydet
from pydet.cli import main
from pydet.nn.backbone import Backbone
from pydet.zoo.checkpoints import read_checkpoint

DATA, VAL = shapes(8, (1, 2)), shapes(2, (1, 2))
KINDS = "yolo", "faster-rcnn", "fast-rcnn", "rcnn", "localizer", "landmarks"


class Net(nn.Module):
    """It keeps its maps, as feature extractors often do, so that it cannot be copied during training."""

    def __init__(self, width=8):
        super().__init__()
        torch.manual_seed(1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU())
            for inputs in (3, *[width] * 4)
        )

    def forward(self, images):
        self.maps = [images := block(images) for block in self.blocks]
        return self.maps


@pytest.mark.filterwarnings("ignore:.*a localizer learns the largest")
@pytest.mark.parametrize("kind", KINDS)
def test_the_module_is_trained_and_loaded_again_into_a_new_one(tmp_path, kind):
    module = Net()
    model = tiny(kind, backbone=module)
    pydet.train(model, DATA, shapes(5, (2, 3)), epochs=1, workers=0, out=tmp_path)
    assert not torch.equal(module.blocks[0][0].weight, Net().blocks[0][0].weight)
    header = read_checkpoint(tmp_path / "best.safetensors").header
    assert (header["format"], header["config"]["backbone"]) == (2, "module:Net")
    loaded = pydet.load(tmp_path / "best.safetensors", backbone=Net())
    assert_same_weights(loaded, model)
    assert_same_detections(*(one.predict(VAL[0].image, conf=0.001)[0] for one in (loaded, model)))


def test_its_run_resumes_to_the_same_weights(tmp_path):
    def interrupt(state):
        if state.step == 4:
            raise KeyboardInterrupt

    whole, cut, resumed = (tiny("yolo", backbone=Net()) for _ in range(3))
    options = {"epochs": 3, "batch": 4, "workers": 0}
    pydet.train(whole, DATA, VAL, **options)
    with pytest.raises(KeyboardInterrupt):
        pydet.train(cut, DATA, VAL, out=tmp_path, callbacks=[interrupt], **options)
    pydet.train(resumed, DATA, VAL, out=tmp_path, resume=True, workers=0)
    assert_same_weights(whole, resumed)


def test_a_copy_for_other_classes_has_its_own_module():
    module = Net()
    other = tiny("yolo", backbone=module).with_classes(["square", "star"])
    assert other.settings.backbone is not module
    assert any(other.settings.backbone is one for one in other.modules())
    assert_same_weights(other.settings.backbone, module)


def test_maps_are_picked_by_their_stride_and_get_imagenets_normalisation():
    module = create_feature_extractor(resnet18(), ["layer1", "layer2.0", "layer2.1", "layer3", "avgpool"])
    backbone, images = Backbone(module, (8, 16), size=100).eval(), torch.rand(2, 3, 100, 100)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    wanted = module((images - mean) / std)
    assert backbone.channels == (128, 256)
    torch.testing.assert_close(backbone(images), [wanted["layer2.1"], wanted["layer3"]], rtol=0, atol=1e-4)


def test_its_weights_may_come_from_a_file(tmp_path):
    module = nn.Conv2d(3, 4, 8, 8)
    torch.save(module.state_dict(), tmp_path / "own.pt")
    assert_same_weights(Backbone(nn.Conv2d(3, 4, 8, 8), (8,), tmp_path / "own.pt").body.module, module)
    with pytest.raises(pydet.InputError, match="not the weights of Net"):
        Backbone(Net(), (8,), tmp_path / "own.pt")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Conv2d(3, 4, 8, 8), r"at the strides \[8, 16\], but .* gives \[\[1, 4, 8, 8\]\]"),
        (nn.Flatten(), r"gives \[\[1, 12288\]\]"),
        (nn.Conv2d(1, 4, 1), r"gives no maps for images \[1,3,64,64\]"),
    ],
)
def test_a_module_without_the_maps_is_refused(module, message):
    with pytest.raises(pydet.InputError, match=message):
        tiny("yolo", backbone=module)


def test_loading_says_what_it_needs(tmp_path, capsys):
    pydet.save(tiny("yolo", backbone=Net()), path := tmp_path / "own.safetensors")
    assert main(["val", str(path), "data"]) == 2
    assert "pydet.load(path, backbone=Net(...))" in capsys.readouterr().err
    with pytest.raises(pydet.InputError, match="was saved with another backbone"):
        pydet.load(path, backbone=Net(width=4))
    with pytest.raises(pydet.InputError, match="has no backbone of your own"):
        pydet.load(stored("yolo"), backbone=Net())
