import math

import pytest
import torch
from tiny_detectors import shapes, tiny

import pydet


def test_it_finds_the_one_shape_and_rejects_empty_pictures():
    model = tiny("localizer")
    pydet.train(model, shapes(200, (0, 1)), epochs=6, lr=5e-3, hold_out=0, workers=0)
    scores = pydet.evaluate(model, shapes(60, (0, 1)))
    assert scores["mean_iou"] > 0.6
    assert scores["empty_rejected"] > 0.95


@pytest.mark.parametrize(("classic", "distance"), [(False, 0.1 + 0.25), (True, 0.1**2 + 0.25**2)])
def test_the_loss_takes_the_largest_object_and_only_pc_where_there_is_none(classic, distance):
    model = tiny("localizer", ["a", "b"], classic=classic)
    assert model(torch.rand(2, 3, 64, 64)).shape == (2, 5 + 2)
    y = torch.tensor([[math.log(3), 0.6, 0.5, 0.25, 1, 0, math.log(4)]] * 2, requires_grad=True)
    model.forward = lambda _: y
    targets = [{"boxes": [[0, 0, 5, 5], [50, 0, 150, 100]], "labels": [0, 1]}, {"boxes": [], "labels": []}]
    losses = model.loss(torch.zeros(2, 3, 100, 200), targets)
    expected = {
        "object": -(math.log(3 / 4) + math.log(1 / 4)) / 2,
        "box": 5 * distance,
        "class": -math.log(4 / 5),
    }
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)
    sum(losses.values()).backward()
    assert (y.grad[1] != 0).tolist() == [True] + [False] * 6


def test_it_says_how_it_treats_several_objects():
    with pytest.warns(UserWarning, match="3 pictures have several objects; a localizer learns the largest"):
        tiny("localizer").adapt_to(shapes(3, (2, 2)))
