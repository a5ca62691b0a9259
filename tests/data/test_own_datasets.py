"""Lists, torch Datasets and their combinations."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from dataset_files import export_shapes, write_folder
from tiny_detectors import shapes, tiny
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.tv_tensors import BoundingBoxes

import pydet
from pydet.data.dataset import Dataset
from pydet.data.sequences import as_dataset
from pydet.engine.training.run import Run


@pytest.mark.parametrize(
    ("fmt", "box"),
    [
        ("XYXY", [8, 16, 18, 36]),
        ("XYWH", [8, 16, 10, 20]),
        ("CXCYWH", [13, 26, 10, 20]),
        ("CXCYWHR", [13.0, 26, 20, 10, 90]),
        ("XYXYXYXY", [8.0, 16, 18, 16, 18, 36, 8, 36]),
    ],
)
def test_torchvisions_boxes_in_any_format(fmt, box):
    sample = pydet.Sample(None, BoundingBoxes([box], format=fmt, canvas_size=(64, 64)), [0])
    torch.testing.assert_close(sample.boxes, torch.tensor([[8.0, 16, 18, 36]]))


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: a + b,
        lambda a, b: ConcatDataset([a, b]),
        lambda a, b: ConcatDataset([Subset(a, [0, 1, 2]), b[:1] + b[1:]]),
        lambda a, b: random_split(ConcatDataset([a, b]), [5, 0])[0],
        lambda a, b: b + list(a),
    ],
)
def test_joined_datasets_keep_their_classes(tmp_path, join):
    a = pydet.read_dataset(write_folder(tmp_path / "a", "abc", "emu"))
    b = pydet.read_dataset(write_folder(tmp_path / "b", "de", "yak"))
    assert pydet.evaluate(tiny("yolo", ["emu", "yak"]), join(a, b)).objects == {"emu": 3, "yak": 2}


def test_joining_matches_classes_and_keypoints_by_name():
    def one(classes, names):
        sample = pydet.Sample(np.zeros((9, 9)), [[0, 0, 5, 5]], [0], keypoints=[[[1, 1], [2, 2]]])
        return Dataset([sample], classes, keypoint_names=names)

    both = as_dataset(one(("cat", "dog"), ("ear", "eye")) + one(("Dog", "hen"), ("eye", "paw")), [])
    assert (both.classes, both[-1].labels.tolist()) == (("cat", "dog", "hen"), [1])
    assert both[1].keypoints.nan_to_num(-1).tolist() == [[[-1, -1], [1, 1], [2, 2]]]


def test_a_repeated_box_counts_once():
    with pytest.warns(UserWarning, match="sample 0: the box .* appears twice"):
        data = as_dataset([pydet.Sample(np.zeros((9, 9)), [[0, 0, 5, 5]] * 3, [0, 0, 1])], ["a", "b"])
    assert data[0].labels.tolist() == [0, 1]


class Augmenting:
    def __init__(self, noise):
        self.noise, self.draws = noise, 0

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.draws += 1
        return np.full((64, 64), (index + self.noise()) / 13), {"boxes": [[8, 8, 40, 40]], "labels": [0]}


def weights_after(data, **options):
    model = tiny("yolo")
    pydet.train(model, data, **{"epochs": 2, "workers": 0} | options)
    return model.state_dict()


def test_a_users_dataset_is_drawn_from_anew_each_time():
    short, long = Augmenting(lambda: 0), Augmenting(lambda: 0)
    weights_after(short, hold_out=0), weights_after(long, hold_out=0, epochs=5)
    assert long.draws - short.draws == 3 * 12


@pytest.mark.parametrize("noise", [random.random, np.random.rand, lambda: float(torch.rand(()))])
def test_its_augmentation_follows_the_seed_with_any_number_of_workers(noise):
    first, second = (weights_after(Augmenting(noise), workers=count) for count in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_run_resumes_although_the_dataset_has_random_numbers_of_its_own(tmp_path, monkeypatch):
    data = Augmenting(np.random.default_rng(0).random)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "_take_steps", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            weights_after(data, out=tmp_path)
    weights_after(data, out=tmp_path, resume=True)
    assert (tmp_path / "held-out.txt").read_text().startswith("sample ")


def test_a_model_remembers_pictures_by_content_through_files_classes_and_fine_tuning(tmp_path):
    first, second, new = shapes(4, (1, 1)), shapes(5, (1, 1)), shapes(3, (1, 1))
    pydet.train(model := tiny("yolo"), first, epochs=1, workers=0)
    pydet.save(model, tmp_path / "m.safetensors")
    tuned = pydet.load(tmp_path / "m.safetensors", classes=first.classes[::-1]).with_settings({"flip": 0})
    pydet.train(tuned, second, epochs=1, workers=0, out=tmp_path / "run")

    data = pydet.read_dataset(export_shapes(tmp_path / "data", second + new + first))
    with pytest.warns(UserWarning, match="9 pictures that the model was trained on are not scored"):
        scores = pydet.evaluate(pydet.load(tmp_path / "run/best.safetensors"), data)
    assert (scores.images, scores.left_out) == (3, 9)
