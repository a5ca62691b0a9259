import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from tiny_detectors import shapes, tiny

import pydet
from pydet.data.training_set import TrainingSet
from pydet.detectors.landmarks.examples import Examples
from pydet.detectors.landmarks.placing import mirror_order, normalised_errors
from pydet.transforms.augmentation import Draw

FACE = [f"{point:02}" for point in range(68)]


def test_it_takes_its_points_from_the_data_and_learns_them():
    model = tiny("landmarks", points=())
    pydet.train(model, shapes(120, (1, 3)), epochs=5, batch=8, lr=5e-3, hold_out=0, workers=0)
    assert model.settings.points == ("top", "left", "right")
    scores = pydet.evaluate(model, shapes(30, (1, 3)))
    assert scores["nme"] < 0.1
    assert "ap" not in scores


def test_unlabelled_points_and_pictures_without_an_object_are_left_out_of_the_loss():
    model = tiny("landmarks", points=2)
    y = torch.tensor([[0, 0.5, 0.5, 0.9, 0.9]] * 2, requires_grad=True)
    model.forward = lambda _: y
    one = {"boxes": [[0, 0, 20, 10]], "labels": [0], "keypoints": [[[12, 3], [math.nan, math.nan]]]}
    losses = model.loss(torch.zeros(2, 3, 10, 20), [one, {"boxes": [], "labels": []}])
    assert [loss.item() for loss in losses.values()] == pytest.approx([math.log(2), 30 * (0.1 + 0.2)])
    sum(losses.values()).backward()
    assert (y.grad != 0).int().tolist() == [[1, 1, 1, 0, 0], [1, 0, 0, 0, 0]]


def test_points_stay_on_their_pixels_and_swap_in_a_mirror():
    image = Image.new("RGB", (900, 600))
    image.paste("red", (380, 280, 420, 320))
    image.paste("blue", (580, 280, 620, 320))
    data = TrainingSet([pydet.Sample(image, [[350, 200, 650, 400]], [0], [[[400, 300], [600, 300]]])])
    lefts = set()
    for seed in range(12):
        example = Examples(64, (1, 0), 25, 1.2, 0.08)(data, Draw(0, np.random.default_rng(seed), 0))[0]
        (x1, y1), (x2, y2) = example.keypoints[0].long().tolist()
        colours = example.image[:, y1, x1].argmax().item(), example.image[:, y2, x2].argmax().item()
        assert x1 < x2
        assert sorted(colours) == [0, 2]
        lefts.add(colours[0])
    assert lefts == {0, 2}


def test_mirror_images_from_names():
    assert mirror_order(["nose", "left_eye", "R_paw", "Right_eye", "l_paw"]) == (0, 3, 4, 1, 2)
    assert mirror_order(["0", "1"]) == mirror_order(["left_eye", "nose"]) == ()


def test_the_labels_own_mirror_order_is_used():
    model = tiny("landmarks", points=())
    model.adapt_to(replace(shapes(6, (3, 3)), keypoint_names=("0", "1", "2"), keypoint_mirror=(0, 2, 1)))
    assert model.stages()[0].examples.mirror == (0, 2, 1)


def test_points_are_matched_by_name():
    model, data = tiny("landmarks"), shapes(6, (3, 3))
    reordered = data.with_keypoints(("right", "top", "left"))
    assert pydet.evaluate(model, reordered)["nme"] == pydet.evaluate(model, data)["nme"]


def test_the_mirror_of_a_real_face_is_a_face(data_dir):
    data = pydet.read_dataset(data_dir / "dlib_faces", "train", keypoints=True)
    faces = torch.cat([sample.keypoints for sample in data])
    faces = faces - faces.mean(dim=1, keepdim=True)
    mean = (faces / faces.std(dim=(1, 2), keepdim=True)).mean(dim=0)
    _, best_pairing = linear_sum_assignment(torch.cdist(mean, mean * torch.tensor([-1, 1])).square())
    assert mirror_order(data.keypoint_names) == tuple(best_pairing)


def test_the_error_is_in_units_of_the_eyes_distance_or_of_the_box():
    truth, box = torch.zeros(1, 68, 2), torch.tensor([[0.0, 0, 20, 5]])
    truth[0, 45, 0], truth[0, 0] = 50, math.nan
    found = truth.nan_to_num() + torch.tensor([3, 4])
    assert normalised_errors(found, truth, box, FACE).tolist() == pytest.approx([0.1])
    assert normalised_errors(found, truth, box, ["other"] * 68).tolist() == pytest.approx([0.5])


def test_it_runs_on_another_detectors_boxes_and_is_drawn():
    model, image = tiny("landmarks", classic=True), Image.new("RGB", (300, 200))
    model.head[-1].weight.data.zero_()
    model.head[-1].bias.data.copy_(torch.tensor([-9, 0, 0, 0.5, 0, 0, -0.5]))
    boxes = pydet.Detections(
        torch.tensor([[100.0, 80, 200, 120]]), torch.ones(1), torch.tensor([1]), ["x", "y"]
    )
    found, none = model.predict([image, image], boxes=[boxes, boxes[:0]])
    assert (found.names, found.keypoints.tolist()) == (["y"], [[[150, 100], [220, 100], [150, 30]]])
    assert none.keypoints.shape == (0, 3, 2)
    assert len(model.predict(image, boxes=boxes.boxes, conf=0.5)[0]) == 0
    assert pydet.draw(image, found).getpixel((150, 30)) != (0, 0, 0)


def test_data_without_keypoints_is_refused():
    with pytest.raises(pydet.InputError, match="the data has none"):
        pydet.train(tiny("landmarks"), [pydet.Sample(Image.new("L", (9, 9)), [[1, 1, 5, 5]], [0])])
