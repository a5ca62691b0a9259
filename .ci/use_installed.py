"""Runs each kind of kernel of an installed pydet on a CPU-only torch, against values worked out by hand."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from pydet import ops

assert Path(ops.__file__).is_relative_to(sys.prefix), f"{ops.__file__} is not the installed copy"
assert torch.version.cuda is None, f"torch {torch.__version__} has CUDA"

boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 7, 7]])
scores = torch.tensor([0.8, 0.9, 0.1])
assert ops.box_iou(boxes[:1], boxes).tolist() == [[1, 0.75, 0]]
assert ops.nms(boxes, scores, 0.5).tolist() == [1, 2]
assert ops.match_anchors(boxes[:1], boxes, 0.8, 0.3).tolist() == [0, -2, -1]

ramp = torch.arange(8.0).repeat(1, 1, 8, 1).requires_grad_()  # each pixel holds its x
rois = torch.tensor([[0.0, 1, 1, 5, 5]])
assert ops.roi_pool(ramp, rois, 1).item() == 5
mean = ops.roi_align(ramp, rois, 1)
mean.sum().backward()
assert mean.item() == 3
assert ramp.grad.sum().item() == 1

# By its folder, since the package around it needs the `detectors` extra.
sys.path.append(str(Path(ops.__file__).parents[1] / "detectors" / "proposals"))
search = import_module("_search")
assert search.boxes(np.zeros((2, 3, 3), np.uint8), ["Lab"], [50], ["CTSF"], 0, 1).tolist() == [[0, 0, 3, 2]]

print("The installed operators work.")
