"""Fine-tuning of Hugging Face's detectors, as tiny networks. Nothing is downloaded."""

import json
import socket
import subprocess
import sys

import pytest
import torch
from dataset_files import export_shapes
from safetensors.torch import load_file, save_file
from tiny_detectors import CLASSES, assert_same_detections, assert_same_weights, shapes
from tiny_transformers import published, write_model
from torch.testing import assert_close

import pydet
from pydet.cli import main
from pydet.zoo.checkpoints import header_of
from pydet.zoo.hugging_face import from_transformers
from tests.patch.small_detectors import ops_called

KINDS = "detr", "rt-detr", "d-fine", "rf-detr"
each_kind = pytest.mark.parametrize("kind", KINDS)
pytestmark = pytest.mark.filterwarnings("ignore:the model loses these classes")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))


def tiny(kind):
    return from_transformers(*published(kind))


@each_kind
def test_the_loss_is_transformers_own_on_pydets_operators(kind):
    network, processor = published(kind)
    model, images = from_transformers(network, processor), torch.rand(2, 3, 64, 64)
    for ours, theirs in zip(model.network.modules(), network.modules(), strict=True):
        theirs.training = ours.training
    boxes = torch.tensor([[8.0, 16, 40, 32], [0, 0, 16, 64]])
    targets = [{"boxes": boxes, "labels": [2, 0]}, {"boxes": boxes[:0], "labels": []}]
    ids, fractions = torch.tensor([5, 1]), torch.tensor([[3, 3, 4, 2], [1, 4, 2, 8]]) / 8
    labels = [{"class_labels": ids[:count], "boxes": fractions[:count]} for count in (2, 0)]

    torch.manual_seed(0)
    with ops_called() as called:
        (loss,) = model.loss(images, targets).values()
    assert "linear_assignment" in called
    assert ("deformable_attention" in called) == (kind != "detr")
    torch.manual_seed(0)
    with ops_called() as called:
        assert_close(loss, network((images - model.mean) / model.std, labels=labels).loss)
    assert not called  # Another model of the same class is left as it was.


@each_kind
def test_a_crowd_is_not_taught_as_background(kind):
    model, images = tiny(kind), torch.rand(1, 3, 64, 64)
    everywhere = torch.tensor([[-640.0, -640, 640, 640]])

    def taught(target):
        model.zero_grad()
        sum(model.loss(images, [target]).values()).backward()
        gradients = [model.get_submodule(name).weight.grad for name in model.class_layers()]
        return any(gradient is not None and gradient.any() for gradient in gradients)

    assert taught({"boxes": everywhere[:0], "labels": []})
    assert not taught({"boxes": everywhere, "labels": [0], "crowd": [True]})
    both = torch.cat([everywhere, torch.tensor([[8.0, 8, 30, 30]])])
    assert taught({"boxes": both, "labels": [0, 1], "crowd": [True, False]})


@each_kind
def test_a_known_class_keeps_its_weights_and_a_new_one_starts_as_the_average(kind):
    model = tiny(kind)
    changed = model.with_classes(["Bird", "fox", "cat"])
    assert len(model.class_layers()) == {"detr": 1, "rt-detr": 4, "d-fine": 6, "rf-detr": 3}[kind]
    for name in model.class_layers():
        old, new = (some.get_submodule(name).weight for some in (model, changed))
        assert_close(new, torch.stack([old[5], old[[1, 2, 5]].mean(dim=0), old[1], *old[6:]]))
    (stage,) = changed.stages()
    assert {stage.rate_of(f"{name}.weight") for name in model.class_layers()} == {model.settings.class_lr}
    assert stage.rate_of("network.model.decoder.layers.0.final_layer_norm.weight") == 1


def test_heads_that_were_trained_apart_stay_apart():
    """transformers would tie all of D-FINE's heads to the first."""
    model = tiny("d-fine")
    first, second = model.network.model.decoder.bbox_embed
    second.layers[0].weight.data += 1
    assert not torch.equal(first.layers[0].weight, second.layers[0].weight)
    assert_same_weights(model.with_settings({"size": 96}), model)


def test_the_backbone_learns_only_if_it_has_a_rate():
    for rate in 0, 0.1:
        model = tiny("detr").with_classes(CLASSES).with_settings({"backbone_lr": rate})
        assert any(values.requires_grad for values in model.network.model.backbone.parameters()) == (rate > 0)


def test_it_warns_of_more_objects_than_queries_and_learns_from_some():
    model, boxes = tiny("detr"), [[x, 0, x + 20, 30] for x in range(13)]
    data = [pydet.Sample(shapes(1)[0].image, boxes[:count], [0] * count) for count in (12, 13)]
    with pytest.warns(UserWarning, match="1 pictures have more than the 12 objects"):
        assert pydet.train(model, data, epochs=1, hold_out=0, quiet=True).history[-1]["loss"] > 0


@pytest.mark.parametrize(
    ("published_size", "size"),
    [({"shortest_edge": 800, "longest_edge": 1333}, 320), ({"height": 640, "width": 640}, 640)],
)
def test_training_makes_the_input_a_square_and_turns_nms_on(published_size, size):
    network, processor = published("detr")
    model = from_transformers(network, type(processor)(size=published_size))
    model.adapt_to(shapes(1))
    assert (model.input_format.place((90, 50)).size, model.default_iou) == ((size, size), 0.45)


def test_boxes_that_are_no_numbers_are_reported_as_divergence():
    model = tiny("detr").with_classes(CLASSES)
    model.network.bbox_predictor.layers[-1].bias.data[0] = torch.nan
    with pytest.raises(pydet.InputError, match="training diverged"):
        pydet.train(model, shapes(2, (1, 1)), epochs=1, hold_out=0, quiet=True)


class Interruption(pydet.Callback):
    def on_step(self, state):
        if state.step == 3:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_each_kind_resumes_and_loads_in_a_new_process_with_no_network(tmp_path):
    data, picture = shapes(4, (1, 2)), tmp_path / "picture.png"
    data[0].image.save(picture)
    plan, expected = {"epochs": 2, "batch": 2, "hold_out": 0, "quiet": True}, []
    for kind in KINDS:
        write_model(tmp_path / "published" / kind, kind)
        whole, cut, resumed = (pydet.load(tmp_path / "published" / kind, classes=CLASSES) for _ in range(3))
        before = whole.predict(picture, conf=0)[0].scores
        pydet.train(whole, data, **plan)
        with pytest.raises(KeyboardInterrupt):
            pydet.train(cut, data, out=tmp_path / kind, callbacks=[Interruption()], **plan)
        pydet.train(resumed, data, out=tmp_path / kind, resume=True, quiet=True)
        assert_same_weights(resumed, whole)
        (found,) = whole.predict(picture, conf=0)
        assert not torch.equal(found.scores, before)
        expected.append(found)

    script = """if True:
        import json, socket, sys, pydet
        socket.socket.connect = socket.getaddrinfo = lambda *_, **__: sys.exit("it used the network")
        models = [pydet.load(f"{kind}/best.safetensors") for kind in sys.argv[1:]]
        results = [model.predict("picture.png", conf=0)[0] for model in models]
        print(json.dumps([[one.boxes.tolist(), one.scores.tolist(), one.labels.tolist()] for one in results]))
    """
    command = [sys.executable, "-c", script, *KINDS]
    results = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))
    for fields, wanted in zip(results, expected, strict=True):  # With several threads, the last bits differ.
        assert_same_detections(pydet.Detections(*map(torch.tensor, fields), CLASSES), wanted, pixels=0.001)


@pytest.mark.slow
def test_the_command_trains_and_reports_and_its_model_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "published", "detr")
    export_shapes(tmp_path / "data", data := shapes(12, (1, 2)))
    assert main(["train", "detr", "data", "--from", "published", "--epochs", "1", "--out", "run"]) == 0
    assert list(tmp_path.glob("run/report*"))
    model = pydet.load("run/best.safetensors")
    pydet.export(model, "model.onnx", conf=0)
    found, wanted = (some.predict(data[0].image, conf=0)[0] for some in (pydet.load("model.onnx"), model))
    assert len(found)
    assert_same_detections(found, wanted)


def test_without_a_model_to_start_from_it_says_what_to_give(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    export_shapes(tmp_path / "data", shapes(2, (1, 1)))
    assert main(["train", "detr", "data"]) == 2
    assert "give --from OWNER/NAME" in capsys.readouterr().err


def test_a_published_model_is_saved_as_it_is_and_says_why_it_is_not_exported(tmp_path):
    model, picture = tiny("padded"), shapes(1)[0].image.resize((90, 50))
    pydet.save(model, tmp_path / "model.safetensors")
    loaded = pydet.load(tmp_path / "model.safetensors")
    assert torch.equal(*(some.predict(picture, conf=0)[0].boxes for some in (loaded, model)))
    with pytest.raises(pydet.InputError, match="image processor resizes its pictures"):
        pydet.export(model, tmp_path / "model.onnx")


@pytest.fixture(scope="module")
def with_header(tmp_path_factory):
    """Loads a checkpoint, with changes to one part of its config."""
    model, path = tiny("detr"), tmp_path_factory.mktemp("detr") / "model.safetensors"
    pydet.save(model, path)

    def load(part, change):
        header = header_of(model)
        header["config"][part] |= change
        save_file(load_file(path), path.with_name("changed"), {"pydet": json.dumps(header)})
        return pydet.load(path.with_name("changed"))

    return load


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("network", {"model_type": "bert"}, "not an object detector"),
        ("network", {"backbone_config": None, "backbone": "some/model"}, "without a download"),
        ("network", {"backbone_config": {"model_type": "detr"}}, "without a download"),
        (
            "network",
            {"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:a/b"}},
            "download",
        ),
        ("network", {"encoder_layers": 10**9}, "encoder_layers is above 128"),
        ("network", {"d_model": 2**20}, "does not match its settings"),
        ("network", {"d_model": "wide"}, "cannot build"),
        ("processor", {"type": "pipeline"}, "not the image processor"),
        ("processor", {"size": {"height": 10**6, "width": 10**6}}, "size is above"),
        ("processor", {"image_mean": [1, 2]}, "cannot build"),
    ],
)
def test_a_stored_config_is_not_trusted(with_header, part, change, message):
    with pytest.raises(pydet.InputError, match=f"changed: not a usable checkpoint: .*{message}"):
        with_header(part, change)


def test_names_of_code_and_kernels_in_a_stored_config_do_not_reach_transformers(with_header):
    names = {"auto_map": {"AutoModel": "some/model--own.C"}, "attn_implementation": "some/kernel"}
    names |= {"_attn_implementation": "some/kernel", "_name_or_path": "some/model"}
    backbone = published("detr")[0].config.backbone_config.to_dict() | names
    config = with_header("network", names | {"backbone_config": backbone}).network.config
    assert "some/" not in repr([vars(config), vars(config.backbone_config)])
