"""A conversion gives labels that other tools read, names what it drops, and can be repeated."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from dataset_files import (
    CLASSES,
    SPLITS,
    coco_document,
    contents,
    picture,
    voc_object,
    voc_text,
    write,
    write_coco,
)
from pycocotools.coco import COCO
from test_cvat import export, image, track
from test_label_studio import CAT, result, task

from pydet import InputError, read_dataset, write_dataset
from pydet.data.writing import dataset_writer

BOX = ("cat", 10, 20, 50, 80)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    return read_dataset(write_coco(Path("data")))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_supervision_reads_it(data, format):
    sv = pytest.importorskip("supervision")
    write_dataset(data[:3], "out", format)
    theirs = {
        "coco": lambda: sv.DetectionDataset.from_coco(
            "out/images", "out/annotations/instances_train2017.json"
        ),
        "yolo": lambda: sv.DetectionDataset.from_yolo("out/images", "out/labels", "out/data.yaml"),
        "voc": lambda: sv.DetectionDataset.from_pascal_voc("out/JPEGImages", "out/Annotations"),
    }[format]()
    assert len(theirs) == 3
    for path, found in theirs.annotations.items():
        expected = SPLITS["train"][Path(path).stem]
        assert [theirs.classes[label] for label in found.class_id] == [name for name, *_ in expected]
        # It takes VOC's pixels to count from 1.
        corners = pytest.approx(
            [at for _, *box in expected for at in box], abs=1.5 if format == "voc" else 0.01
        )
        assert found.xyxy.flatten().tolist() == corners


def test_coco_keeps_its_ids_and_has_the_required_fields():
    document = coco_document({"a": [BOX], "b": [("dög 犬", *BOX[1:])]})
    document["categories"][0]["supercategory"] = "pet"
    for number, record in zip((41, 17), document["annotations"], strict=True):
        record["id"] = number
    picture(Path("data/a.jpg")), picture(Path("data/b.jpg"))
    write_dataset(read_dataset(write(Path("data/x.json"), json.dumps(document))), "out")
    coco = COCO("out/annotations/instances.json")
    assert {own: one["file_name"] for own, one in coco.imgs.items()} == {9**14: "a.jpg", 9**14 + 1: "b.jpg"}
    assert (coco.getCatIds(), coco.getCatIds(supNms=["pet"])) == ([7, 2**40], [7])
    assert [(own, one["category_id"]) for own, one in coco.anns.items()] == [(41, 7), (17, 2**40)]
    assert coco.dataset.keys() == {"info", "licenses", "images", "categories", "annotations"}
    assert coco.anns[41].keys() == {
        "id",
        "image_id",
        "category_id",
        "bbox",
        "area",
        "iscrowd",
        "segmentation",
    }


def test_an_id_changes_only_if_it_is_taken_in_its_split(data):
    write_dataset(data + data[3:], "out")
    train, val = (COCO(f"out/annotations/instances_{split}2017.json") for split in ("train", "val"))
    assert (list(train.imgs), list(val.imgs)) == ([9**14, 9**14 + 1, 9**14 + 2], [9**14, 1])
    assert [len(val.imgToAnns[own]) for own in val.imgs] == [1, 1]
    assert read_dataset("out").classes == tuple(CLASSES)


def coco_with(**fields):
    document = coco_document({"frame_000000": [BOX]})
    document["annotations"][0] |= fields
    return json.dumps(document)


@pytest.mark.parametrize(
    ("files", "dropped"),
    [
        ({"x.json": coco_with(segmentation=[[10, 20, 50, 20, 30, 80]])}, "outlines (1)"),
        (
            {"x.json": coco_with(attributes={"rotation": 5, "breed": "x"})},
            "attributes (1), rotations of boxes (1)",
        ),
        ({"x.json": coco_with(keypoints=[20, 30, 1], score=0.5)}, "scores (1), visibility of keypoints (1)"),
        (
            {
                "instances_val.json": coco_with(),
                "person_keypoints_val.json": coco_with(keypoints=[20, 30, 2]),
            },
            "pictures' labels in the person_keypoints files (1)",
        ),
        ({"frame_000000.txt": "0 .05 .2 .25 .2 .1 .8", "classes.txt": "cat"}, "outlines (1)"),
        ({"x.csv": "frame_000000.jpg,10,20,50,80,cat,0.9"}, "scores (1)"),
        ({"frame_000000.xml": voc_text([voc_object(*BOX, more="<pose>Left</pose>")])}, "attributes (1)"),
        ({"x.xml": export(track([0]))}, "tracks of objects (1)"),
        (
            {"x.xml": export(image("frame_000000", '<tag/><polyline label="a" points="1,1;9,9"/>'))},
            "tags (1), lines (1)",
        ),
        ({"x.json": json.dumps(task("frame_000000.jpg", result(CAT | {"text": ["Tom"]})))}, "attributes (1)"),
    ],
)
def test_what_was_not_read_is_named(files, dropped):
    picture(Path("data/frame_000000.jpg"))
    for name, text in files.items():
        write(Path("data", name), text)
    with pytest.warns(UserWarning, match="does not keep") as caught:
        write_dataset(read_dataset("data")[:], "out")
    assert [str(one.message) for one in caught] == [f"out: pydet does not keep the source's {dropped}"]


@pytest.mark.parametrize(
    ("owner", "step", "calls"), [(shutil, "copyfile", 2), (Path, "rename", 1), (Path, "rename", 3)]
)
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_conversion_that_was_stopped_or_killed_can_be_repeated(
    data, monkeypatch, owner, step, calls, error
):
    original, steps = getattr(owner, step), iter(range(1000))

    def failing(*arguments):
        if next(steps) == calls:
            shutil.copytree("out", "killed", copy_function=lambda a, b: write(Path(b), Path(a).read_bytes()))
            raise error
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, failing)
        with pytest.raises(type(error)):
            write_dataset(data, "out", "yolo")
    assert not Path("out").exists()
    with pytest.raises(InputError):
        read_dataset("killed")
    write_dataset(data, "killed", "coco")
    assert contents(read_dataset("killed")) == contents(data)
    assert sorted(path.name for path in Path("killed").iterdir()) == ["annotations", "images"]


def test_a_running_conversion_is_not_taken_for_a_killed_one(data):
    with dataset_writer("out", "coco", data.classes) as writer:
        writer.add(data[0])
        with pytest.raises(InputError, match="another process is writing"):
            write_dataset(data, "out")
    assert list(contents(read_dataset("out"))) == ["a"]
