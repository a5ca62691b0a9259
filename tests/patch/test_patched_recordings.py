"""Scripting, tracing, compiling and exporting under the patch."""

import io

import pytest
import torch
from small_detectors import BUILDERS, batch, build, detections, ops_called
from torch.testing import assert_close
from torchvision import ops

import pydet
from tests.ops.inputs import clustered, rng

pytestmark = pytest.mark.filterwarnings(
    "ignore"
)  # recording torchvision's models draws dozens, patched or not
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Head(torch.nn.Module):
    def forward(self, features, boxes, scores):
        kept = ops.nms(boxes, scores, 0.5)
        return kept, ops.box_iou(boxes, boxes), ops.roi_align(features, [boxes[kept]], 2, 0.1)


class FirstImage(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        found = self.model([image])[0]
        return found["boxes"], found["scores"], found["labels"]


def head_inputs(device, count=30):
    g = rng()
    tensors = torch.randn(1, 2, 20, 20, generator=g), clustered(count, g), torch.rand(count, generator=g)
    return tuple(tensor.to(device) for tensor in tensors)


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.torchscript
def test_a_scripted_model_follows_the_patch_and_is_saved_without_pydet(name, device):
    model, (images, _) = build(name, device).eval(), batch(device)
    with pydet.patch_torchvision():
        scripted = torch.jit.script(model)
        with ops_called() as called:
            _, found = detections(scripted, images)
    assert called >= ({"nms", "roi_align"} if "rcnn" in name else {"nms"})
    assert "pydet::" not in str(scripted.inlined_graph)

    loaded = torch.jit.load(io.BytesIO(scripted.save_to_buffer()))
    with ops_called() as called:
        assert_close(detections(loaded, images)[1], found, rtol=1e-3, atol=1e-3)
    assert "nms" not in called


@pytest.mark.torchscript
def test_a_traced_model(device):
    model, (images, _) = FirstImage(build("faster_rcnn", device)).eval(), batch(device)
    with pydet.patch_torchvision(), torch.no_grad():
        traced = torch.jit.trace(model, images[0], check_trace=False)
        with ops_called() as called:
            found = traced(images[2])
    assert_close(found, model(images[2]), rtol=1e-3, atol=1e-3)
    assert called >= {"nms", "roi_align"}
    assert "pydet::" not in str(traced.inlined_graph)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program(strict, device):
    inputs = head_inputs(device)
    with pydet.patch_torchvision():
        program = torch.export.export(Head(), inputs, strict=strict)
        with ops_called() as called:
            results = program.module()(*inputs)
    assert_close(results, Head()(*inputs), **CLOSE)
    assert called >= {"nms", "roi_align"}
    assert "pydet" not in str(program.graph)


def test_compiled_code_follows_the_patch_on_and_off(device):
    torch.compiler.reset()
    head, inputs = (
        torch.compile(Head(), backend="aot_eager", fullgraph=True, dynamic=True),
        head_inputs(device),
    )
    expected = head(*inputs)
    for _ in range(2):
        with pydet.patch_torchvision():
            head(*inputs)
            with ops_called() as called:
                assert_close(head(*inputs), expected, **CLOSE)
        assert called >= {"nms", "roi_align"}
        head(*inputs)
        with ops_called() as called:
            assert_close(head(*inputs), expected, **CLOSE)
        assert called == {"torchvision::nms", "torchvision::roi_align"}


def test_the_fused_methods_compile_as_one_graph(device):
    model, (images, targets) = build("faster_rcnn", device), batch(device)
    boxes = [clustered(20, rng()).to(device) / 2]

    def step(image):
        pooled = model.roi_heads.box_roi_pool(model.backbone(image[None]), boxes, [(96, 96)])
        return pooled, model.rpn.assign_targets_to_anchors(boxes, targets[:1])

    with pydet.patch_torchvision():
        compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
        with ops_called() as called:
            results = compiled(images[0])
    assert_close(results, step(images[0]), **CLOSE)
    assert called >= {"multiscale_roi_align", "match_anchors"}


def test_onnx_models_are_the_same_patched_and_unpatched():
    pytest.importorskip("onnxscript")

    def models():
        file = io.BytesIO()
        detector, image = FirstImage(build("mask_rcnn")), batch()[0][0]
        torch.onnx.export(detector, (image,), file, dynamo=False, opset_version=11)
        graph = torch.onnx.export(Head().eval(), head_inputs("cpu"), verbose=False).model.graph
        return file.getvalue(), [node.op_type for node in graph]

    expected = models()
    with pydet.patch_torchvision():
        assert models() == expected
    assert b"NonMaxSuppression" in expected[0]
    assert {"NonMaxSuppression", "RoiAlign"} <= set(expected[1])


def test_batched_nms_compiles_after_a_score_filter(device):
    def confident_survivors(_, boxes, scores):
        confident = scores > 0.3
        return ops.batched_nms(boxes[confident], scores[confident], (scores[confident] * 99).long() % 3, 0.3)

    inputs = head_inputs(device)
    with pydet.patch_torchvision():
        kept = torch.compile(confident_survivors, backend="aot_eager", fullgraph=True)(*inputs)
    assert_close(kept, confident_survivors(*inputs))


def test_symbolic_tracing_gives_the_same_code():
    def traced_code():
        return torch.fx.symbolic_trace(ops.MultiScaleRoIAlign(["a"], 2, 2)).code

    expected = traced_code()
    with pydet.patch_torchvision():
        assert traced_code() == expected


def box_and_class_loss(logits, boxes):
    focal = ops.sigmoid_focal_loss(logits, (logits > 1).float(), reduction="sum")
    return focal + ops.generalized_box_iou_loss(boxes, boxes + 2, reduction="mean")


def test_the_losses_compile_onto_our_kernels(device):
    inputs = head_inputs(device)[:2]
    with pydet.patch_torchvision():
        compiled = torch.compile(box_and_class_loss, backend="aot_eager", fullgraph=True, dynamic=True)
        with ops_called() as called:
            result = compiled(*inputs)
    assert_close(result, box_and_class_loss(*inputs), **CLOSE)
    assert called >= {"sigmoid_focal_loss", "paired_box_iou"}


@pytest.mark.torchscript
def test_the_losses_script_without_our_kernels(device):
    inputs = head_inputs(device)[:2]
    with pydet.patch_torchvision():
        scripted = torch.jit.script(box_and_class_loss)
        result = scripted(*inputs)
    assert_close(result, box_and_class_loss(*inputs), **CLOSE)
    assert "pydet::" not in str(scripted.inlined_graph)
