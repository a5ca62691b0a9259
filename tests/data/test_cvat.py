"""The shapes and export forms in CVAT's documentation. Boxes are worked out by hand, in 200 x 100 pixels."""

import json

import pytest
from dataset_files import assert_read_or_named, coco_document, contents, picture, read_aloud, voc_text, write

from pydet import read_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOX = ("cat", 10, 20, 50, 80)
RECTANGLE = '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="80"/>'
FRONT = 'xtl1="10" ytl1="30" xbl1="10" ybl1="80" xtr1="40" ytr1="30" xbr1="40" ybr1="80"'
BACK = 'xtl2="20" ytl2="20" xbl2="20" ybl2="70" xtr2="50" ytr2="20" xbr2="50" ybr2="70"'
JOINTS = (
    '<points label="nose" outside="0" points="10,20"/><points label="ear" outside="1" points="0,0"/>'
    '<points label="tail" outside="0" points="50,80"/>'
)
# Each shape with its attributes, what the picture then has (None if it is left out), and what is said.
SHAPES = [
    ("box", 'xtl="10" ytl="20" xbr="50" ybr="80"', [BOX], ""),
    ("box", 'xtl="0" ytl="30" xbr="60" ybr="70" rotation="90"', [BOX], ""),
    ("Box", 'XTL="50" YTL="80" XBR="10" YBR="20"', [BOX], ""),
    ("polygon", 'points="10,20;50,20;30,80"', [BOX], ""),
    ("polyline", 'points="10,80;50,20"', [BOX], ""),
    ("polyline", 'points="10,20;50,20"', None, "the line 'cat' has no extent"),
    ("points", 'points="10,20;50,80"', [BOX], "the points 'cat' are read as one object"),
    ("points", 'points="10,20"', None, "the point 'cat' has no extent"),
    ("cuboid", f"{FRONT} {BACK}", [BOX], ""),
    ("ellipse", 'cx="30" cy="50" rx="20" ry="30"', [BOX], ""),
    ("mask", 'rle="0, 2400" left="10" top="20" width="40" height="60"', [BOX], ""),
    ("skeleton", "", [BOX], ""),
    ("tag", "", [], ""),
    ("spline", "", None, "the shape <spline> is not known"),
]


def export(body, meta=""):
    return f"<annotations><version>1.1</version><meta><task>{meta}</task></meta>{body}</annotations>"


def image(name, shapes=RECTANGLE, more=""):
    return f'<image name="{name}" width="200" height="100" {more}>{shapes}</image>'


def track(frames, more=""):
    boxes = (f'<box frame="{n}" outside="0" xtl="{10 + n}" ytl="20" xbr="50" ybr="80"/>' for n in frames)
    return f'<track label="cat" {more}>{"".join(boxes)}</track>'


@pytest.mark.parametrize("for_video", [False, True])
@pytest.mark.parametrize(("tag", "attributes", "expected", "words"), SHAPES)
def test_each_shape_is_read_or_left_out_by_name(tmp_path, for_video, tag, attributes, expected, words):
    picture(tmp_path / "images/frame_000000.png"), picture(tmp_path / "images/frame_000001.png")
    shape = f'<{tag} label="cat" frame="0" {attributes}>{JOINTS * (tag == "skeleton")}</{tag}>'
    if for_video:
        body = f'<track label="cat">{shape}</track>{track([1])}'
    else:
        body = image("frame_000000", shape) + image("frame_000001")
    write(tmp_path / "annotations.xml", export(body))
    found, said = read_aloud(tmp_path)
    assert (found.get("frame_000000"), len(found["frame_000001"])) == (expected, 1)
    assert (words in said, bool(said)) == (True, bool(words))


COCO = coco_document({"a": [BOX]})
SKELETON = COCO | {"annotations": [COCO["annotations"][0] | {"keypoints": [10, 20, 2]}]}
CORNERS = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(10, 20), (50, 20), (50, 80)])
MASK = "<segm><box><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>80</ymax></box></segm>"
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\na,,cat,1,0.05,0.25,0.2,0.8"
YAML = {"data.yaml": "names:\n  0: cat\npath: .\ntrain: train.txt", "train.txt": "data/images/train/a.jpg"}
POSE = YAML | {"data.yaml": YAML["data.yaml"] + "\nkpt_shape: [1, 3]"}
# The files of each export form. The first one is named if the form is not read.
READ = {
    "CVAT for images": {"annotations.xml": export(image("a.jpg"))},
    "COCO": {"annotations/instances_default.json": json.dumps(COCO)},
    "COCO Keypoints": {"annotations/person_keypoints_default.json": json.dumps(SKELETON)},
    "PASCAL VOC": {"Annotations/a.xml": voc_text([BOX]), "ImageSets/Main/default.txt": "a"},
    "LabelMe 3.0": {
        "default/a.xml": voc_text([f"<object><name>cat</name><polygon>{CORNERS}</polygon></object>"])
    },
    "LabelMe 3.0, a mask": {"default/a.xml": voc_text([f"<object><name>cat</name>{MASK}</object>"])},
    "Open Images": {"annotations/default-annotations-bbox.csv": OPEN_IMAGES},
    "YOLO": {
        "obj_train_data/a.txt": "0 .15 .5 .2 .6",
        "obj.names": "cat",
        "obj.data": "names = data/obj.names",
    },
    "YOLO Detection": YAML | {"labels/train/a.txt": "0 .15 .5 .2 .6"},
    "YOLO Segmentation": YAML | {"labels/train/a.txt": "0 .05 .2 .25 .2 .1 .8"},
    "YOLO Oriented Bounding Boxes": YAML | {"labels/train/a.txt": "0 .05 .2 .25 .2 .25 .8 .05 .8"},
    "YOLO Pose": POSE | {"labels/train/a.txt": "0 .15 .5 .2 .6 .1 .5 2"},
}
NOT_READ = {
    "Datumaro": {"annotations/default.json": '{"info": {}, "categories": {}, "items": []}'},
    "CamVid and Cityscapes": {"label_colors.txt": "0 0 0 background"},
    "Segmentation Mask": {"labelmap.txt": "background:0,0,0::"},
    "ICDAR": {"default/gt_a.txt": '10 20 50 80 "cat"'},
    "ImageNet": {"synsets.txt": "cat"},
    "KITTI": {"default/label_2/a.txt": "cat 0 0 -1 10 20 50 80 -1 -1 -1 -1 -1 -1 -1"},
    "LFW": {"default/annotations/people.txt": "cat\t1"},
    "Market-1501": {"images_default.txt": "bounding_box_default/0001_c1s1_000001_00.jpg"},
    "MOT": {"gt/gt.txt": "1,1,10,20,40,60,1,1,1.0", "gt/labels.txt": "cat"},
    "MOTS PNG": {"default/instances/labels.txt": "cat"},
    "VGGFace2": {"bb_landmark/loose_bb_default.csv": "NAME_ID,X,Y,W,H\ncat/a,10,20,40,60"},
    "WIDER Face": {"wider_face_split/wider_face_default_bbx_gt.txt": "0--cat/a.jpg\n1\n10 20 40 60"},
}


@pytest.mark.parametrize("form", READ | NOT_READ)
def test_each_export_form_is_read_or_refused_by_name(tmp_path, form):
    picture(tmp_path / "images/train/a.jpg")
    assert_read_or_named(tmp_path, (READ | NOT_READ)[form], {"a": [BOX]} if form in READ else None)


def test_a_group_is_one_object_with_its_keypoints(tmp_path):
    picture(tmp_path / "a.png")
    shapes = """<polygon label="cat" points="10,20;20,20;20,30" group_id="1"/>
        <mask label="cat" left="40" top="70" width="10" height="10" group_id="1"/>
        <points label="eye" points="12,22;14,22" group_id="1"/>
        <polygon label="hat" points="10,2;20,2;20,9" group_id="1"/>
        <box label="cat" xtl="100" ytl="0" xbr="110" ybr="10" group_id="2"/>
        <polygon label="cat" points="100,0;110,0;110,10" group_id="2"/>
        <box label="dog" xtl="120" ytl="0" xbr="130" ybr="10" group_id="3"/>
        <box label="dog" xtl="140" ytl="0" xbr="150" ybr="10" group_id="3"/>
        <polygon label="hen" points="1,1;5,1;5,5" group_id="0"/>
        <polygon label="hen" points="6,6;9,6;9,9" group_id="0"/>"""
    data = read_dataset(write(tmp_path / "annotations.xml", export(image("a.png", shapes))))
    assert contents(data)["a"] == [
        *(BOX, ("hat", 10, 2, 20, 9), ("cat", 100, 0, 110, 10)),
        *(("dog", 120, 0, 130, 10), ("dog", 140, 0, 150, 10), ("hen", 1, 1, 5, 5), ("hen", 6, 6, 9, 9)),
    ]
    assert (data.keypoint_names, data[0].keypoints[0].tolist()) == (("eye 1", "eye 2"), [[12, 22], [14, 22]])


@pytest.mark.parametrize("subsets", [("Train", "Validation"), ("monday", "tuesday")])
@pytest.mark.parametrize("for_video", [False, True])
def test_a_projects_subsets_may_reuse_names(tmp_path, subsets, for_video):
    body = ""
    for x, subset in zip(("10", "30"), subsets, strict=True):
        picture(tmp_path / f"images/{subset}/frame_000000.png")
        given = f'subset="{subset}"'
        body += (track([0], given) if for_video else image("frame_000000.png", more=given)).replace(
            '"10"', f'"{x}"'
        )
    write(tmp_path / "annotations.xml", export(body))
    data = read_dataset(tmp_path)
    assert [(one.image.parent.name, one.boxes[0, 0]) for one in data] == [(subsets[0], 10), (subsets[1], 30)]
    assert [one.splits for one in data] == [{subset} - {"monday", "tuesday"} for subset in subsets]


def test_a_tasks_own_subset(tmp_path):
    picture(tmp_path / "a.png")
    write(tmp_path / "annotations.xml", export(image("a.png"), "<subset>Test</subset>"))
    assert read_dataset(tmp_path)[0].splits == {"Test"}


@pytest.mark.parametrize("pattern", ["{}.jpg", "{:05}.png", "frame{}.jpg", "frame_{:04}.jpg"])
@pytest.mark.parametrize("frames", [[0, 1, 2], [7, 8]])
def test_frames_that_the_user_extracted(tmp_path, pattern, frames):
    stems = [picture(tmp_path / "images" / pattern.format(frame)).stem for frame in frames]
    write(tmp_path / "annotations.xml", export(track(frames)))
    assert read_aloud(tmp_path) == (
        {s: [("cat", 10 + n, 20, 50, 80)] for s, n in zip(stems, frames, strict=True)},
        "",
    )


@pytest.mark.parametrize(("first", "mode"), [(1, "interpolation"), (0, "annotation")])
def test_numbers_that_may_not_be_the_frames_are_not_guessed(tmp_path, first, mode):
    picture(tmp_path / f"{first}.jpg"), picture(tmp_path / f"{first + 1}.jpg")
    write(tmp_path / "annotations.xml", export(track([0, 1]), f"<mode>{mode}</mode>"))
    found, said = read_aloud(tmp_path)
    assert (found, "there is no picture 'frame_000000'" in said) == (None, True)


def test_masks_in_its_coco_are_objects_and_cocos_own_crowds_stay(tmp_path):
    picture(tmp_path / "a.jpg")
    document = coco_document({"a": [("cat", x, 0, x + 9, 9) for x in (0, 10, 20)]})
    marks = [{"occluded": False}, {"occluded": False, "is_crowd": True}, None]
    for record, attributes in zip(document["annotations"], marks, strict=True):
        record |= {
            "iscrowd": 1,
            "segmentation": {"counts": [0, 9], "size": [100, 200]},
            "attributes": attributes,
        }
    assert read_dataset(write(tmp_path / "x.json", json.dumps(document)))[0].crowd.tolist() == [
        False,
        True,
        True,
    ]
