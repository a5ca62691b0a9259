import pytest
import torch
from tiny_detectors import CLASSES, shapes, tiny

import pydet
from pydet.structures import Targets

TINY = {"pretrained": False, "backbone": "test_resnet", "size": 64, "width": 24}


@pytest.mark.parametrize("anchors", [1, 3])
@pytest.mark.slow
def test_the_paper_preset_learns_to_find_shapes(anchors):
    torch.manual_seed(0)
    model = pydet.YOLO(CLASSES, "paper", **TINY, strides=(16,), anchors=anchors)
    pydet.train(model, shapes(160), epochs=28, batch=4, lr=5e-3, hold_out=0, workers=0)
    assert pydet.evaluate(model, shapes(30))["ap50"] > 0.6


def test_the_paper_preset_has_one_grid_with_a_box_pc_and_the_classes_for_each_anchor():
    model = pydet.YOLO(["a", "b", "c"], "paper", **TINY, anchors=2)
    images = torch.rand(2, 3, 64, 96)
    for mode in True, False:
        assert [raw.shape for raw in model.train(mode)(images)] == [(2, 2 * (5 + 3), 2, 3)]


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_users_own_loop_reaches_every_parameter(device, preset, autocast):
    model = pydet.YOLO(["a", "b"], preset, **TINY).to(device)
    targets = [{"boxes": [[5, 5, 40, 30]], "labels": [1]}, {"boxes": [], "labels": []}]
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        losses = model.loss(torch.rand(2, 3, 64, 64, device=device), targets)
    sum(losses.values()).backward()
    assert losses.keys() == {"box", "object", "class"}
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_other_classes_keep_all_but_the_last_layers():
    model = pydet.YOLO(["a", "b"], **TINY)
    model.anchors *= 2
    old, new = model.state_dict(), model.with_classes(["c", "d"]).state_dict()
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    assert changed == {f"network.heads.{level}.1.weight" for level in range(3)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strides": (8, 32)}, "twice the one before"),
        ({"classic": True}, "single grid"),
        ({"size": 100}, "multiple of 32"),
        ({"anchors": 0}, "anchors must be from 1"),
        ({"colour": 1}, "no setting 'colour'"),
        ({"preset": "huge"}, "one of default, small, large, paper"),
        ({"backbone": "hf-hub:some/model"}, "not a timm model"),
    ],
)
def test_bad_settings(changes, message):
    with pytest.raises(pydet.InputError, match=message):
        pydet.YOLO(["a"], **TINY | changes)


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.slow
def test_the_loss_compiles_as_one_graph(padded):
    model, images = tiny("yolo").eval(), torch.rand(2, 3, 64, 64)
    targets = [{"boxes": sample.boxes, "labels": sample.labels} for sample in shapes(2, (1, 2))]
    targets = Targets.of(targets) if padded else targets
    compiled = torch.compile(model.loss, fullgraph=True, backend="aot_eager")(images, targets)
    torch.testing.assert_close(compiled, model.loss(images, targets))
    sum(compiled.values()).backward()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_default_model_reaches_a_floor_on_real_data(data_dir):
    data = pydet.read_dataset(data_dir / "bccd")
    torch.manual_seed(0)
    pydet.train(model := pydet.YOLO(data.classes), data, split="trainval", epochs=8, workers=0)
    scores = pydet.evaluate(model, data, split="test")
    assert (scores["ap50"] > 0.8, scores["ap"] > 0.47) == (True, True), scores
