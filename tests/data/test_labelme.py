"""The shapes and file forms of LabelMe. Boxes are worked out by hand, in 200 x 100 pixels."""

import base64
import json

import pytest
from dataset_files import contents, picture, read_aloud, write

from pydet import read_dataset, write_dataset
from pydet.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOX = ("cat", 10, 20, 50, 80)
CORNERS = [[10, 20], [50, 80]]
# Each shape with its points, what the picture then has (None if it is left out), and what is said.
SHAPES = [
    ("polygon", [[10, 20], [50, 20], [30, 80]], [BOX], ""),
    (None, [[10, 20], [50, 20], [30, 80]], [BOX], ""),
    ("rectangle", CORNERS[::-1], [BOX], ""),
    ("Rectangle", [[10, 20], [50, 20], [50, 80], [10, 80]], [BOX], ""),
    ("oriented_rectangle", [[10, 30], [20, 20], [50, 70], [40, 80]], [BOX], ""),
    ("circle", [[30, 50], [42, 66]], [("cat", 10, 30, 50, 70)], ""),
    ("line", CORNERS, [BOX], ""),
    ("line", [[10, 20], [10, 80]], None, "the line 'cat' has no extent"),
    ("linestrip", [[10, 20], [50, 40], [30, 80]], [BOX], ""),
    ("point", [[10, 20]], None, "the point 'cat' has no extent"),
    ("points", CORNERS, [BOX], "the points 'cat' are read as one object"),
    ("mask", CORNERS, [BOX], ""),
    ("spline", CORNERS, None, "the shape_type 'spline' is not known"),
]


def shape(label="cat", kind="rectangle", points=CORNERS, **more):
    return {"label": label, "shape_type": kind, "points": points, **more}


def save(path, *shapes, **more):
    return write(
        path, json.dumps({"shapes": shapes, "imagePath": f"{path.stem}.png", "imageData": None} | more)
    )


def embedded(file):
    text = base64.b64encode(file.read_bytes()).decode()
    file.unlink()
    return text


@pytest.mark.parametrize(("kind", "points", "expected", "words"), SHAPES)
def test_each_shape_is_read_or_left_out_by_name(tmp_path, kind, points, expected, words):
    picture(tmp_path / "a.png"), picture(tmp_path / "b.png")
    save(tmp_path / "a.json", shape(kind=kind, points=points)), save(tmp_path / "b.json", shape())
    found, said = read_aloud(tmp_path)
    assert (found.get("a"), found["b"], words in said, bool(said)) == (expected, [BOX], True, bool(words))


@pytest.mark.parametrize(
    ("file", "path", "is_embedded", "is_there"),
    [
        ("a.json", "a.png", False, True),
        ("a.json", "a.png", True, True),
        ("a.json", "a.png", True, False),
        ("out/a.json", "..\\a.png", False, True),
        ("a.json", "C:/old/name.png", False, True),
        ("a.json", None, True, False),
    ],
)
def test_each_way_to_give_the_picture(tmp_path, file, path, is_embedded, is_there):
    text = embedded(picture(tmp_path / "a.png")) if is_embedded else None
    original = picture(tmp_path / "a.png").read_bytes()
    if not is_there:
        (tmp_path / "a.png").unlink()
    save(tmp_path / file, shape(), imagePath=path, imageData=text)
    before = set(tmp_path.rglob("*"))
    data = read_dataset(tmp_path)
    assert (contents(data), data[0].image.read_bytes()) == ({"a": [BOX]}, original)
    assert (data[0].image.is_relative_to(tmp_path), set(tmp_path.rglob("*"))) == (is_there, before)


def test_embedded_pictures_keep_their_splits_and_follow_a_change(tmp_path):
    root = tmp_path / "set"
    for split, stem in ("train", "x"), ("val", "y"):
        save(root / split / "a.json", shape(), imageData=embedded(picture(tmp_path / f"{stem}.png")))
    train, val = read_dataset(root)
    assert (train.splits, val.splits, train.image.read_bytes() == val.image.read_bytes()) == (
        {"train"},
        {"val"},
        False,
    )
    save(root / "val/a.json", shape(), imageData=embedded(picture(tmp_path / "x.png")))
    assert read_dataset(root, "val")[0].image.read_bytes() == train.image.read_bytes()
    assert main(["data", str(root), "--draw", str(tmp_path / "drawn")]) == 0
    write_dataset(read_dataset(root), tmp_path / "out")
    assert contents(read_dataset(tmp_path / "out")) == {"a": [BOX], "a-2": [BOX]}


@pytest.mark.parametrize(("text", "words"), [("abcde", "not valid base64"), ("abcd", "not an image")])
def test_a_damaged_embedded_picture_costs_only_itself(tmp_path, text, words):
    save(tmp_path / "a.json", shape(), imageData=text)
    save(tmp_path / "b.json", shape(), imageData=embedded(picture(tmp_path / "b.png")))
    found, said = read_aloud(tmp_path)
    assert (found, words in said) == ({"b": [BOX]}, True)


def test_its_reserved_labels_are_no_classes(tmp_path):
    picture(tmp_path / "a.png")
    region = [[100, 10], [150, 40]]
    save(
        tmp_path / "a.json", shape("__ignore__", points=region), shape(), shape("dog"), shape("_background_")
    )
    data = read_dataset(tmp_path)
    assert contents(data)["a"][2:] == [("cat", 100, 10, 150, 40), ("dog", 100, 10, 150, 40)]
    assert (data.classes, data[0].crowd.tolist()) == (("cat", "dog"), [False, False, True, True])


@pytest.mark.parametrize(
    ("label", "point", "is_kept"),
    [("eye", [150, 50], True), ("cat", [30, 50], True), ("cat", [150, 50], False)],
)
def test_a_point_costs_its_picture_only_if_it_stands_for_an_object(tmp_path, label, point, is_kept):
    picture(tmp_path / "a.png"), picture(tmp_path / "b.png")
    save(tmp_path / "a.json", shape(), shape(label, "point", [point])), save(tmp_path / "b.json", shape())
    with pytest.warns(UserWarning, match=rf"shapes\[1\]: the point '{label}' has no extent"):
        data = read_dataset(tmp_path)
    assert (data.classes, "a" in contents(data)) == (("cat",), is_kept)
