import math

import pytest
import torch
from tiny_detectors import shapes, tiny

from pydet import ops
from pydet.data.training_set import TrainingSet
from pydet.detectors.proposals.sliding_windows import Pyramid
from pydet.detectors.sliding_window.sampling import sample_windows
from pydet.detectors.stages import Budget
from pydet.structures import Targets

PYRAMID = Pyramid(smallest=24, largest=48, ratios=(1.0,), step=2, window=32, stride=4, context=1 / 8)


def test_the_two_forms_give_the_same_scores_also_after_the_weights_change(device):
    model, images = tiny("sliding-window").to(device), torch.rand(2, 3, 30, 41, device=device)
    model.shapes.copy_(torch.tensor([16, 30, 1.5]))
    for _ in range(2):
        model.train().classifier(torch.rand(4, 3, 24, 24, device=device))
        model.classifier[-1].weight.data *= 3
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            model.eval().convolutional = True
            together = model(images)
            model.convolutional = False
            torch.testing.assert_close(together, model(images), rtol=0, atol=1e-4)


def test_windows_cover_the_picture_and_show_their_boxes():
    images = torch.zeros(1, 1, 48, 64)
    images[..., 8:32, 12:36] = 1
    (boxes, level), (coarse_boxes, coarse) = PYRAMID.levels(images)
    assert (len(boxes), boxes[-1].tolist()) == (7 * 11, [40, 24, 64, 48])
    assert (coarse_boxes.tolist(), coarse.shape[2:]) == (
        [[0, 0, 48, 48], [8, 0, 56, 48], [16, 0, 64, 48]],
        (32, 40),
    )
    assert boxes[2 * 11 + 3].tolist() == [12, 8, 36, 32]
    window = level[0, 0, 8:40, 12:44]
    assert window.sum() == window[4:28, 4:28].sum() == 24 * 24


def test_training_windows_are_labelled_by_overlap_and_include_the_hard_negatives():
    torch.manual_seed(0)
    given = {"boxes": [[10, 10, 40, 40]], "labels": [2], "proposals": [[500, 500, 530, 530]]}
    targets = Targets.of([given])
    (boxes,), (classes,) = sample_windows(targets, PYRAMID, (100, 100), 200)
    iou = ops.box_iou(boxes, targets.boxes[0])[:, 0]
    assert torch.equal(classes, torch.where(iou >= 0.6, 3, torch.where(iou < 0.4, 0, -1)))
    assert (classes == 3).sum() >= 45
    assert (boxes[:, 0] > 400).sum() == 50


def test_mining_notes_false_detections_only():
    model, data = tiny("sliding-window").eval(), TrainingSet(shapes(2, (2, 2)))
    model.stages()[2].run(data, Budget(math.inf, 0, lambda _: None))
    (notes,) = data.notes.values()
    assert notes[:, 0].unique().tolist() == [0, 1]
    for index, sample in enumerate(data.samples):
        assert ops.box_iou(64 * notes[notes[:, 0] == index, 1:].float(), sample.boxes).max() < 0.4


@pytest.mark.parametrize("shapes", [[0, 9, 1], [9, 1e30, 1], [9, 9, -1]])
def test_absurd_window_sizes_from_a_file_are_refused(shapes):
    model = tiny("sliding-window")
    model.shapes.copy_(torch.tensor(shapes))
    with pytest.raises(ValueError, match="window sizes"):
        model.predict(torch.rand(3, 9, 9))
