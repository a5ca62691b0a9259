import numpy as np
import pytest
import torch
from darknet_files import bright_cells

import pydet


def scene(side, share, rng):
    cells = np.argwhere(rng.random((side // 16, side // 16)) < share)
    corners = (16 * cells + rng.integers(0, 5, cells.shape)).tolist()
    boxes = [[x, y, x + 8, y + 8] for x, y in corners]
    return pydet.Sample(bright_cells(side, corners), boxes, [0] * len(boxes))


def test_faster_rcnn_takes_more_proposals_unless_the_user_chose_their_number():
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    small = {"backbone": "test_resnet", "size": 64, "width": 16, "dense": 32, "regions": 32, "strides": (4,)}
    model = pydet.FasterRCNN(["seed"], pretrained=False, anchor_sizes=((8,),), anchor_ratios=(1,), **small)
    pydet.train(model, [scene(64, 0.5, rng) for _ in range(40)], epochs=10, hold_out=0, workers=0, quiet=True)
    crowd = scene(400, 1, rng)
    assert (len(crowd.boxes), pydet.evaluate(model, [crowd], size=400)["ap50"] > 0.9) == (625, True)
    with pytest.warns(UserWarning, match="too crowded for 200 proposals"):
        assert len(model.with_settings({"proposals": 200}).predict(crowd.image, size=400)[0]) <= 200
