"""The shapes and export forms of Label Studio. Boxes are worked out by hand, in 200 x 100 pixels."""

import base64
import io
import json

import pytest
from dataset_files import assert_read_or_named, coco_document, picture, read_aloud, voc_text, write
from PIL import Image

BOX, OTHER = ("cat", 10, 20, 50, 80), ("cat", 100, 20, 140, 80)
SIZE = {"original_width": 200, "original_height": 100}
RECTANGLE = {"x": 5, "y": 20, "width": 20, "height": 60, "rotation": 0}
CAT = RECTANGLE | {"rectanglelabels": ["cat"]}
TRIANGLE = [[5, 20], [25, 20], [15, 80]]
VERTICES = [{"x": x, "y": y, "isBezier": False} for x, y in TRIANGLE]


def brush(*runs):
    """80,000 values of 8 bits, with lengths of 16 bits. A run is (length, value), or a list."""
    bits = f"{80_000:032b}{7:05b}" + "1111" * 4
    for run in runs:
        length, values = (len(run), run) if isinstance(run, list) else (run[0], run[1:])
        bits += f"{isinstance(run, tuple):b}00{length - 1:016b}" + "".join(f"{value:08b}" for value in values)
    bits += "0" * (-len(bits) % 8)
    return {"format": "rle", "rle": list(int(bits, 2).to_bytes(len(bits) // 8, "big"))}


def bitmask():
    mask, file = Image.new("RGBA", (200, 100)), io.BytesIO()
    mask.paste("black", BOX[1:])
    mask.save(file, "PNG")
    return {"imageDataURL": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"}


# Pixels 10 to 49 of row 20, and pixel 30 of row 79. The next pixel has a colour, but is transparent.
BRUSH = brush((16_040, 0), (160, 255), (47_120, 0), [0, 0, 0, 9, 9, 9, 9, 0], (16_672, 0))
# Each tag with its value, what the picture then has (None if it is left out), and what is said.
SHAPES = [
    ("rectangle", RECTANGLE, [BOX], ""),
    ("rectangle", {"x": 25, "y": 80, "width": -20, "height": -60}, [BOX], ""),
    ("rectangle", {"x": 25, "y": 20, "width": 30, "height": 40, "rotation": 90}, [BOX], ""),
    ("rectangle", {"x": 5, "y": 20, "width": 30, "height": -40, "rotation": 90}, [BOX], ""),
    ("polygon", {"points": TRIANGLE}, [BOX], ""),
    ("ellipse", {"x": 15, "y": 50, "radiusX": 10, "radiusY": 30, "rotation": 0}, [BOX], ""),
    ("brush", BRUSH, [BOX], ""),
    ("brush", brush((16_000, 0), (48_000, 255), (16_000, 0)), [("cat", 0, 20, 200, 80)], ""),
    ("brush", brush((16_040, 0)), None, "the mask is damaged"),
    ("bitmask", bitmask(), [BOX], ""),
    ("vector", {"vertices": VERTICES, "closed": False}, [BOX], ""),
    ("vector", {"vertices": [VERTICES[0] | {"isBezier": True}]}, None, "a vector with Bezier curves"),
    ("keypoint", {"x": 5, "y": 20, "width": 0.3}, None, "the point 'cat' has no extent"),
    ("videorectangle", {"sequence": [RECTANGLE | {"frame": 1}]}, None, "is not a shape on a picture"),
]


def result(value, id="r", **more):
    return {"id": id, "to_name": "image", **SIZE, "value": value} | more


def task(data, *results):
    return {"data": {"image": data} if isinstance(data, str) else data, "annotations": [{"result": results}]}


def row(url, **controls):
    return {"image": url, "annotation_id": 1} | {
        name: [one | SIZE for one in own] for name, own in controls.items()
    }


@pytest.fixture
def read(tmp_path):
    def read(document, stems="a"):
        for stem in stems:
            picture(tmp_path / f"{stem}.png")
        write(tmp_path / "export.json", json.dumps(document))
        return read_aloud(tmp_path)

    return read


@pytest.mark.parametrize("form", ["JSON", "JSON with <Labels>", "JSON-MIN", "JSON-MIN with <Labels>"])
@pytest.mark.parametrize(("tag", "value", "expected", "words"), SHAPES, ids=[tag for tag, *_ in SHAPES])
def test_each_shape_is_read_or_left_out_by_name(read, form, tag, value, expected, words):
    values = [value, value | {"labels": ["cat"]}] if "Labels" in form else [value | {f"{tag}labels": ["cat"]}]
    if "MIN" in form:
        tasks = [
            row("a.png", **{f"control{n}": [one] for n, one in enumerate(values)}),
            row("b.png", box=[CAT]),
        ]
    else:
        tasks = [task("a.png", *map(result, values)), task("b.png", result(CAT))]
    found, said = read(tasks, "ab")
    assert (found.get("a"), found["b"], words in said, bool(said)) == (expected, [BOX], True, bool(words))


NAME = "0a1b2c3d-my_cat_1"
URL = f"/data/upload/1/{NAME}.png"
COCO = coco_document({f"images/{NAME}": [BOX]}) | {"info": {"contributor": "Label Studio"}}
CELL = json.dumps([CAT | SIZE]).replace('"', '""')
# The files of each export form. The first one is named if the form is not read.
READ = {
    "JSON": {"project-1.json": json.dumps([task(URL, result(CAT))])},
    "JSON, one task": {"1.json": json.dumps(task(URL, result(CAT)))},
    "JSON before 1.0": {"x.json": json.dumps([task(URL, result(CAT))]).replace("annotations", "completions")},
    "JSON in a target storage": {
        "1.json": json.dumps({"result": [result(CAT)], "task": {"data": {"i": URL}}})
    },
    "JSON_MIN": {"project-1.json": json.dumps([row(URL, label=[CAT])])},
    "JSON_MIN without sizes": {"project-1.json": json.dumps([{"image": URL, "tag": [CAT]}])},
    "COCO": {"result.json": json.dumps(COCO)},
    "Pascal VOC XML": {f"Annotations/{NAME}.xml": voc_text([BOX])},
    "YOLO": {
        f"labels/{NAME}.txt": "0 .15 .5 .2 .6",
        "classes.txt": "cat",
        "notes.json": '{"categories": []}',
    },
    "YOLO_OBB": {f"labels/{NAME}.txt": "0 .05 .2 .25 .2 .25 .8 .05 .8", "classes.txt": "cat"},
}
NOT_READ = {
    "CSV": {"project-1.csv": f'annotation_id,image,label\n1,{URL},"{CELL}"'},
    "TSV": {"project-1.tsv": f'annotation_id\timage\tlabel\n1\t{URL}\t"{CELL}"'},
    "Brush labels to NumPy": {"task-1-annotation-1-by-1-tag-cat-0.npy": b"\x93NUMPY"},
    "Brush labels to PNG": {"task-1-annotation-1-by-1-tag-cat-0.png": b"\x89PNG"},
    "CONLL2003": {"result.conll": "-DOCSTART- -X- O"},
    "ASR_MANIFEST": {"manifest.json": '{"audio_filepath": "a.wav", "text": "cat"}'},
}


@pytest.mark.parametrize("form", READ | NOT_READ)
def test_each_export_form_is_read_or_refused_by_name(tmp_path, form):
    picture(tmp_path / "my cat (1).png")
    assert_read_or_named(tmp_path, (READ | NOT_READ)[form], {"my cat (1)": [BOX]} if form in READ else None)


@pytest.mark.parametrize(
    "data",
    [
        {"image": "/files/a"},
        {"photo": "https://example.com/a?token=1", "note": "b"},
        {"photo": "/storage-data/uploaded/?filepath=upload/1/0a1b2c3d-a.png"},
        {"photo": "/data/upload/1/0a1b2c3d-a.png", "name": "a.png"},
        {"source": "https://example.com/gone.png", "image": "a.png"},
    ],
)
def test_how_a_task_names_its_picture(read, data):
    assert read([task(data, result(CAT))]) == ({"a": [BOX]}, "")


def test_an_upload_that_two_pictures_could_be_belongs_to_neither(read):
    assert read([task("0a1b2c3d-a_1.png", result(CAT))], ["a 1", "a (1)"])[0] is None


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"left": "a.png", "right": "b.png", "third": "c.png"}, {"to_name": "left"}, {"to_name": "Right"}),
        ({"pages": ["a.png", "b.png", "c.png"]}, {"item_index": 0}, {"item_index": 1}),
    ],
)
def test_a_task_with_several_pictures(read, data, first, second):
    found, said = read([task(data, result(CAT | {"x": 50}, **second), result(CAT, **first))], "abc")
    is_a_page = "pages" in data  # The third field may be there only to be looked at.
    assert (found, "c.png" in said) == (
        {"a": [BOX], "b": [OTHER]} | ({"c": []} if is_a_page else {}),
        not is_a_page,
    )


@pytest.mark.parametrize("data", [{"left": "a.png", "right": "b.png"}, {"pages": ["a.png", "b.png"]}])
def test_a_shape_that_could_be_on_either_picture_costs_both(read, data):
    found, said = read([task(data, result(CAT, to_name="img")), task("c.png", result(CAT))], "abc")
    assert (found, "the shape could be on any" in said) == ({"c": [BOX]}, True)


@pytest.mark.parametrize("short", [False, True])
def test_the_latest_annotation_is_used(read, short):
    versions = [(CAT, "2024-01-02"), (CAT | {"x": 50}, "2024-01-01")]
    if short:
        tasks = [row("a.png", label=[value]) | {"id": 1, "updated_at": day} for value, day in versions]
    else:
        annotations = [{"result": [result(value)], "updated_at": day} for value, day in versions]
        tasks = [task("a.png") | {"annotations": annotations}]
    found, said = read(tasks)
    assert (found, "has 2 annotations; the latest is used" in said) == ({"a": [BOX]}, True)


def test_ground_truth_counts_before_the_latest_and_drafts_not_at_all(read):
    annotations = [{"result": [result(CAT)], "ground_truth": True}, {"result": [], "updated_at": "2024"}]
    draft = {"data": {"image": "b.png"}, "annotations": [], "drafts": [{"result": [result(CAT)]}]}
    assert read([task("a.png") | {"annotations": annotations}, draft], "ab")[0] == {"a": [BOX]}


def test_results_that_are_no_objects(read):
    point = result({"x": 10, "y": 50, "width": 0.3, "keypointlabels": ["nose"]}, "k", parentID="r")
    others = [result({"choices": ["day"]}, "c"), {"type": "relation", "from_id": "r", "labels": ["sees"]}]
    text = result(RECTANGLE | {"text": ["Tom"]})
    assert read([task("a.png", point, result(CAT), text, *others)]) == ({"a": [BOX]}, "")


def test_a_box_without_a_label_is_an_object_only_in_a_project_without_labels(read):
    assert read([task("a.png", result(RECTANGLE))]) == ({"a": [("object", *BOX[1:])]}, "")
    found, said = read([task("a.png", result(RECTANGLE)), task("b.png", result(CAT))], "ab")
    assert (found, "result[0]: the object has no class; a.png is left out" in said) == ({"b": [BOX]}, True)


def test_its_coco_of_a_photo_with_exif_rotation_and_two_annotations(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "a.jpg", exif=exif)  # Upright, it is 100 x 200.
    document = coco_document({"a": [BOX, ("cat", 40, 10, 100, 40)]}) | {
        "info": {"contributor": "Label Studio"}
    }
    document["annotations"][1]["segmentation"] = [[40, 10, 100, 10, 100, 40]]
    document["images"][0] |= {"width": 200, "height": 100}
    document["images"].append(document["images"][0] | {"id": 1})
    write(tmp_path / "result.json", json.dumps(document))
    found, said = read_aloud(tmp_path)
    assert (found, "has a later annotation" in said) == ({"a": [BOX, ("cat", 20, 20, 50, 80)]}, True)
