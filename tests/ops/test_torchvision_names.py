"""A program goes on working when `from torchvision import ops` becomes `from pydet import ops`."""

import copy
import io
import pickle
import pkgutil
import subprocess
import sys
import textwrap
from functools import partial
from importlib import import_module

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pydet import ops

from .inputs import rng, scattered

torchvision = pytest.importorskip("torchvision")

SUBMODULES = [
    module.name for module in pkgutil.iter_modules(torchvision.ops.__path__) if "onnx" not in module.name
]
LAYERS = {
    "RoIAlign": lambda home: home.RoIAlign((2, 3), 0.25, 2, True),
    "RoIPool": lambda home: home.RoIPool(2, 0.25),
    "MultiScaleRoIAlign": lambda home: home.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=60),
}


def run(script):
    command = [sys.executable, "-W", "error::UserWarning", "-c", textwrap.dedent(script)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stderr


def arguments_of(name):
    g = rng()
    maps = {str(level): torch.randn(1, 2, side, side, generator=g) for level, side in enumerate([32, 16])}
    boxes = [scattered(20, g, canvas=60)]
    return (maps, boxes, [(128, 128)]) if name == "MultiScaleRoIAlign" else (maps["0"], boxes)


def test_every_public_name_is_pydets_or_else_torchvisions():
    for name in torchvision.ops.__all__:
        if name in ops.__all__:
            assert getattr(ops, name).__module__.startswith("pydet.")
        else:
            assert getattr(ops, name) is getattr(torchvision.ops, name)
    assert not hasattr(ops, "nmss")


@pytest.mark.parametrize("submodule", SUBMODULES)
def test_every_submodule_has_its_names(submodule):
    ours, theirs = import_module(f"pydet.ops.{submodule}"), import_module(f"torchvision.ops.{submodule}")
    for name, value in vars(theirs).items():
        if str(getattr(value, "__module__", "")).startswith("torchvision.ops"):
            assert getattr(ours, name) is (getattr(ops, name) if name in ops.__all__ else value)
    assert callable(getattr(ops, submodule)) == callable(getattr(torchvision.ops, submodule))
    assert not hasattr(ours, "nmss")


def test_every_form_of_import():
    import pydet.ops.misc
    from pydet.ops.roi_align import roi_align

    from pydet.ops import poolers

    assert ops.roi_align is roi_align is import_module("pydet.ops.roi").roi_align
    assert pydet.ops.misc.FrozenBatchNorm2d is torchvision.ops.FrozenBatchNorm2d
    assert poolers.LevelMapper is torchvision.ops.poolers.LevelMapper
    names = {}
    exec("from pydet.ops.boxes import *", names)
    assert (names["nms"], names["masks_to_boxes"]) == (ops.nms, torchvision.ops.masks_to_boxes)


def through_a_submodule(boxes, scores):
    return ops.boxes.nms(ops.boxes.clip_boxes_to_image(boxes, (50, 50)), scores, 0.5)


def scripted(function):
    return torch.jit.script(function)


SCRIPTED = pytest.param(scripted, marks=pytest.mark.torchscript)


@pytest.mark.parametrize("record", [SCRIPTED, partial(torch.compile, backend="eager", fullgraph=True)])
def test_a_submodule_path_scripts_and_compiles(record):
    boxes, scores = scattered(30, rng(), canvas=60), torch.rand(30, generator=rng())
    expected = through_a_submodule(boxes, scores)
    assert_close(record(through_a_submodule)(boxes, scores), expected)


def test_without_torchvision_the_error_says_what_to_install():
    run("""
        import sys; sys.modules["torchvision"] = None
        import inspect, pytest
        from pydet import ops
        from pydet.ops.boxes import *

        assert nms is ops.nms and inspect.getmembers(ops) and not hasattr(ops.boxes, "nmss")
        for line in "ops.deform_conv2d", "from pydet.ops import MLP", "from pydet.ops.misc import MLP":
            with pytest.raises(ImportError, match="pydet has no .*pip install torchvision"):
                exec(line)
        with pytest.raises(AttributeError, match="pydet has no LevelMapper .*torchvision"):
            ops.poolers.LevelMapper
    """)


@pytest.mark.parametrize("first", ["pydet.ops", "torchvision"])
@pytest.mark.slow
def test_the_detectors_take_our_pooler_whichever_came_first(first):
    run(f"""
        import sys, {first}
        from pydet.ops.poolers import MultiScaleRoIAlign

        assert ("torchvision" in sys.modules) == ("{first}" == "torchvision")
        pooler = MultiScaleRoIAlign(["0"], 2, 2)
        import torch
        from torchvision.models import detection
        from torchvision.models.detection.anchor_utils import AnchorGenerator

        backbone = torch.nn.Conv2d(3, 4, 8, 8)
        backbone.out_channels = 4
        parts = dict(rpn_anchor_generator=AnchorGenerator(), box_roi_pool=pooler, min_size=32)
        for model in (
            detection.FasterRCNN(backbone, 2, **parts),
            detection.MaskRCNN(backbone, 2, mask_roi_pool=pooler, **parts),
            detection.KeypointRCNN(backbone, 2, keypoint_roi_pool=pooler, box_detections_per_img=1, **parts),
        ):
            assert len(model.eval()([torch.rand(3, 32, 32)])[0]["boxes"]) > 0
    """)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("record", [SCRIPTED, None])
def test_a_detector_with_our_pooler_detects_the_same(record):
    from tests.patch.small_detectors import LEVELS, batch, build, detections

    model, (images, _) = build("faster_rcnn"), batch()
    expected = detections(model, images)
    model.roi_heads.box_roi_pool = ops.MultiScaleRoIAlign(LEVELS, 3, 2, canonical_scale=40)
    found = detections(record(model), images)[1] if record else detections(model, images)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_an_instance_of_torchvisions_and_inherits_nothing(name):
    layer, arguments = LAYERS[name](ops), arguments_of(name)
    assert isinstance(layer, getattr(torchvision.ops, name))
    assert not isinstance(LAYERS[name](torchvision.ops), type(layer))
    assert repr(layer) == f"{name}({layer.extra_repr()})"
    assert b"torchvision" not in pickle.dumps(layer)
    for other in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert_close(other(*arguments), layer(*arguments))


@pytest.mark.torchscript
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_scripts(name):
    layer, arguments = LAYERS[name](ops), arguments_of(name)
    loaded = torch.jit.load(io.BytesIO(scripted(layer).save_to_buffer()))
    assert_close(loaded(*arguments), layer(*arguments))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_traces_symbolically(name):
    traced, arguments = torch.fx.symbolic_trace(LAYERS[name](ops)), arguments_of(name)
    expected = LAYERS[name](torchvision.ops)(*arguments)
    for module in traced, pickle.loads(pickle.dumps(traced)):
        assert_close(module(*arguments), expected, rtol=0, atol=1e-4)


def test_the_feature_extractor_names_the_same_nodes():
    from torchvision.models.feature_extraction import get_graph_node_names

    def nodes(home):
        class Head(nn.Module):
            def __init__(self):
                super().__init__()
                self.pool = LAYERS["RoIAlign"](home)

            def forward(self, features, boxes, scores):
                return self.pool(features, [boxes[home.nms(boxes, scores, 0.5)]]), home.box_iou(boxes, boxes)

        return get_graph_node_names(Head())

    assert nodes(ops) == nodes(torchvision.ops)


@pytest.mark.parametrize("shape", [(0,), (0, 0), (0, 4), (0, 6), (2, 0, 4)], ids=str)
@pytest.mark.parametrize("column", [(0,), (0, 1)], ids=str)
def test_batched_nms_of_nothing_in_any_shape(shape, column):
    arguments = torch.zeros(shape), torch.zeros(column), torch.zeros(column), 0.5
    assert_close(ops.batched_nms(*arguments), torchvision.ops.batched_nms(*arguments))


def test_an_array_as_output_size():
    for size in torch.tensor([2, 3]), torch.tensor([2, 3]).numpy():
        assert ops.roi_align(*arguments_of("RoIAlign"), size).shape[2:] == (2, 3)
