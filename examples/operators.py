"""Each family of operators on a few boxes: python examples/operators.py"""

import torch

from pydet import ops

objects = torch.tensor([[10.0, 10, 50, 50], [60, 20, 100, 80]])
candidates = torch.tensor([[12.0, 10, 52, 50], [10, 24, 50, 64], [60, 22, 100, 82], [0, 90, 20, 110]])
scores = torch.tensor([0.9, 0.6, 0.8, 0.3])

print("IoU of each object with each candidate:", ops.box_iou(objects, candidates), sep="\n")
print("Candidates that survive NMS:", ops.nms(candidates, scores, iou_threshold=0.4).tolist())

matches = ops.match_anchors(objects, candidates, high_threshold=0.7, low_threshold=0.3)
print("Each candidate's object (-1 none, -2 unsure):", matches.tolist())

ramp = torch.arange(128.0).expand(1, 1, 128, 128)  # each pixel holds its x
print("Mean x under each object:", ops.roi_align(ramp, [objects], output_size=1).flatten().tolist())
