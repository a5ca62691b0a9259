"""What cannot be exported says so, and the rest needs no set-up, whatever the order of imports."""

import subprocess
import sys
import textwrap

import pytest
import torch
from exporting import EXPORTERS, export, exported, runner
from torch.testing import assert_close

from pydet import ops
from tests.ops.inputs import clustered, rng

BOXES, SCORES = clustered(30, rng()), torch.rand(30, generator=rng())
REFUSED = {
    "linear_assignment": lambda boxes, _: ops.linear_assignment(boxes[None]),
    "match_anchors": lambda boxes, _: ops.match_anchors(boxes[:3, :4], boxes[:, :4], 0.7, 0.3),
    "merge_boxes": lambda boxes, scores: ops.merge_boxes(boxes[:, :4], scores, 0.5),
    "soft_nms": lambda boxes, scores: ops.soft_nms(boxes[:, :4], scores),
    "box_iou of rotated boxes": lambda boxes, _: ops.box_iou(boxes, boxes, fmt="cxcywhr"),
    "nms of rotated boxes": lambda boxes, scores: ops.nms(boxes, scores, 0.5, fmt="cxcywhr"),
    "nms with overlap='diou'": lambda boxes, scores: ops.nms(boxes[:, :4], scores, 0.5, overlap="diou"),
    "nms_padded with overlap='diou'": lambda boxes, scores: ops.nms_padded(
        boxes[None, :, :4], scores[None], 0.5, overlap="diou", exponent=0.6
    ),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.slow
def test_the_others_refuse_by_name(exporter, name):
    with pytest.raises(RuntimeError, match=f"pydet.ops.{name} cannot be exported to ONNX"):
        export(exporter, REFUSED[name], [torch.rand(6, 5), torch.rand(6)], [[0], [0]])


class Survivors(torch.nn.Module):
    def forward(self, boxes, scores):
        kept = ops.nms(boxes, scores, 0.5)
        return kept, ops.box_iou(boxes[kept], boxes)


@pytest.mark.parametrize(("exporter", "opset"), [("default", 18), ("default", 21), ("torchscript", 16)])
def test_other_opsets(exporter, opset):
    run = exported(exporter, Survivors(), [BOXES, SCORES], [[0], [0]], opset_version=opset)
    assert_close(run(BOXES, SCORES), Survivors()(BOXES, SCORES))


def test_a_program_that_torch_export_made_earlier():
    program = torch.export.export(Survivors(), (BOXES, SCORES))
    model = torch.onnx.export(program, input_names=["input0", "input1"], verbose=False).model_proto
    assert_close(runner(model)(BOXES, SCORES), Survivors()(BOXES, SCORES))


@pytest.mark.slow
def test_importing_the_operators_loads_no_exporter_and_installs_no_import_hook():
    script = """
        import io, sys, torch
        finders = list(sys.meta_path)
        from pydet import ops

        assert not {"onnx", "onnxscript", "torch.onnx"} & set(sys.modules)
        assert sys.meta_path == finders

        class Survivors(torch.nn.Module):
            def forward(self, boxes):
                return ops.nms(boxes, boxes[:, 0], 0.5)

        file = io.BytesIO()
        torch.onnx.export(Survivors(), (torch.rand(5, 4),), file, dynamo=False)
        assert b"NonMaxSuppression" in file.getvalue()
        assert "NonMaxSuppression" in str(torch.onnx.export(Survivors(), (torch.rand(5, 4),)).model)
    """
    finished = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "ERROR" not in finished.stdout + finished.stderr
