import math

import pytest
import torch

from pydet import InputError, Sample
from pydet.structures import Targets


def test_a_sample_may_have_no_objects():
    for sample in Sample(None), Sample(None, [], []):
        assert (sample.boxes.shape, sample.labels.dtype, sample.ignored.shape) == ((0, 4), torch.int64, (0,))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"boxes": [0, 0, 1, 1], "labels": [0]}, r"boxes must have shape \[any, 4\], got \[4\]"),
        ({"boxes": [[0, 0, 1, 1]]}, r"labels must have shape \[1\]"),
        ({"boxes": [[0, 0, 1, 1]], "labels": [0.5]}, "whole numbers"),
    ],
)
def test_a_malformed_sample_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Sample(None, **fields)


def test_targets_are_padded_and_set_ignored_and_empty_boxes_apart():
    boxes = [[0, 0, 9, 9], [5, 5, 5, 8], [1, 2, 3, 4]]
    first = Sample(None, boxes, [0, 1, 2], keypoints=torch.ones(3, 1, 2), crowd=[True, False, False])
    targets = Targets.of([first, {"boxes": [], "labels": []}])
    assert targets.boxes.tolist() == [[[1, 2, 3, 4]], [[0, 0, 0, 0]]]
    assert targets.labels.tolist() == [[2], [-1]]
    assert targets.ignored.tolist() == [[[0, 0, 9, 9]], [[0, 0, 0, 0]]]
    assert targets.keypoints.flatten().tolist() == pytest.approx([1, 1, math.nan, math.nan], nan_ok=True)
