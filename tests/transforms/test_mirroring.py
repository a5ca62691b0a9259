import numpy as np
import pytest
from PIL import Image, ImageDraw
from tiny_detectors import SETTINGS, shapes, tiny

import pydet
from pydet.data.training_set import TrainingSet
from pydet.detectors.stages import GradientStage
from pydet.transforms.augmentation import Augmentation, Draw
from pydet.transforms.mirroring import NO_TWIN, mirrored_labels


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("left_arrow", "stop", "Right Arrow"), (2, 1, 0)),
        (("turnLeft", "turnRight", "lefteye", "righteye"), (1, 0, 3, 2)),
        (("L_hand", "R_hand", "bright light", "copyright"), (1, 0, 2, 3)),
        (("no left turn", "car"), (NO_TWIN, 1)),
        (("size_M", "size_L", "size_R", "L", "R"), (0, 1, 2, 3, 4)),
        (("左转", "右转"), (1, 0)),
        (tuple("0123456789"), (NO_TWIN,) * 10),
        (tuple(map(str, range(30))), tuple(range(30))),
    ],
)
def test_what_classes_become_in_a_mirror(classes, expected):
    assert mirrored_labels(classes) == expected


def test_a_picture_is_left_alone_if_one_of_its_classes_has_no_twin():
    classes = "left", "right", "keep left"
    mirror = Augmentation(tiny("yolo").input_format, classes, zoom=1, stretch=1, flip=1)
    for labels, expected in ([0], ([1], 54)), ([0, 2], ([0, 2], 0)):
        sample = pydet.Sample(Image.new("RGB", (64, 64)), [[0, 0, 10, 10]] * len(labels), labels)
        example = mirror.apply([sample], np.random.default_rng(0))
        assert (example.labels.tolist(), example.boxes[0, 0]) == expected


@pytest.mark.parametrize("kind", [kind for kind in SETTINGS if kind != "landmarks"])
def test_every_detector_swaps_them(kind):
    stage = next(
        stage for stage in tiny(kind, ["left", "right"]).stages() if isinstance(stage, GradientStage)
    )
    data = TrainingSet([pydet.Sample(shapes(1)[0].image, [[8, 20, 22, 40]], [0])])
    examples = [stage.examples(data, Draw(0, np.random.default_rng(seed), 1.0))[0] for seed in range(12)]
    seen = {(int(one.labels[0]), bool(one.boxes[0, 0] > 25)) for one in examples if len(one.labels)}
    assert seen == {(0, False), (1, True)}


def arrows(count, seed):
    """Triangles that point left and right in turn."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        image = Image.fromarray(rng.integers(20, 80, (64, 64, 3), np.uint8))
        side = int(rng.integers(18, 30))
        x, y = rng.integers(0, 64 - side, 2).tolist()
        base, tip = (x, x + side) if index % 2 else (x + side, x)
        ImageDraw.Draw(image).polygon([(base, y), (base, y + side), (tip, y + side / 2)], "white")
        yield pydet.Sample(image, [[x, y, x + side, y + side]], [index % 2])


@pytest.mark.slow
def test_left_and_right_are_learnt():
    model = tiny("yolo", ["left_arrow", "right_arrow"])
    pydet.train(model, list(arrows(80, 0)), epochs=20, hold_out=0, workers=0, quiet=True)
    assert pydet.evaluate(model, list(arrows(60, 1)))["ap50"] > 0.85
