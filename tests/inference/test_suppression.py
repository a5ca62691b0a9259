"""The GPU's way to the survivors, on CPU tensors."""

import pytest
import torch

from pydet.inference.suppression import survivors, survivors_after_counting
from tests.ops.inputs import clustered, rng


@pytest.mark.parametrize("own_boxes", [False, True])
@pytest.mark.parametrize("diou_exponent", [None, 0.6])
@pytest.mark.parametrize(("conf", "max_det"), [(0.0, 600), (0.5, 600), (0.5, 7), (1.0, 600)])
def test_counting_first_changes_no_result(own_boxes, diou_exponent, conf, max_det):
    g = rng()
    boxes = clustered(3 * 200 * 3, g).view(3, 200, 3, 4)
    boxes = boxes if own_boxes else boxes[:, :, 0]
    scores = torch.randint(10, (3, 200, 3), generator=g) / 10  # with many ties
    scores[0, ::3], scores[1] = torch.nan, scores[1] / 2
    wanted_rows, wanted_labels, counts = survivors(boxes, scores, conf, 0.5, max_det, diou_exponent)
    rows, labels = survivors_after_counting(boxes, scores, conf, 0.5, max_det, diou_exponent)
    assert (labels >= 0).sum(dim=1).tolist() == counts.tolist()
    assert rows[labels >= 0].tolist() == wanted_rows[wanted_labels >= 0].tolist()
    assert labels[labels >= 0].tolist() == wanted_labels[wanted_labels >= 0].tolist()
