import math

import torch
from PIL import Image

from pydet import Detections
from pydet.media.crops import save_crops


def detections(boxes, labels, classes):
    return Detections(torch.tensor(boxes).float(), torch.ones(len(boxes)), torch.tensor(labels), classes)


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg"))


def test_a_crop_has_all_the_pixels_of_its_box(tmp_path):
    image = Image.new("RGBA", (80, 40), "blue")
    image.paste("red", (10, 5, 31, 25))
    boxes = [[10.5, 5, 30.2, 25], [90, 0, 99, 9], [math.nan, 0, 9, 9], [70, -9, 99, 9]]
    save_crops(image, detections(boxes, [0, 0, 0, 1], ["red", "blue"]), tmp_path, "a.b")
    assert files(tmp_path) == ["blue/a.b_3.jpg", "red/a.b_0.jpg"]
    with Image.open(tmp_path / "red/a.b_0.jpg") as red, Image.open(tmp_path / "blue/a.b_3.jpg") as blue:
        assert (red.size, blue.size) == ((21, 20), (10, 9))
        assert red.getchannel("R").getextrema()[0] > 250


def test_each_class_has_one_safe_folder_of_its_own(tmp_path):
    classes = ["a/b", "a_b", "Dog", "dog", "..", "nul", "x" * 300]
    for label in reversed(range(len(classes))):
        found = detections([[0, 0, 5, 5]], [label], classes)
        save_crops(Image.new("RGB", (9, 9)), found, tmp_path, str(label))
    folders = ["a_b-2", "a_b", "Dog", "dog-2", "__", "_nul", "x" * 200]
    assert files(tmp_path) == sorted(f"{folder}/{label}_0.jpg" for label, folder in enumerate(folders))


def test_no_file_is_replaced(tmp_path):
    for _ in range(2):
        save_crops(Image.new("RGB", (9, 9)), detections([[0, 0, 5, 5]], [3], ()), tmp_path, "../a")
    assert files(tmp_path) == ["3/_._a_0-2.jpg", "3/_._a_0.jpg"]
