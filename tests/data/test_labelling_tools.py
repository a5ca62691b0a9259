"""The exports of labelling tools, with boxes worked out by hand for a picture of 200 x 100."""

import json

import pytest
from dataset_files import coco_document, contents, picture, voc_object, voc_text, write

from pydet import InputError, read_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOX = ("cat", 10, 20, 50, 80)
TURNED = ("cat", 95, 10, 105, 90)  # 80 x 10 about the centre, after a quarter turn


@pytest.fixture
def read(tmp_path):
    picture(tmp_path / "images/a.jpg")

    def read(name, content):
        write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
        return read_dataset(tmp_path)

    return read


def labelme(*shapes):
    rows = [dict(zip(("label", "shape_type", "points", "group_id"), shape, strict=False)) for shape in shapes]
    return {"shapes": rows, "imagePath": "..\\images\\a.jpg", "imageWidth": 200, "imageHeight": 100}


def test_labelme(read):
    document = labelme(
        ("cat", "rectangle", [[50, 80], [10, 20]], 1),
        ("nose", "point", [[30, 40]], 1),
        ("dog", "circle", [[100, 50], [103, 54]]),
        ("hen", "polygon", [[1, 2], [9, 2], [5, 8]], 2),
        ("hen", "polygon", [[20, 2], [29, 2], [25, 18]], 2),
    )
    data = read("labels/a.json", document)
    assert contents(data) == {"a": [BOX, ("dog", 95, 45, 105, 55), ("hen", 1, 2, 29, 18)]}
    assert (data.keypoint_names, data[0].keypoints[0].tolist()) == (("nose",), [[30, 40]])


CVAT = """<annotations><version>1.1</version><meta><task><labels>
    <label><name>dog</name></label><label><name>cat</name></label>
    <label><name>day</name><type>tag</type></label>
    </labels></task></meta>{}</annotations>"""
CVAT_IMAGE = """<image id="0" name="a.jpg" subset="Test" width="200" height="100"><tag label="day"/>
    <box label="cat" xtl="10" ytl="20" xbr="50" ybr="80"><attribute name="difficult">true</attribute></box>
    <box label="cat" xtl="60" ytl="45" xbr="140" ybr="55" rotation="90.00"/>
    <polygon label="dog" points="1,2;9,2;5,8"/>
    <ellipse label="dog" cx="50" cy="50" rx="20" ry="5" rotation="90"/>
    </image>"""


def test_cvat_for_images(read):
    data = read("annotations.xml", CVAT.format(CVAT_IMAGE))
    assert contents(data) == {"a": [BOX, TURNED, ("dog", 1, 2, 9, 8), ("dog", 45, 30, 55, 70)]}
    assert (data.classes, data[0].splits, data[0].difficult[:2].tolist()) == (
        ("dog", "cat"),
        {"Test"},
        [1, 0],
    )


def test_cvat_for_video(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="10" ytl="20" xbr="50" ybr="80"/>'
    write(
        tmp_path / "annotations.xml",
        CVAT.format(f'<track label="cat">{box.format(0, 0)}{box.format(1, 1)}</track>'),
    )
    picture(tmp_path / "images/frame_000000.PNG"), picture(tmp_path / "images/frame_000001.PNG")
    assert contents(read_dataset(tmp_path)) == {"frame_000000": [BOX], "frame_000001": []}


def test_cvats_rotation_in_coco_and_voc_and_rolabelimgs(read):
    document = coco_document({"a": [("cat", 60, 45, 140, 55)]})
    document["annotations"][0]["attributes"] = {"occluded": False, "rotation": 90.0}
    assert contents(read("x.json", document)) == {"a": [TURNED]}
    attributes = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
    read("a.xml", voc_text([voc_object("cat", 60, 45, 140, 55, more=attributes)]))  # It must agree.
    box = "<robndbox><cx>100</cx><cy>50</cy><w>80</w><h>10</h><angle>1.570796</angle></robndbox>"
    read("a.xml", voc_text([f"<object><name>cat</name>{box}</object>"]))


STUDIO_SIZE = {"original_width": 200, "original_height": 100}
STUDIO_VALUES = [
    {"x": 5, "y": 20, "width": 20, "height": 60, "rotation": 0, "rectanglelabels": ["cat"]},
    {"x": 52.5, "y": 10, "width": 40, "height": 10, "rotation": 90, "rectanglelabels": ["cat"]},
    {"points": [[1, 2], [9, 2], [5, 8]], "polygonlabels": ["dog"]},
]


def studio_task(url, values=STUDIO_VALUES):
    results = [{"id": f"r{n}", **STUDIO_SIZE, "value": value} for n, value in enumerate(values)]
    skipped = {"was_cancelled": True, "result": []}
    return {"data": {"photo": url}, "annotations": [{"result": results}, skipped], "predictions": []}


@pytest.mark.parametrize(
    "url", ["/data/upload/3/5e0c77ab-a.jpg", "/data/local-files/?d=set/%61.jpg", "s3://bucket/a.jpg?sig=1"]
)
@pytest.mark.parametrize("short", [False, True])
def test_label_studio(read, url, short):
    task = (
        {"image": url, "label": [value | STUDIO_SIZE for value in STUDIO_VALUES]}
        if short
        else studio_task(url)
    )
    assert contents(read("project-1.json", [task])) == {"a": [BOX, TURNED, ("dog", 2, 2, 18, 8)]}


def test_a_task_that_nobody_labelled_is_no_background(read, tmp_path):
    picture(tmp_path / "images/b.jpg")
    with pytest.warns(UserWarning, match=r"tasks\[1\]: the picture has not been labelled"):
        data = read("x.json", [studio_task("a.jpg", []), {"data": {"photo": "b.jpg"}, "annotations": []}])
    assert contents(data) == {"a": []}


def test_label_studios_yolo_export(read, tmp_path):
    write(tmp_path / "classes.txt", "cat")
    assert contents(read("labels/5e0c77ab-a.txt", "0 .15 .5 .2 .6")) == {"a": [BOX]}


OPEN_IMAGES = """ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf
a,xclick,/m/0a,1,0.05,0.25,0.2,0.8,0,0
a,xclick,/m/0b,1,0.5,0.9,0.1,0.9,0,1
"""


def test_open_images(read, tmp_path):
    write(tmp_path / "class-descriptions-boxable.csv", "/m/0a,cat\n/m/0c,dog\n")
    write(tmp_path / "validation-annotations-human-imagelabels.csv", "ImageID,Source,LabelName,Confidence\n")
    absent = "".join(f"x{n},xclick,/m/0c,1,0,1,0,1,-1,-1\n" for n in range(90))
    with pytest.warns(UserWarning, match="90 of its pictures|'/m/0b' has only crowds") as caught:
        data = read("validation-annotations-bbox.csv", OPEN_IMAGES + absent)
    assert contents(data) == {"a": [BOX, ("/m/0b", 100, 10, 180, 90)]}
    assert (data[0].crowd.tolist(), data[0].splits, len(caught)) == ([False, True], {"validation"}, 2)


@pytest.mark.parametrize(
    "row",
    [
        "a.jpg,10,20,50,80,cat,200,100",
        "a.jpg,10,20,50,80,cat,0.9",
        "a.jpg,cat,10,20,50,80",
        "a.jpg,200,100,cat,10,20,50,80",
        "a.jpg,,,,,\na.jpg,10,20,50,80,cat",
        "file,label,x1,y1,x2,y2,width,height,score\na.jpg,cat,10,20,50,80,40,60,0.9",
    ],
)
def test_tables_with_other_columns(read, row):
    assert contents(read("boxes.csv", row)) == {"a": [BOX]}


def test_cocos_ignore_flag_and_roboflows_parent_class(read):
    document = coco_document({"a": [BOX, ("cat", 1, 1, 9, 9)]})
    document["annotations"][1]["ignore"] = 1
    for category in document["categories"]:
        category["supercategory"] = "pets"
    document["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"})
    data = read("_annotations.coco.json", document)
    assert (data.classes, data[0].ignored.tolist()) == (("cat", "dög 犬"), [False, True])


@pytest.mark.parametrize(
    ("line", "points"),
    [
        ("0.8 0.7 0.1 0.2 0.871", 0),
        ("0.99 0.8 0.7 0.1 0.2", 0),
        ("0.75 0.6 0.85 0.6 0.85 0.8 0.75 0.8", 0),
        ("0.75 0.6 0.85 0.6 0.8 0.8 0.93", 0),
        ("0.8 0.7 0.1 0.2 0.78 0.66 0.82 0.66 0.8 0.7 0.78 0.75 0.82 0.75", 5),
        ("0.8 0.7 0.1 0.2 -1 -1 -1 -1", 2),
        ("0.8 0.7 0.1 0.2 0.78 0.66 2 0 0 0", 2),
        ("0.8 0.7 0.1 0.2 0.78 0.66 0.82 0.75 0.9", 2),
    ],
)
def test_what_follows_a_yolo_class(read, tmp_path, line, points):
    write(tmp_path / "classes.txt", "face")
    data = read("labels/a.txt", f"0 {line}")
    assert (contents(data), len(data.keypoint_names)) == ({"a": [("face", 150, 60, 170, 80)]}, points)


def test_a_large_box_with_its_corners_as_points_and_a_line_that_could_be_either(read, tmp_path):
    write(tmp_path / "classes.txt", "plate")
    assert contents(read("labels/a.txt", "0 .5 .5 .5 .5 .25 .25 .75 .25 .75 .75 .25 .75")) == {
        "a": [("plate", 50, 25, 150, 75)]
    }
    with pytest.warns(UserWarning, match=r"a\.txt:1: the line is read as a polygon.*kpt_shape"):
        assert contents(read("labels/a.txt", "0 .4 .4 .6 .4 .6 .6 .4 .6")) == {
            "a": [("plate", 80, 40, 120, 60)]
        }
    with pytest.raises(InputError, match="must be a confidence from 0 to 1, got 45"):
        read("labels/a.txt", "0 .5 .5 .2 .2 45")


def test_flip_idx(read, tmp_path):
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2 .5 .5 .45 .45 .55 .45")
    description = "names: [face]\nkpt_shape: [3, 2]\nflip_idx: "
    assert read("data.yaml", description + "[0, 2, 1]").keypoint_mirror == (0, 2, 1)
    with pytest.raises(InputError, match="flip_idx must list each number from 0 to 2 once"):
        read("data.yaml", description + "[0, 1, 1]")
