"""However a file is damaged, reading it gives a result or an InputError."""

import json
import os
import random
import re
from contextlib import suppress

import pytest
from darknet_files import conv, head, net, red_square, section, write_model
from dataset_files import coco_document, picture, voc_text, write
from test_label_studio import BRUSH, CAT, VERTICES, bitmask, result, row, task
from test_labelling_tools import BOX, CVAT, CVAT_IMAGE, OPEN_IMAGES, labelme, studio_task

import pydet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = int(os.environ.get("PYDET_DAMAGE_ROUNDS", 120))
ODD_VALUES = [
    *(
        "",
        "0",
        "-1",
        "1e999",
        "1e308",
        "nan",
        "9" * 30,
        "9" * 5000,
        "²",
        "null",
        "true",
        '""',
        "[]",
        "{}",
        "[[]]",
    ),
    *(
        '{"a": 1}',
        "[1]",
        "\0",
        '"\\u0000"',
        '"\\ud800"',
        "..",
        "/",
        ".",
        "x" * 300,
        "*a",
        "<",
        '"',
        "\n",
        ",",
        "é",
    ),
]
POSE = {"labels/a.txt": "0 .5 .5 .2 .2 .5 .5 2 .4 .4 1\n"}
DARKNET = {"obj.names": "cat\n", "images/a.txt": "0 .5 .5 .2 .2\n", "train.txt": "data/images/a.jpg\n"}


def coco():
    document = coco_document({"a": [BOX]})
    document["images"][0] |= {"width": 400, "height": 200}
    document["annotations"][0] |= {"keypoints": [1, 2, 2], "area": 9, "attributes": {"rotation": 30}}
    return json.dumps(document)


IMGLAB = """<dataset><images><image file="a.jpg"><box top="2" left="1" width="40" height="60" angle="1">
    <label>cat</label><part name="1" x="3" y="4"/></box></image></images></dataset>"""
TRACK = '<track label="cat"><box frame="0" outside="0" xtl="1" ytl="2" xbr="50" ybr="80"/></track>'
YAML = "path: x\ntrain: images\nval: [images]\nnc: 1\nnames:\n  0: cat\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\n"
LABELME = labelme(("cat", "circle", [[50, 80], [10, 20]], 1), ("nose", "point", [[30, 40]], 1))
SHAPES = [BRUSH, bitmask(), {"vertices": VERTICES}, {"x": 5, "y": 5, "width": 1}]
RESULTS = [
    result(one | {"labels": ["cat"]}, str(n), item_index=0, parentID="0") for n, one in enumerate(SHAPES)
]
FILES = {
    "voc": ("a.xml", voc_text([BOX], "a.jpg"), {}),
    "coco": ("x.json", coco(), {}),
    "imglab": ("x.xml", IMGLAB, {}),
    "cvat": ("x.xml", CVAT.format(CVAT_IMAGE + TRACK), {}),
    "labelme": ("a.json", json.dumps(LABELME), {}),
    "label studio": ("x.json", json.dumps([studio_task("/data/a.jpg")]), {}),
    "label studio's masks": ("x.json", json.dumps(task({"pages": ["a.jpg"]}, *RESULTS)), {}),
    "json-min": ("x.json", json.dumps([row("/data/a.jpg", label=[CAT])]), {}),
    "csv": (
        "x.csv",
        "filename,width,height,class,x1,y1,x2,y2,split\na.jpg,200,100,cat,1,2,30,40,train\n",
        {},
    ),
    "bare csv": ("x.csv", "images/a.jpg,1,2,30,40,cat,200,100\n", {}),
    "open images": ("x.csv", OPEN_IMAGES, {}),
    "yolo": ("labels/a.txt", "0 .5 .5 .2 .2\n1 .8 .7 .1 .2 .78 .66 .82 .66\n", {}),
    "yaml": ("data.yaml", YAML, POSE),
    "data": ("obj.data", "classes = 1\ntrain = data/train.txt\nnames = obj.names\n", DARKNET),
    "list": ("train.txt", DARKNET["train.txt"], DARKNET),
    "names": ("obj.names", "cat\ndog\n", DARKNET),
}


def damaged(text, rng):
    """With a value or a bracket replaced, with a stretch cut out or repeated, or with a wrong byte."""
    start, end = sorted(rng.randrange(len(text) + 1) for _ in range(2))
    way = rng.random()
    if way < 0.7:
        pattern = rng.choice([r"[\w.-]+", r'"[^"]*"|[\w.-]+', r"\[[^][]*\]|\{[^{}]*\}|[\w.-]+$"])
        start, end = rng.choice([match.span() for match in re.finditer(pattern, text)] or [(0, 0)])
        return (text[:start] + rng.choice(ODD_VALUES) + text[end:]).encode()
    if way < 0.9:
        return rng.choice([text[:start], text[:start] + text[end:], text[:end] + text[start:]]).encode()
    return text[:start].encode() + bytes([rng.randrange(256)]) + text[start + 1 :].encode()


@pytest.mark.parametrize("kind", FILES)
def test_label_files(tmp_path, kind):
    name, text, others = FILES[kind]
    picture(tmp_path / "images/a.jpg")
    for other, content in (others | {name: text}).items():
        write(tmp_path / other, content)
    assert len(pydet.read_dataset(tmp_path)[0].boxes) > 0
    rng = random.Random(kind)
    for _ in range(ROUNDS):
        write(tmp_path / name, damaged(text, rng))
        with suppress(pydet.InputError):
            assert all(sample.boxes.isfinite().all() for sample in pydet.read_dataset(tmp_path))


def test_a_darknet_cfg(tmp_path):
    layers = [
        conv(4, 3),
        section("maxpool", size=2, stride=2),
        conv(4, groups=2),
        section("shortcut", from_=-2),
    ]
    layers += [section("upsample", stride=2), section("route", layers="-1,0"), section("reorg", stride=2)]
    cfg = write_model(tmp_path, net(), *layers, head(scale_x_y=1.1))
    text, rng = cfg.read_text(), random.Random(0)
    for _ in range(3 * ROUNDS):
        cfg.write_bytes(damaged(text, rng))
        with suppress(pydet.InputError):
            assert pydet.load(cfg).predict(red_square())[0].boxes.isfinite().all()
