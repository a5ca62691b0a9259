import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from darknet_files import (
    bright_cells,
    conv,
    head,
    net,
    red_and_blue,
    section,
    write_cell_finder,
    write_model,
    write_red_finder,
)
from tiny_detectors import assert_same_detections, shapes, stored, tiny

import pydet
from pydet.cli import main
from pydet.transforms.augmentation import to_pixels

# Of those that docs/operators.md of onnx-tensorrt lists as supported in TensorRT 10.15
IN_TENSORRT = {"Add", "Cast", "Clip", "Concat", "Conv", "Div", "Exp", "Expand", "Gather", "HardSwish"}
IN_TENSORRT |= {"LeakyRelu", "MaxPool", "Mish", "Mul", "Pad", "Pow", "ReduceMean", "ReduceSum", "Relu"}
IN_TENSORRT |= {"Reshape", "Resize", "Shape", "Sigmoid", "Slice", "Softmax", "Softplus", "Split", "Squeeze"}
IN_TENSORRT |= {"AveragePool", "Sub", "Tanh", "Transpose", "Unsqueeze"}


def operators_in(file):
    return {node.op_type for node in onnx.load(file).graph.node}


def test_onnx_runtime_gives_predicts_detections(tmp_path):
    checkpoint, file = stored("yolo"), tmp_path / "model.onnx"
    model, images = pydet.load(checkpoint), [sample.image for sample in shapes(3, (1, 3))]
    assert main(["export", str(checkpoint), "--onnx", str(file), "--conf", "0.06"]) == 0

    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(model.classes)
    outputs = session.run(None, {"images": torch.stack(list(map(to_pixels, images))).numpy()})
    for found, boxes, scores, labels, count in zip(model.predict(images, conf=0.06), *outputs, strict=True):
        assert 0 < count == len(found)
        assert labels.tolist() == found.labels.tolist() + [-1] * (len(labels) - count)
        assert boxes[:count] == pytest.approx(found.boxes.numpy(), abs=1e-2)
        assert scores[:count] == pytest.approx(found.scores.numpy(), abs=1e-4)

    data, exported = shapes(8, (1, 3))[:], pydet.load(file)
    for limits in {}, {"iou": 0.8}:
        wanted = pydet.evaluate(model, data, **limits)["ap"]
        assert pydet.evaluate(exported, data, **limits)["ap"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_thresholds_by_class_are_the_default_of_an_input_and_come_before_agnostic_nms(tmp_path):
    file, options = tmp_path / "m.onnx", ["--conf", "red=1", "--conf", "0.5", "--agnostic"]
    assert main(["export", str(write_red_finder(tmp_path)), "--onnx", str(file), *options]) == 0
    onnx.checker.check_model(file, full_check=True)
    session, images = onnxruntime.InferenceSession(file), np.float32(red_and_blue()[::2, ::4].T[None] / 255)
    assert [given.name for given in session.get_inputs()] == ["images"]
    for inputs, labels in [
        ({}, [1]),
        ({"conf": [0.5]}, [0]),
        ({"conf": [0.5], "iou": [1.0]}, [0, 1]),
        ({"conf": [1, 0.9]}, [-1]),
    ]:
        inputs = {name: np.float32(values) for name, values in inputs.items()}
        assert session.run(["labels"], {"images": images, **inputs})[0].tolist() == [labels]
    model = pydet.load(file)
    found = [model.predict(red_and_blue(), conf=conf)[0].names for conf in (None, {"blue": 0.9}, 0.1)]
    assert found == [["blue"], [], ["red"]]


@pytest.mark.parametrize("limit", [None, 300])
@pytest.mark.slow
def test_no_object_is_cut_off_unless_a_limit_is_set_and_then_an_output_says_so(tmp_path, limit):
    options = ["--max-det", str(limit)] if limit else []
    assert (
        main(["export", str(write_cell_finder(tmp_path, 320)), "--onnx", str(tmp_path / "m.onnx"), *options])
        == 0
    )
    corners = [(16 * x, 16 * y) for x in range(20) for y in range(20)]
    images = np.float32([bright_cells(320, corners[:count]) for count in (400, 300, 0)])[:, None] / 255
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    boxes, _, _, counts, *cut = session.run(None, {"images": images})
    assert (boxes.shape, counts.tolist()) == ((3, limit or 400, 4), [limit or 400, 300, 0])
    assert [flags.tolist() for flags in cut] == ([[True, False, False]] if limit else [])
    assert session.run(["counts"], {"images": images[2:]})[0].tolist() == [0]


@pytest.mark.parametrize(
    ("kind", "message"), [("yolo", "only a file that ends in .onnx"), ("fast-rcnn", "selective search")]
)
def test_refusals_leave_the_checkpoint(tmp_path, capsys, kind, message):
    checkpoint = tmp_path / "model.safetensors"
    pydet.save(tiny(kind), checkpoint)
    assert main(["export", str(checkpoint), "--onnx", str(checkpoint)]) == 2
    assert message in capsys.readouterr().err
    assert pydet.load(checkpoint).kind == kind


@pytest.mark.parametrize(
    ("kind", "nms"),
    [
        ("yolo", False),
        ("faster-rcnn", True),
        ("localizer", True),
        ("landmarks", True),
    ],
)
@pytest.mark.slow
def test_a_loaded_file_predicts_and_scores_as_its_checkpoint(tmp_path, kind, nms):
    model, data = pydet.load(stored(kind)), shapes(5, (1, 2))
    pydet.export(model, tmp_path / "model.onnx", conf=0.05, nms=nms)
    assert nms or operators_in(tmp_path / "model.onnx") <= IN_TENSORRT
    exported, images = pydet.load(tmp_path / "model.onnx"), [sample.image for sample in data]
    expected = model.predict(images, conf=0.05)
    assert sum(map(len, expected)) > 0
    for found, wanted in zip(exported.predict(images, conf=0.05, batch=3), expected, strict=True):
        assert_same_detections(found, wanted)
    figures = (dict(pydet.evaluate(detector, data[:], conf=0.05)) for detector in (exported, model))
    assert (own := next(figures)) == pytest.approx(
        {name: value for name, value in next(figures).items() if name in own}, abs=5e-3
    )


@pytest.mark.slow
def test_darknets_layers_need_only_what_tensorrt_has(tmp_path):
    layers = [
        conv(8, 3, activation="mish"),
        section("route", layers=-1, groups=2, group_id=1),
        section("maxpool", size=2, stride=1),
        section("reorg", stride=2),
        section("upsample", stride=2),
        conv(8, activation="swish"),
        section("shortcut", from_=-4),
    ]
    pydet.export(pydet.load(write_model(tmp_path, net(), *layers, head())), tmp_path / "m.onnx", nms=False)
    assert operators_in(tmp_path / "m.onnx") <= IN_TENSORRT


@pytest.mark.parametrize("kind", ["faster-rcnn", "sliding-window"])
@pytest.mark.slow
def test_a_file_sees_wide_and_tall_pictures_as_its_checkpoint_does(tmp_path, kind):
    model = pydet.load(stored(kind)).with_settings(
        {"keep_proportions": True} if kind == "faster-rcnn" else {}
    )
    pydet.export(model, tmp_path / "model.onnx", conf=0.05)
    exported, image = pydet.load(tmp_path / "model.onnx"), shapes(3, (2, 3))[0].image
    for size in (64, 64), (104, 64), (64, 90), (150, 64), (70, 200):
        (wanted,) = model.predict(image.resize(size), conf=0.05)
        assert len(wanted) > 0
        assert_same_detections(exported.predict(image.resize(size), conf=0.05)[0], wanted)


@pytest.mark.slow
def test_a_network_that_needs_a_fixed_size_gets_pictures_at_its_scale_too(tmp_path):
    model = tiny("faster-rcnn", keep_proportions=True, backbone="tf_mobilenetv3_small_minimal_100")
    pydet.export(model, tmp_path / "model.onnx", nms=False)
    exported, wide = pydet.load(tmp_path / "model.onnx"), torch.zeros(3, 128, 200, dtype=torch.uint8)
    pixels, placement = exported.input_format.fit(wide)
    assert (pixels.shape, placement) == ((3, 106, 106), model.input_format.fit(wide)[1])
    assert len(exported.predict(wide, conf=0)[0]) > 0


needs_loops = pytest.mark.skipif(torch.__version__ < "2.11", reason="torch 2.10 cannot export a loop")


def test_a_torch_without_loops_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.10.0"))
    cfg = write_cell_finder(tmp_path, 64)
    cfg.write_text(cfg.read_text() + "nms_kind=greedynms\n")
    with pytest.raises(pydet.InputError, match="upgrade it, or export without NMS"):
        pydet.export(pydet.load(cfg), tmp_path / "m.onnx")


@needs_loops
@pytest.mark.slow
def test_a_successful_export_prints_one_line(tmp_path):
    cfg = write_cell_finder(tmp_path, 64)
    cfg.write_text(cfg.read_text() + "nms_kind=greedynms\n")
    command = [sys.executable, "-m", "pydet", "export", cfg, "--onnx", tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, len(done.stdout.splitlines()), done.stderr) == (0, 1, "")


@pytest.mark.parametrize("nms", [pytest.param(True, marks=needs_loops), False])
@pytest.mark.slow
def test_darknets_nms_by_distance_iou_reaches_every_form_of_the_model(tmp_path, nms):
    """Boxes of 24 px that lie 8 px apart have IoU 1/2, less (64 / 1600) ** 0.6 = 0.145 for the distance."""
    cfg, images = (
        write_cell_finder(tmp_path, 64),
        [bright_cells(64, [(16, 16), (24, 16)]), bright_cells(64, [])],
    )
    cfg.write_text(cfg.read_text().replace("anchors=8,8", "anchors=24,24"))
    assert len(pydet.load(cfg).predict(images)[0]) == 1
    cfg.write_text(cfg.read_text() + "nms_kind=greedynms\n")
    model = pydet.load(cfg)
    assert [len(model.predict(images, iou=iou)[0]) for iou in (0.35, 0.36)] == [1, 2]
    pydet.save(model, tmp_path / "m.safetensors")
    pydet.export(model, tmp_path / "m.onnx", nms=nms)
    images.append(
        bright_cells(64, []) + np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    )
    for other in model.optimize(), pydet.load(tmp_path / "m.safetensors"), pydet.load(tmp_path / "m.onnx"):
        for found, wanted in zip(other.predict(images, batch=3), model.predict(images), strict=True):
            assert_same_detections(found, wanted)


@pytest.mark.slow
def test_an_earlier_file_which_states_no_limit_loads_and_reports_its_length(tmp_path):
    pydet.export(pydet.load(write_cell_finder(tmp_path, 64)), tmp_path / "m.onnx", max_det=2)
    graph = onnx.load(tmp_path / "m.onnx")
    graph.graph.output.pop()
    del graph.graph.input[1:]
    stated = {
        entry.key: entry.value for entry in graph.metadata_props if entry.key not in ("max_det", "trained_on")
    }
    onnx.helper.set_model_props(graph, stated)
    onnx.save(graph, tmp_path / "m.onnx")
    with pytest.warns(UserWarning, match="keeps only 2"):
        (found,) = pydet.load(tmp_path / "m.onnx").predict(bright_cells(64, [(0, 0), (16, 16), (32, 32)]))
    assert len(found) == 2


def test_a_files_limits_are_never_silent(tmp_path):
    pydet.export(pydet.load(write_cell_finder(tmp_path, 64)), tmp_path / "m.onnx", max_det=2)
    model, image = pydet.load(tmp_path / "m.onnx"), bright_cells(64, [(0, 0), (16, 16), (32, 32)])
    with pytest.warns(UserWarning, match="keeps only 2"):
        assert len(model.predict(image)[0]) == 2
    with pytest.warns(UserWarning, match="iou 0.45 built in"):
        pydet.load(stored("yolo").parents[1] / "format-1-anchor-free/yolo.onnx").predict(image, iou=0.3)
    with pytest.raises(pydet.InputError, match="export again"):
        model.predict(image, size=128)
    (tmp_path / "m.onnx").write_bytes((tmp_path / "m.onnx").read_bytes()[:-200])
    with pytest.raises(pydet.InputError, match=r"m\.onnx"):
        pydet.load(tmp_path / "m.onnx")
