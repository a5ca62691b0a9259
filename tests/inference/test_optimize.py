import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_detectors import assert_same_detections, shapes, stored, tiny

import pydet
from pydet.inference import onnx_runtime
from pydet.media.sources import read_pixels

pytestmark = pytest.mark.filterwarnings("error:a network could not be optimized")
IMAGES = [sample.image for sample in shapes(3, (1, 2))]


def assert_same_predictions(fast, model, **options):
    expected = model.predict(IMAGES, conf=0.05, **options)
    assert sum(map(len, expected)) > 0
    for found, wanted in zip(fast.stream(IMAGES, conf=0.05, batch=2, **options), expected, strict=True):
        assert_same_detections(found, wanted)


@pytest.mark.parametrize(
    "kind",
    ["yolo", "darknet", "faster-rcnn", "sliding-window", "localizer", "landmarks", "fast-rcnn", "rcnn"],
)
def test_it_predicts_and_scores_as_the_model_does(kind):
    model = tiny(kind).eval() if kind in ("fast-rcnn", "rcnn") else pydet.load(stored(kind))
    fast, data = model.optimize(), list(shapes(4, (1, 2)))
    assert_same_predictions(fast, model)
    assert dict(pydet.evaluate(fast, data)) == pytest.approx(dict(pydet.evaluate(model, data)), abs=5e-3)


@pytest.mark.parametrize("letterbox", [False, True])
def test_bytes_and_floats_reach_the_graph_alike(letterbox):
    model = pydet.load(stored("darknet"))
    model.input_format = replace(model.input_format, letterbox=letterbox)
    fast, limits = model.optimize(), {"conf": 0.05, "iou": 0.45, "max_det": 100}
    assert_same_predictions(fast, model, size=(64, 96))
    images = model.input_format.fit(read_pixels(IMAGES[0]))[0].unsqueeze(0)
    assert_same_detections(*(some.detect(images, **limits)[0] for some in (fast, model)))


def test_it_is_frozen_and_needs_no_torch_layer(tmp_path, monkeypatch):
    model = pydet.load(stored("yolo"))
    fast = model.optimize()
    assert_same_predictions(fast, model, size=96)
    before = fast.predict(IMAGES[0], conf=0.05)[0]
    for parameter in model.parameters():
        parameter.detach().zero_()
    monkeypatch.delattr(torch.nn.Conv2d, "forward")
    assert_same_detections(fast.predict(IMAGES[0], conf=0.05)[0], before)
    for change in lambda: pydet.train(fast, shapes(4, (1, 2))), lambda: pydet.save(fast, tmp_path / "x"):
        with pytest.raises(pydet.InputError, match="only predicts"):
            change()
    with pytest.raises(pydet.InputError, match="cannot be moved"):
        fast.to("meta")


@pytest.mark.parametrize("duplicate", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_it_can_be_copied_and_gives_torch_its_threads_back(duplicate):
    torch.set_num_threads(2)
    model = pydet.load(stored("darknet"))
    fast = model.optimize()
    assert [torch.get_num_threads() for _ in fast.stream(IMAGES)] == [2, 2, 2]
    assert_same_predictions(duplicate(fast), model)


def test_the_cache_follows_the_weights_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("PYDET_CACHE", str(tmp_path))
    model = pydet.load(stored("darknet"))
    assert_same_predictions(model.optimize(cache=True), model)
    (entry,) = tmp_path.glob("graphs/*")
    with monkeypatch.context() as patch:
        patch.delattr(onnx_runtime.OnRuntime, "_export")
        assert_same_predictions(model.optimize(cache=True), model)
    entry.write_bytes(entry.read_bytes()[:100])
    assert_same_predictions(model.optimize(cache=True), model)
    next(model.parameters()).detach().mul_(1.1)
    assert_same_predictions(model.optimize(cache=True), model)
    assert len(list(tmp_path.glob("graphs/*"))) == 2


@pytest.mark.parametrize(
    "changes",
    [
        [lambda x: x, lambda x: x.clamp(max=5)],
        [lambda x: x.clamp(max=5), lambda x: x.clamp(max=6)],
        [lambda x: x.minimum(torch.tensor(5.0)), lambda x: x.minimum(torch.from_numpy(np.array(6, "f")))],
        [lambda x: [x + 0, x.clamp(max=5)][0], lambda x: [x + 0, x.clamp(max=5)][1]],
    ],
)
def test_a_cached_graph_is_never_another_models(tmp_path, changes):
    """The hooks agree on the input with which a graph is checked."""
    layer, images = torch.nn.ReLU(), torch.full((1, 3, 8, 8), 9.0)
    for change in changes:
        with layer.register_forward_hook(lambda _, __, output, change=change: [change(output)]):
            assert onnx_runtime.OnRuntime(layer, layer, tmp_path)(images)[0].equal(change(images))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["yolo", "darknet", "faster-rcnn"])
def test_it_needs_no_tracing_exporter(kind, monkeypatch):
    export = torch.onnx.export
    monkeypatch.setattr(
        torch.onnx, "export", lambda *given, opset_version, verbose: export(*given, verbose=False)
    )
    model = pydet.load(stored(kind))
    assert_same_predictions(fast := model.optimize(), model)
    monkeypatch.delattr(torch.nn.Conv2d, "forward")
    assert len(fast.predict(IMAGES[0], conf=0.05)[0]) > 0


def test_a_network_that_the_runtime_gets_wrong_stays_on_torch():
    model = pydet.load(stored("darknet"))
    model.network.layers[0].register_forward_hook(
        lambda _, __, output: output + float(torch.jit.is_tracing())
    )
    with pytest.warns(UserWarning, match="stays on PyTorch"):
        assert_same_predictions(model.optimize(), model)


def _sure_of_nothing(images):
    return [(images - 14).sigmoid()]


def _upset_by_noise(images):
    roughness = (images[..., 1:] - images[..., :-1]).abs()
    return [(1e6 * (roughness - 0.3).relu().exp().log()).sin()]


@pytest.mark.parametrize("network", [_sure_of_nothing, _upset_by_noise])
def test_rounding_does_not_keep_a_network_off_the_runtime(network):
    calls, images = [], torch.full((1, 3, 64, 64), 0.5)
    fast = onnx_runtime.OnRuntime(torch.nn.Module(), lambda batch: calls.append(1) or network(batch), None)
    torch.testing.assert_close(fast(images), network(images))
    calls.clear()
    fast(images)
    assert calls == []
