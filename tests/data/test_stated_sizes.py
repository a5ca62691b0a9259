"""Pictures that were resized or turned after they were labelled."""

import json

import pytest
from dataset_files import coco_document, contents, picture, voc_text, write
from PIL import Image

from pydet import read_dataset


def write_labels(root, kind, box, size, stem="a"):
    if kind == "voc":
        write(root / f"{stem}.xml", voc_text([("cat", *box)], size=size))
    elif kind == "csv":
        row = ",".join(map(str, [f"{stem}.jpg", *size, "cat", *box]))
        write(root / f"{stem}-boxes.csv", f"filename,width,height,class,xmin,ymin,xmax,ymax\n{row}")
    else:
        document = coco_document({stem: [("cat", *box)]})
        document["images"][0] |= {"width": size[0], "height": size[1]}
        write(root / f"{stem}-boxes.json", json.dumps(document))


@pytest.mark.parametrize("kind", ["voc", "csv", "coco"])
@pytest.mark.parametrize(
    ("box", "size", "expected", "said"),
    [
        (
            (160, 60, 240, 120),
            (400, 200),
            (80, 30, 120, 60),
            "400 x 200 pixels, but the picture has 200 x 100, so",
        ),
        (
            (10, 10, 40, 40),
            (100, 50),
            (10, 10, 40, 40),
            "100 x 50 pixels, but the picture has 200 x 100; the boxes fit both",
        ),
        ((10, 10, 180, 90), (100, 50), (10, 10, 180, 90), ""),
    ],
)
def test_the_boxes_show_which_size_is_theirs(tmp_path, recwarn, kind, box, size, expected, said):
    picture(tmp_path / "a.jpg")
    write_labels(tmp_path, kind, box, size)
    assert contents(read_dataset(tmp_path)) == {"a": [("cat", *expected)]}
    assert [said in str(warning.message) for warning in recwarn] == [True] * bool(said)


def test_boxes_that_fit_both_follow_the_other_pictures(tmp_path, recwarn):
    for stem, box, size in ("a", (160, 60, 240, 120), (400, 200)), ("b", (40, 40, 80, 80), (800, 400)):
        picture(tmp_path / f"{stem}.jpg")
        write_labels(tmp_path, "voc", box, size, stem)
    assert contents(read_dataset(tmp_path))["b"] == [("cat", 10, 10, 20, 20)]


def test_a_picture_that_was_shrunk_and_has_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "a.jpg", exif=exif)
    write_labels(tmp_path, "voc", (200, 0, 400, 40), (400, 200))
    with pytest.warns(UserWarning, match="rotated too"):
        assert contents(read_dataset(tmp_path)) == {"a": [("cat", 80, 100, 100, 200)]}


def test_a_picture_that_was_turned_without_a_trace_is_not_stretched_to_fit(tmp_path):
    picture(tmp_path / "a.jpg")
    write_labels(tmp_path, "voc", (10, 110, 50, 190), (100, 200))
    with pytest.warns(UserWarning, match="rotated after it was labelled, so it is left out"):
        assert len(read_dataset(tmp_path)) == 0


def test_boxes_that_fit_both_are_not_turned_if_others_show_that_they_are_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    boxes = {"a": (10, 120, 50, 180), "b": (10, 20, 40, 60)}
    for stem, box in boxes.items():
        picture(tmp_path / f"{stem}.jpg", exif=exif)
        write_labels(tmp_path, "coco", box, (200, 100), stem)
    assert contents(read_dataset(tmp_path)) == {stem: [("cat", *box)] for stem, box in boxes.items()}
