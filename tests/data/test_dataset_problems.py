"""What is left out is reported by name, and what is in doubt is an error with its place."""

import json

import pytest
import torch
from dataset_files import SPLITS, coco_document, contents, picture, voc_text, write, write_voc, write_yolo
from PIL import Image

from pydet import InputError, Sample, read_dataset
from pydet.data.formats import xml_tree
from pydet.data.sequences import as_dataset
from pydet.media import images
from pydet.structures.classes import find_classes, match_classes

BOX = ("cat", 10, 20, 50, 80)
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


def coco_with(**changes):
    document = coco_document({"a": [BOX]})
    document["annotations"][0] |= changes
    return json.dumps(document)


def test_all_that_is_left_out_is_named(tmp_path):
    root = write_voc(tmp_path)
    write(root / "Annotations/a.xml", voc_text([BOX, ("cat", 5, 5, 5, 9), ("cat", 300, 0, 400, 9)]))
    write(root / "Annotations/gone.xml", voc_text([BOX]))
    cut = root / "JPEGImages/c.jpg"
    cut.write_bytes(cut.read_bytes()[:-2000])
    picture(root / "JPEGImages/new.jpg")
    with pytest.warns(UserWarning, match="left out") as caught:
        data = read_dataset(root)
    assert contents(data) == SPLITS["train"] | {"a": [BOX]}
    told = "\n".join(str(warning.message) for warning in caught)
    for part in (
        "a.xml:3: the box (5, 5, 5, 9) in a.jpg is empty",
        "a.xml:4",
        "gone.xml",
        "c.jpg: image file",
        "new.jpg",
    ):
        assert part in told


def test_a_yolo_label_without_a_picture_is_named(tmp_path):
    write(write_yolo(tmp_path) / "labels/train/lost.txt", "0 .5 .5 .1 .1")
    with pytest.warns(UserWarning, match=r"lost\.txt: there is no picture"):
        assert contents(read_dataset(tmp_path, "train")) == SPLITS["train"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", voc_text([BOX, ("cat", 1, "two", 3, 4)]), r"a.xml:3: <ymin> must be a number, got 'two'"),
        ("a.xml", voc_text([("cat", 1, "nan", 3, 4)]), "must be a number"),
        ("a.xml", voc_text([("", 1, 2, 3, 4)]), "a.xml:2: an <object> needs a <name>"),
        ("a.xml", voc_text([BOX])[:-5], "a.xml:3: not valid XML"),
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>',
            "entities, which pydet does not expand",
        ),
        ("a.xml", "<annotation>" * 1000, "nested deeper than the limit"),
        ("a.txt", "0 .5 .5 .1 .1\n\n0 30 50 40 60", "a.txt:3: coordinates must be fractions"),
        ("a.txt", "0 .5 .5 .1", "a.txt:1: expected a class, x, y, width and height"),
        ("a.txt", "-1 .5 .5 .1 .1", "a.txt:1: the class must be a whole number"),
        ("x.csv", HEADER + "a.jpg,cat,1,2,3,", "x.csv:2: ymax must be a number"),
        ("x.csv", HEADER + "a.jpg,,1,2,3,4", "x.csv:2: the box has no class"),
        ("x.csv", HEADER + "a.jpg,cat,1,5,2,5,3,5,4,5", "x.csv:2: the row has more than 6 cells"),
        ("x.csv", HEADER + 'a.jpg,cat,1,2,"1,234",4', "x.csv:2: xmax must be a number"),
        ("x.csv", HEADER + "a.jpg,cat,.1,.2,.3,.4", "x.csv:2: coordinates must be in pixels"),
        ("x.csv", (HEADER + "a.jpg,é,1,2,3,4").encode("cp1252"), "x.csv: byte 41 is not UTF-8"),
        ("x.csv", "filename,class,x,y,w,h\na.jpg,cat,1,2,3,4", "no labels were found.*xmin"),
        ("x.csv", HEADER.replace("class,", ""), "x.csv:1: the header has no column class"),
        ("val_labels.csv", "", "val_labels.csv:1: expected a header"),
        ("x.json", coco_with(category_id=3), r"x.json: annotations\[0\]: category_id is 3"),
        ("x.json", coco_with(image_id=None), r"annotations\[0\]: image_id is None"),
        ("x.json", coco_with(bbox=[1, 2]), r"bbox must be \[x, y, width, height\]"),
        ("x.json", '{\n"images": [', "x.json:2: not valid JSON"),
        ("x.json", "[" * 100_000, "nested too deeply"),
        ("data.yaml", "names: {1: cat}", "names must be a list"),
        ("data.yaml", "nc: 3\nnames: [cat]", "nc must equal the number of names, which is 1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_their_place(tmp_path, name, text, message):
    picture(tmp_path / "a.jpg")
    write(tmp_path / name, text)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_two_pictures_that_a_label_could_mean(tmp_path):
    picture(tmp_path / "monday/a.jpg")
    picture(tmp_path / "tuesday/a.jpg")
    file = write(tmp_path / "x.csv", HEADER + "a.jpg,cat,1,2,3,4")
    with pytest.raises(InputError, match=r"could belong to .*monday.* or .*tuesday"):
        read_dataset(file)
    write(file, HEADER + "tuesday/a.jpg,cat,1,2,3,4")
    assert read_dataset(file)[0].image.parent.name == "tuesday"


def test_typed_class_names_take_their_usual_spelling(tmp_path):
    picture(tmp_path / "a.jpg")
    names = ["café", "café", "Café", "cafe\u0301", "café.", "a", "A"]
    write(tmp_path / "a.xml", voc_text([(name, x, 0, x + 9, 9) for x, name in enumerate(names)]))
    with pytest.warns(UserWarning, match="is read as 'café'|'A' and 'a' have similar names"):
        data = read_dataset(tmp_path)
    assert (data.classes, data[0].labels.tolist()) == (("A", "a", "café"), [2] * 5 + [1, 0])


def test_limits(tmp_path, monkeypatch):
    write_voc(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.warns(UserWarning, match=r"c\.jpg: its size is 200 x 100, but"):
        assert len(read_dataset(tmp_path, "val")) == 0
    monkeypatch.setattr(xml_tree, "MAX_XML_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit of 10 bytes"):
        read_dataset(tmp_path)


def test_any_sequence_of_samples(tmp_path):
    image, labels = Image.new("RGB", (9, 9)), {"boxes": [[1, 1, 5, 5], [2, 2, 2, 2]], "labels": [1, 0]}
    given = [
        Sample(image, **labels),
        {"image": image, **labels},
        (torch.rand(3, 9, 9), labels),
        (tmp_path / "x", labels),
    ]
    with pytest.warns(UserWarning, match="left out") as caught:
        data = as_dataset(given, ["a", "b"])
    assert [sample.labels.tolist() for sample in data] == [[1]] * 3
    assert "sample 3" in str(caught[-1].message)
    with pytest.raises(InputError, match="sample 0: labels must be from 0 to 0"):
        as_dataset(given, ["a"])
    with pytest.raises(InputError, match="read_dataset"):
        as_dataset("my-data", ["a"])


def test_classes_meet_by_name():
    known = ["A", "a", "Traffic Light", "aeroplane", "dining table"]
    assert find_classes(known, ["a", "A", "traffic_light", "airplane", "diningtable", "x"]) == [
        1,
        0,
        2,
        3,
        4,
        None,
    ]
    assert find_classes(["a"], ["A", "a"]) == [None, 0]
    with pytest.warns(UserWarning, match="the model lacks these classes of the dataset: dog"):
        assert match_classes(["cat"], ["dog", "CAT"]) == [None, 0]
    with pytest.raises(InputError, match=r"none of the dataset's classes \(dog\)"):
        match_classes(["cat"], ["dog"])
