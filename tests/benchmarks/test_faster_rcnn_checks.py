"""The Faster R-CNN benchmark notices wrong results."""

import pytest
import torch

from benchmarks.faster_rcnn import TOLERANCE, largest_relative_error, share_unmatched


def test_one_wrong_gradient_shows():
    right = [torch.tensor(2.0), torch.ones(100), torch.zeros(3)]
    assert largest_relative_error(right, right) == 0
    assert largest_relative_error([right[0], right[1] * 1.5, right[2]], right) == pytest.approx(0.5)
    assert not largest_relative_error([*right[:2], right[2] / 0], right) <= TOLERANCE


def test_detections_may_come_in_any_order_but_not_differ_or_be_absent():
    found = {"boxes": torch.eye(4), "scores": torch.full([4], 0.5), "labels": torch.arange(4)}
    assert share_unmatched([{name: values.flip(0) for name, values in found.items()}], [found]) == 0
    assert share_unmatched([found | {"labels": torch.tensor([0, 1, 2, 9])}], [found]) == 0.25
    nothing = {name: values[:0] for name, values in found.items()}
    assert not share_unmatched([nothing], [nothing]) <= TOLERANCE
