"""In every format, a record that cannot be read costs its picture, and no other."""

import json

import pytest
from dataset_files import coco_document, contents, picture, read_aloud, voc_text, write
from PIL import Image
from test_cvat import export, image
from test_label_studio import CAT, result, task

from pydet import InputError, Sample, read_dataset
from pydet.data.sequences import as_dataset

BOX = ("cat", 10, 20, 50, 80)
OPEN_IMAGES = "ImageID,LabelName,XMin,YMin,XMax,YMax\n"


def as_voc(xs):
    return {f"{stem}.xml": voc_text([("cat", x, 20, 50, 80) for x in own]) for stem, own in xs.items()}


def as_coco(xs):
    document = coco_document({stem: [BOX] * len(own) for stem, own in xs.items()})
    for record, x in zip(document["annotations"], (x for own in xs.values() for x in own), strict=True):
        record["bbox"][::2] = x, 50 - x if x != "?" else 40
    return {"x.json": json.dumps(document)}


def as_yolo(xs):
    def line(x):
        return "0 ? .5 .2 .6\n" if x == "?" else f"0 {(x + 50) / 400} .5 {(50 - x) / 200} .6\n"

    return {"classes.txt": "cat"} | {f"{stem}.txt": "".join(map(line, own)) for stem, own in xs.items()}


def as_csv(xs):
    rows = (f"{stem}.jpg,cat,{x},20,50,80\n" for stem, own in xs.items() for x in own)
    return {"x.csv": "filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows)}


def as_open_images(xs):
    rows = (f"{stem},cat,{x if x == '?' else x / 200},.2,.25,.8\n" for stem, own in xs.items() for x in own)
    return {"x.csv": OPEN_IMAGES + "".join(rows)}


def as_labelme(xs):
    def document(stem):
        shapes = [
            {"label": "cat", "shape_type": "rectangle", "points": [[x, 20], [50, 80]]} for x in xs[stem]
        ]
        return json.dumps({"shapes": shapes, "imagePath": f"{stem}.jpg"})

    return {f"{stem}.json": document(stem) for stem in xs}


def as_cvat(xs):
    box = '<box label="cat" xtl="{}" ytl="20" xbr="50" ybr="80"/>'.format
    return {
        "x.xml": export("".join(image(f"{stem}.jpg", "".join(map(box, own))) for stem, own in xs.items()))
    }


def as_label_studio(xs):
    def box(x):
        return result(CAT | ({"x": x} if x == "?" else {"x": x / 2, "width": 25 - x / 2}), id=str(x))

    return {"x.json": json.dumps([task(f"{stem}.jpg", *map(box, own)) for stem, own in xs.items()])}


def as_imglab(xs):
    def box(x):
        width = x if x == "?" else 50 - x
        return f'<box left="{x}" top="20" width="{width}" height="60"><label>cat</label></box>'

    images = (f'<image file="{stem}.jpg">{"".join(map(box, own))}</image>' for stem, own in xs.items())
    return {"x.xml": f"<dataset><images>{''.join(images)}</images></dataset>"}


WRITERS = as_voc, as_coco, as_yolo, as_csv, as_open_images, as_labelme, as_cvat, as_label_studio, as_imglab
every_format = pytest.mark.parametrize("writer", WRITERS)


@pytest.fixture
def read(tmp_path):
    picture(tmp_path / "a.jpg"), picture(tmp_path / "b.jpg")

    def read(files, **options):
        for name, text in files.items():
            write(tmp_path / name, text)
        return read_aloud(tmp_path, **options)

    return read


@every_format
@pytest.mark.parametrize("lefts", [["?"], [10, "?"], [50]], ids=["alone", "beside a good one", "empty"])
def test_a_bad_box(read, writer, lefts):
    found, said = read(writer({"a": lefts, "b": [10]}))
    assert (found, "a.jpg is left out" in said) == ({"b": [BOX]}, True)


@every_format
def test_a_box_that_was_drawn_backwards_has_an_extent(read, writer):
    assert read(writer({"a": [90], "b": [10]}))[0] == {"a": [("cat", 50, 20, 90, 80)], "b": [BOX]}


@every_format
def test_naming_the_format_settles_which_files_count(read, writer):
    other = as_cvat if writer is as_coco else as_coco
    [rival] = other({"a": [30], "b": [30]}).items()
    files = writer({"a": [10], "b": [10]}) | {f"old-{rival[0]}": rival[1]}
    found, said = read(files)
    assert (found, "--format" in said) == (None, True)
    assert read(files, format=writer.__name__.removeprefix("as_").upper()) == ({"a": [BOX], "b": [BOX]}, "")


def test_a_format_that_is_unknown_or_not_the_files(read):
    assert "must be one of voc, coco" in read(as_coco({"a": [10]}), format="kitti")[1]
    assert "x.json: its format is coco, and not labelme" in read({}, format="LabelMe")[1]


@pytest.mark.parametrize("writer", [as_voc, as_labelme, as_yolo])
@pytest.mark.parametrize("damage", [lambda text: text[:-4].encode(), lambda text: b"\xff" + text.encode()])
def test_a_damaged_file_for_one_picture(read, writer, damage):
    files = writer({"a": [10], "b": [10]})
    [name] = (name for name in files if name.startswith("a."))
    found, said = read(files | {name: damage(files[name])})
    assert (found, name in said, "a.jpg is left out" in said) == ({"b": [BOX]}, True, True)


def test_voc_objects_in_a_list_of_their_own_are_no_background(read):
    text = voc_text(["<objects>", BOX, "</objects>"])
    assert read({"a.xml": text, "b.xml": text}) == ({"a": [BOX], "b": [BOX]}, "")


def test_a_broken_link_to_yolo_labels_is_no_background(read, tmp_path):
    (tmp_path / "a.txt").symlink_to("gone.txt")
    assert read(as_yolo({"b": [10]}))[0] == {"b": [BOX]}


def test_yolo_classes_that_count_from_one_are_an_error(read):
    found, said = read({"classes.txt": "cat\ndog", "a.txt": "1 .5 .5 .2 .2", "b.txt": "2 .5 .5 .2 .2"})
    assert (found, "from 0 to 1, got 2" in said) == (None, True)


@pytest.mark.parametrize(
    ("key", "record", "kept"),
    [
        ("annotations", None, "ab"),
        ("annotations", {"image_id": 5, "category_id": 7, "bbox": [1, 1, 9, 9]}, "ab"),
        ("annotations", {"image_id": 9**14, "category_id": 5, "bbox": [1, 1, 9, 9]}, "b"),
        ("images", {"id": 9**14, "file_name": "c.jpg"}, "b"),
        ("images", {"id": 5, "file_name": "a.jpg"}, "b"),
        ("images", {"file_name": "c.jpg"}, "ab"),
    ],
)
def test_coco_records_that_do_not_fit_together(read, key, record, kept):
    document = coco_document({"a": [BOX], "b": [BOX]})
    document[key].append(record)
    found, said = read({"x.json": json.dumps(document)})
    assert (found, f"{key}[2]" in said) == ({stem: [BOX] for stem in kept}, True)


def test_coco_without_annotations_has_no_backgrounds(read):
    found, said = read({"x.json": as_coco({"a": [10]})["x.json"].replace("annotations", "Annotations")})
    assert (found, "has no annotations" in said) == (None, True)


def test_the_pictures_that_are_left_out_are_counted_first(tmp_path):
    for name, text in as_voc({"good": [10]} | {f"bad{n}": ["?"] for n in range(60)}).items():
        picture(write(tmp_path / name, text).with_suffix(".jpg"))
    with pytest.warns(UserWarning, match="left out|61 problems") as caught:
        assert list(contents(read_dataset(tmp_path))) == ["good"]
    assert "60 of 61 labelled pictures are left out" in str(caught[0].message)


def test_a_bad_split_costs_only_itself_and_a_bad_dataset_is_an_error(read, tmp_path):
    assert read(as_voc({"a": ["?"], "b": [10]}) | {"val.txt": "a", "train.txt": "b"}, split="val")[0] == {}
    write(tmp_path / "b.xml", voc_text([]))
    with pytest.raises(InputError, match=r"a\.xml:2: <xmin> must be a number"):
        read_dataset(tmp_path)


def test_a_class_that_has_only_crowds_is_a_problem(read):
    document = coco_document({"a": [BOX], "b": [("dög 犬", *BOX[1:])]})
    document["annotations"][0]["iscrowd"] = 1
    assert "the class 'cat' has only crowds" in read({"x.json": json.dumps(document)})[1]


def test_a_sample_with_only_a_bad_box_is_no_background():
    blank = Image.new("RGB", (9, 9))
    with pytest.warns(UserWarning, match="sample 0"):
        data = as_dataset([Sample(blank, [[1, 1, float("nan"), 5]], [0]), Sample(blank)], ["cat"])
    assert [identity.name for identity in data.identities] == [1]


@pytest.mark.parametrize(
    "text",
    [
        "0\t.15\t.5\t.2\t.6\r",
        "0,0.15,0.5,0.2,0.6\n,,,,\n",
        "0, 0.15, 0.5, 0.2, 0.6",
        "0 0,15 0,5 0,2 0,6",
        "\n;;;;\n0;0,150;0,500;0,200;0,600",
        "# cats\n0 1.5E-1 .5 .2 .6",
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "Labels/A.TXT"])
def test_yolo_lines_as_other_programs_write_them(read, text, name):
    assert read({"classes.txt": "cat", name: text}) == ({"a": [BOX], "b": []}, "")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", OPEN_IMAGES + 'a,cat,"0,050","0,200","1,000","0,800"'),
        ("x.csv", "a.jpg;10,000;20,000;200,000;80,0;cat"),
        ("a.xml", voc_text([("cat", "10,0", 20, "200,00", 80)])),
    ],
)
def test_decimal_commas(read, name, text):
    assert read({name: text})[0] == {"a": [("cat", 10, 20, 200, 80)]}
