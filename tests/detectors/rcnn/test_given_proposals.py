import pytest
import torch
from PIL import Image
from tiny_detectors import tiny

import pydet
from pydet.detectors.rcnn import proposal_detector

IMAGE = Image.effect_noise((200, 100), 50)
REGIONS = [[10, 20, 60, 80], [100, 10, 250, 50]]


@pytest.fixture(params=["rcnn", "fast-rcnn"])
def model(request, monkeypatch):
    """It cannot search, and leaves regions as they are."""
    monkeypatch.setattr(proposal_detector, "selective_search", None)
    monkeypatch.setattr(proposal_detector, "cached_search", None)
    model = tiny(request.param, ["a"])
    if request.param == "fast-rcnn":
        model.head.regressor.weight.data.zero_()
    return model


def test_the_users_own_proposals_are_in_the_pictures_pixels(model):
    one, none = model.predict([IMAGE, IMAGE], proposals=[torch.tensor(REGIONS), []], conf=0, batch=2)
    assert sorted(one.boxes.round().tolist()) == [[10, 20, 60, 80], [100, 10, 200, 50]]
    assert len(none) == len(model.predict(IMAGE, proposals=[])[0]) == 0


def test_training_and_scoring_take_them_from_the_samples(model):
    data = [pydet.Sample(IMAGE, REGIONS[:1], [0], proposals=REGIONS)] * 2
    pydet.train(model, data, epochs=1, workers=0)
    assert pydet.evaluate(model, data)["ar100"] > 0.5


@pytest.mark.parametrize(
    ("proposals", "message"),
    [
        ([[1, 2, 3]], r"shape \[N, 4\]"),
        ([[5, 5, 1, 9]], "ends before it starts"),
        ([REGIONS] * 2, "proposals for 2"),
    ],
)
def test_bad_proposals(model, proposals, message):
    with pytest.raises(pydet.InputError, match=message):
        model.predict(IMAGE, proposals=proposals)
