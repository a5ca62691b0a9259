"""Datasets as people have them."""

import codecs
import json
import math
import unicodedata

import pytest
import torch
from dataset_files import (
    CLASSES,
    SPLITS,
    WRITERS,
    coco_document,
    contents,
    picture,
    voc_object,
    voc_text,
    write,
    write_coco,
    write_csv,
    write_voc,
    write_yolo,
)
from PIL import Image, ImageOps

from pydet import InputError, read_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOX = ("cat", 10, 20, 50, 80)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("from_windows", [False, True])
def test_every_format_gives_the_same_boxes_and_is_left_untouched(tmp_path, writer, from_windows):
    root = writer(tmp_path / "dätä set")
    for path in root.rglob("*.*") if from_windows else ():
        if path.suffix == ".jpg":
            path.rename(path.with_name(unicodedata.normalize("NFD", path.stem) + ".JPG"))
        else:
            path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    for split, expected in SPLITS.items():
        data = read_dataset(root, split)
        assert {unicodedata.normalize("NFC", stem): rows for stem, rows in contents(data).items()} == expected
        assert list(data.classes) == CLASSES
    assert len(read_dataset(root)) == 4
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("writer", "file"),
    [
        (write_coco, "annotations/instances_val2017.json"),
        (write_csv, "val_labels.csv"),
        (write_yolo, "data.yaml"),
    ],
)
def test_a_label_file_in_place_of_the_folder(tmp_path, writer, file):
    assert contents(read_dataset(writer(tmp_path) / file, "val")) == SPLITS["val"]


def test_pictures_elsewhere(tmp_path):
    root = write_csv(tmp_path / "here", images="../there")
    with pytest.raises(InputError, match=r"none of its pictures was found.*--images"):
        read_dataset(root)
    assert contents(read_dataset(root, "val", images=tmp_path / "there")) == SPLITS["val"]


@pytest.mark.parametrize("writer", [write_coco, write_yolo])
def test_splits_may_reuse_file_names(tmp_path, writer):
    splits = {"train": {"1": [BOX]}, "val": {"1": [("cat", 0, 0, 5, 5)]}}
    writer(tmp_path, splits)
    assert {split: contents(read_dataset(tmp_path, split)) for split in splits} == splits


def test_label_files_that_agree_are_one_dataset_and_others_are_named(tmp_path):
    write_csv(write_voc(tmp_path), images="JPEGImages")
    assert contents(read_dataset(tmp_path, "train")) == SPLITS["train"]
    write(tmp_path / "Annotations/c.xml", voc_text([BOX]))
    with pytest.raises(InputError, match=r"c\.xml and .*val_labels\.csv:2 give c\.jpg different boxes"):
        read_dataset(tmp_path)


def test_voc_oddities(tmp_path):
    part = voc_object("ear", 1, 1, 2, 2).replace("object>", "part>")
    objects = [
        voc_object(*BOX, more=part),
        voc_object("cat", -3, 5.5, 204, 99, more="<difficult>1</difficult>"),
    ]
    picture(tmp_path / "fotos/a.png")
    picture(tmp_path / "fotos/b.jpeg")
    write(tmp_path / "my labels/a.xml", voc_text(objects, filename="b.jpeg", size=(0, "?")))
    write(tmp_path / "my labels/renamed.XML", voc_text([], filename="C:\\old\\b.jpeg"))
    write(tmp_path / "__MACOSX/a.xml", b"\0\5")
    (tmp_path / "fotos/loop").symlink_to(tmp_path)
    data = read_dataset(tmp_path)
    assert contents(data) == {"a": [BOX, ("cat", 0, 5.5, 200, 99)], "b": []}
    assert data[0].difficult.tolist() == [False, True]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [True, False])
def test_boxes_follow_exif_rotation(tmp_path, recwarn, orientation, labelled_upright):
    stored, exif = Image.new("RGB", (200, 100)), Image.Exif()
    stored.paste("white", BOX[1:])
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        upright = ImageOps.exif_transpose(image)
    labelled = upright if labelled_upright else stored
    write(tmp_path / "a.xml", voc_text([("cat", *labelled.getbbox())], size=labelled.size))
    (sample,) = read_dataset(tmp_path)
    assert (sample.boxes.tolist(), sample.size) == ([list(upright.getbbox())], (100, 200))
    assert len(recwarn) == (not labelled_upright)


def test_coco_crowds_areas_and_keypoints(tmp_path):
    document = coco_document({"a": [BOX, BOX]})
    document["categories"][0]["keypoints"] = ["left_ear", "right_ear"]
    document["annotations"][0] |= {"keypoints": [11, 22, 2, 0, 0, 0], "area": 123}
    document["annotations"][1] |= {"iscrowd": 1}
    picture(tmp_path / "a.jpg")
    data = read_dataset(write(tmp_path / "x.json", json.dumps(document)))
    assert data.keypoint_names == ("left_ear", "right_ear")
    assert (data[0].crowd.tolist(), data[0].areas.tolist()) == ([False, True], [123, 2400])
    assert data[0].keypoints.nan_to_num(-1).tolist() == [[[11, 22], [-1, -1]], [[-1, -1], [-1, -1]]]


def test_imglab(tmp_path):
    picture(tmp_path / "é.jpg")
    text = """<?xml version='1.0' encoding='ISO-8859-1'?><dataset><images><image file='é.jpg'>
        <box top='20' left='10' width='40' height='60'>
        <part name='10' x='3' y='4'/><part name='9' x='1' y='2'/></box>
        <box top='0' left='0' width='5' height='5' ignore='1'><label>hand</label></box>
        </image></images></dataset>"""
    write(tmp_path / "training.xml", text.encode("latin-1"))
    data = read_dataset(tmp_path, "train")
    assert contents(data) == {"é": [("object", *BOX[1:]), ("hand", 0, 0, 5, 5)]}
    expected = torch.tensor([[[1, 2], [3, 4]], [[math.nan] * 2] * 2])
    torch.testing.assert_close(data[0].keypoints, expected, equal_nan=True)
    assert data[0].difficult.tolist() == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "Label;X Min;Y Min;X Max;Y Max;File Name\ncat;10,0;20;50;80;a.jpg\n",
        "My labels\n\nimage\tclass\tx1\ty1\tx2\ty2\t\nphotos\\a.jpg\t cat \t10\t20\t50\t80\t\n\t\t\t\t\t\t\n",
        '"a.jpg",10,20,50,80,"cat"',
    ],
)
def test_tables_from_other_programs(tmp_path, text):
    picture(tmp_path / "a.jpg")
    assert contents(read_dataset(write(tmp_path / "boxes.csv", text))) == {"a": [BOX]}


def test_yolo_as_roboflow_exports_it_with_outlines_and_names_that_look_like_values(tmp_path):
    picture(tmp_path / "valid/images/a.b.jpg")
    write(tmp_path / "valid/labels/a.b.txt", "1 .05 .2 .25 .2 .1 .8")
    write(tmp_path / "data.yaml", "val: ../valid/images\ntest:\nnc: 2\nnames: [007, no]\n")
    data = read_dataset(tmp_path, "val")
    assert (data.classes, contents(data)) == (("007", "no"), {"a.b": [("no", *BOX[1:])]})


@pytest.mark.parametrize(
    ("name", "split", "pictures", "boxes"),
    [("bccd", "trainval", 292, 3941), ("raccoon", "test", 40, 44), ("tiny_coco", "val", 50, 382)],
)
def test_public_datasets(data_dir, recwarn, name, split, pictures, boxes):
    data = read_dataset(data_dir / name, split)
    assert (len(data), sum(len(sample.boxes) for sample in data)) == (pictures, boxes)
    assert len(recwarn) == (2 if name == "bccd" else 0)  # its two empty boxes
