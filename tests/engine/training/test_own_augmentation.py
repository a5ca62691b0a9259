import random

import numpy as np
import pytest
import torch
from tiny_detectors import SETTINGS, shapes, tiny
from torchvision.transforms import v2

import pydet
from pydet.data.training_set import TrainingSet
from pydet.engine.training.own_augmentation import AugmentedSet

DATA, VAL = shapes(8, (0, 2)), shapes(2, (1, 2))


def three_objects(**more):
    """In 200 x 100 pixels, the second is a crowd and the third is white."""
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:60, 140:180] = 255
    boxes = [[10, 10, 50, 50], [80, 0, 120, 40], [140, 20, 180, 60]]
    return TrainingSet([pydet.Sample(image, boxes, [0, 1, 2], crowd=[False, True, False], **more)])


def right_half(image, target):
    boxes = v2.functional.crop(target["boxes"], 0, 100, 100, 100)
    return v2.functional.crop(image, 0, 100, 100, 100), target | {"boxes": boxes}


@pytest.mark.parametrize("more", [[], [v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)]])
def test_boxes_follow_the_pixels_and_empty_ones_are_dropped(more):
    augment = v2.Compose([right_half, v2.RandomHorizontalFlip(1), *more])
    sample = AugmentedSet(three_objects(), augment, 3, keypoints=False).pixels(0, max_side=50)
    assert sample.boxes.tolist() == [[40, 0, 50, 20], [10, 10, 30, 30]]
    assert (sample.ignored.tolist(), sample.labels[1]) == ([True, False], 2)
    assert np.argwhere(sample.image[..., 0] > 127)[[0, -1]].tolist() == [[10, 10], [29, 29]]


def test_keypoints_and_proposals_move_too():
    data = three_objects(keypoints=[[[20, 20]], [[np.nan, np.nan]], [[150, 30]]], proposals=[[0, 0, 10, 10]])
    sample = AugmentedSet(data, v2.Pad((5, 7)), 3, keypoints=True).pixels(0, max_side=999)
    assert sample.keypoints.nan_to_num(-1).tolist() == [[[25, 27]], [[-1, -1]], [[155, 37]]]
    assert sample.proposals.tolist() == [[5, 7, 15, 17]]


def test_a_function_may_work_in_place_and_give_plain_values():
    def augment(image, target):
        image += 1
        target["boxes"] += 40
        boxes = [*target["boxes"].tolist(), [0, 0, np.nan, 5]]
        return image.permute(1, 2, 0).numpy(), {"boxes": boxes, "labels": [0, 1, 2, 0]}

    data = AugmentedSet(three_objects(), augment, 3, keypoints=False)
    for _ in range(3):
        sample = data.pixels(0, max_side=999)
        assert sample.image[0, 0, 0] == 1
        assert sample.boxes.tolist() == [[50, 50, 90, 90], [120, 40, 160, 80], [180, 60, 200, 100]]


def noise(image, target):
    return image // random.randint(1, 2) // np.random.randint(1, 3), target


AUGMENT = v2.Compose([v2.RandomIoUCrop(), v2.RandomRotation(20), v2.SanitizeBoundingBoxes(), noise])


def trained(**options):
    model = tiny("yolo")
    pydet.train(model, DATA, VAL, **{"epochs": 3, "batch": 4, "workers": 0} | options)
    return torch.cat([value.flatten() for value in model.state_dict().values()])


def test_an_augmented_run_resumes_to_the_same_weights_with_any_workers(tmp_path):
    def interrupt(state):
        if state.step == 4:
            raise KeyboardInterrupt

    whole = trained(augment=AUGMENT)
    assert not torch.equal(whole, trained())
    with pytest.raises(KeyboardInterrupt):
        trained(augment=AUGMENT, out=tmp_path, callbacks=[interrupt])
    with pytest.raises(pydet.InputError, match="started with augment="):
        trained(out=tmp_path, resume=True)
    assert torch.equal(whole, trained(augment=AUGMENT, out=tmp_path, resume=True, workers=1))


@pytest.mark.filterwarnings("ignore:.*a localizer learns the largest")
@pytest.mark.parametrize("kind", SETTINGS)
def test_every_detector_augments_its_steps_and_nothing_else(kind):
    calls = []

    def augment(*given):
        calls.append(given)
        return v2.RandomAffine(10, (0.1, 0.1))(*given)

    steps = pydet.Callback()
    steps.on_end = lambda state: calls.append(state.step)
    data = shapes(6, (0, 3))
    pydet.train(
        tiny(kind), data, shapes(5, (2, 3)), epochs=1, batch=6, workers=0, augment=augment, callbacks=[steps]
    )
    assert calls.pop() * 6 + 1 == len(calls)  # and one trial


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda image: image, r"augment\(image, target\) failed.*1 positional argument"),
        (lambda image, target: image, "must return an image and a target"),
        (lambda image, target: (image, target | {"labels": target["labels"] + 3}), "must be from 0 to 2"),
        (lambda image, target: (image, target | {"labels": [0] * 9}), "labels must have shape"),
        (lambda image, target: (image / 128 - 1, target), "expected values from 0 to 1"),
    ],
)
def test_a_bad_augmentation_is_refused_before_the_run_begins(tmp_path, augment, message):
    with pytest.raises(pydet.InputError, match=message):
        trained(augment=augment, out=tmp_path)
    assert not any(tmp_path.iterdir())
