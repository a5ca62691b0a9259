"""Labels go to their own picture or to none, and no picture or file goes unmentioned."""

import json

import pytest
from dataset_files import coco_document, contents, picture, voc_text, write, write_folder, yolo_text

from pydet import InputError, read_dataset
from pydet.data import finder

BOX, OTHER = ("cat", 10, 20, 50, 80), ("cat", 100, 10, 150, 40)


def as_csv(root, rows):
    write(
        root / "boxes.csv",
        "\n".join(f"{name}.jpg,{','.join(map(str, box[1:]))},cat" for name, box in rows.items()),
    )


def as_coco(root, rows):
    write(root / "boxes.json", json.dumps(coco_document({name: [box] for name, box in rows.items()})))


def as_voc(root, rows):
    for name, box in rows.items():
        write(root / f"Annotations/{name}.xml", voc_text([box]))


def as_yolo(root, rows, folder=""):
    write(root / "classes.txt", "cat")
    for name, box in rows.items():
        write(root / folder / f"{name}.txt", yolo_text([box]))


def as_yolo_apart(root, rows):
    as_yolo(root, rows, "txt")


WRITERS = as_csv, as_coco, as_voc, as_yolo, as_yolo_apart


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("present", [["cam1/2"], ["cam2/1"], ["cam2/2"]])
def test_a_missing_picture_lends_no_boxes_to_a_namesake(tmp_path, recwarn, writer, present):
    for name in {"cam2/1", *present}:
        picture(tmp_path / f"{name}.jpg")
    writer(tmp_path, {"cam1/1": OTHER, **dict.fromkeys(present, BOX)})
    assert [box for boxes in contents(read_dataset(tmp_path)).values() for box in boxes] == [BOX]
    assert any("there is no picture" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("writer", WRITERS)
def test_nor_to_one_in_a_folder_within_its_own(tmp_path, recwarn, writer):
    for name in "2", "more/1", "more/2":
        picture(tmp_path / f"{name}.jpg")
    writer(tmp_path, {"1": OTHER, "2": BOX, "more/2": BOX})
    assert [box for sample in read_dataset(tmp_path) for box in sample.boxes.round().tolist()] == [
        [*BOX[1:]]
    ] * 2


def test_nor_to_a_picture_of_another_type_or_one_that_it_was_copied_from(tmp_path, recwarn):
    picture(tmp_path / "a.png")
    write(tmp_path / "x.csv", "a.jpg,100,10,150,40,cat\na.png,10,20,50,80,cat")
    write(tmp_path / "a.xml", voc_text([BOX], "a.png"))
    write(tmp_path / "gone.xml", voc_text([OTHER], "a.png"))
    assert (contents(read_dataset(tmp_path)), len(recwarn)) == ({"a": [BOX]}, 2)


@pytest.mark.parametrize("writer", WRITERS)
def test_the_work_is_linear_when_folders_share_file_names(tmp_path, monkeypatch, writer):
    steps, shared_start = [], finder._shared_start
    monkeypatch.setattr(finder, "_shared_start", lambda *given: steps.append(0) or shared_start(*given))

    def work(clips):
        names = [f"clip{clip}/{frame}" for clip in range(clips) for frame in range(2)]
        for name in names:
            picture(tmp_path / f"{clips}" / ("" if writer is as_yolo else "moved") / f"{name}.jpg")
        writer(tmp_path / f"{clips}", dict.fromkeys(names, BOX))
        steps.clear()
        assert [len(sample.boxes) for sample in read_dataset(tmp_path / f"{clips}")] == [1] * len(names)
        return len(steps)

    assert work(60) <= 11 * work(6)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_of_pictures_without_labels_is_reported(tmp_path, writer):
    for name in "a", *(f"new/{number}" for number in range(12)):
        picture(tmp_path / f"{name}.jpg", (200, 100))
    writer(tmp_path, {"a": BOX})
    with pytest.warns(UserWarning, match=r"new: 12 pictures, such as 0\.jpg, are not in any label file"):
        assert len(read_dataset(tmp_path)) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_yolos_folder_of_backgrounds(tmp_path):
    picture(tmp_path / "images/objects/a.png"), picture(tmp_path / "images/backgrounds/b.png")
    as_yolo(tmp_path, {"objects/a": BOX}, "labels")
    assert contents(read_dataset(tmp_path)) == {"a": [BOX], "b": []}


def test_a_folder_that_only_has_such_a_word_in_its_name_is_no_background(tmp_path, recwarn):
    picture(tmp_path / "images/cocci/a.png"), picture(tmp_path / "images/gram_negative/b.png")
    as_yolo(tmp_path, {"cocci/a": BOX}, "labels")
    assert contents(read_dataset(tmp_path)) == {"a": [BOX]}


@pytest.mark.parametrize("writer", WRITERS[:4])
def test_a_repeated_box_counts_once(tmp_path, writer):
    picture(tmp_path / "a.jpg")
    name, text = {
        as_csv: ("x.csv", "a.jpg,10,20,50,80,cat\n" * 2),
        as_coco: ("x.json", json.dumps(coco_document({"a": [BOX, BOX]}))),
        as_voc: ("a.xml", voc_text([BOX, BOX])),
        as_yolo: ("a.txt", yolo_text([BOX, BOX])),
    }[writer]
    write(tmp_path / "classes.txt", "cat")
    write(tmp_path / name, text)
    with pytest.warns(UserWarning, match="appears twice"):
        assert contents(read_dataset(tmp_path)) == {"a": [BOX]}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("camera_log.json", '{"frame": 1}\n{"frame": 2}\n'),
        ("settings.xml", "<settings><open></settings>"),
        ("prices.csv", "café;1\n".encode("cp1252")),
        ("found.csv", "filename,xmin,ymin,xmax,ymax\na.png,1,1,9,9"),
        ("compose.yml", "a: [b\n{{ c }}"),
        ("cache.data", bytes(range(256))),
        ("a.txt", "A cat on a mat."),
    ],
)
def test_an_unrelated_file_is_passed_over(tmp_path, name, content):
    write(write_folder(tmp_path, "a") / name, content)
    assert len(read_dataset(tmp_path)) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("more.json", '{"images": [{"file_name": "a.png"'),
        ("test.json", ""),
        ("a.json", "{"),
        ("test.csv", "filename,xmin,ymin,xmax,ymax\na.png,1,1,9,9"),
    ],
)
def test_a_damaged_label_file_is_not(tmp_path, name, content):
    write(write_folder(tmp_path, "a") / name, content)
    with pytest.raises(InputError, match=name):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "x.json",
            '{"images": [], "annotations": []}',
            "x.json: the file looks like COCO JSON, but has no categories",
        ),
        ("x.csv", "filename,class,xmin,ymin,w,h", "x.csv:1: the header has no column xmax, ymax"),
        ("x.xml", "<boxes/>", "x.xml: its <boxes> is not"),
        ("kitti/a.txt", "cat 10 20 50 80", "a.txt:1: expected a class index"),
        ("labels/other.txt", "0 .5 .5 .2 .2", r"none of its pictures was found \(.*other\.txt"),
    ],
)
def test_when_nothing_is_read_the_closest_file_is_named(tmp_path, name, content, message):
    picture(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)
