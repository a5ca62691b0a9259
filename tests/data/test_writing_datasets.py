import csv
import json
import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from dataset_files import picture
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

import pydet
from pydet import InputError, Sample
from pydet.data.dataset import Dataset
from pydet.data.writing import FORMATS, dataset_writer

CLASSES = ("dog", "cat")
BOXES = [[10, 5, 30, 25], [0.5, 1.25, 80, 39.75]]
TRAIN = frozenset({"train"})

every_format = pytest.mark.parametrize("format", FORMATS)
pytestmark = pytest.mark.filterwarnings("error:.*(cannot hold|left out|cut to fit|states)")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(name, boxes=BOXES, labels=(0, 1), **fields):
    picture(Path("photos", name), (80, 40))
    return Sample(Path("photos", name), boxes, labels, **fields)


def round_trip(samples, format, classes=CLASSES):
    pydet.write_dataset(samples, "out", format, classes=classes)
    return pydet.read_dataset("out")


def by_name(data):
    return {sample.image.name: sample for sample in data}


def names(data, sample):
    return [data.classes[label] for label in sample.labels]


def assert_close(actual, expected, format=None):
    atol = 0.5 if format == "voc" else 2e-3
    torch.testing.assert_close(
        torch.as_tensor(actual).float(), torch.as_tensor(expected).float(), atol=atol, rtol=0, equal_nan=True
    )


@every_format
@pytest.mark.parametrize(
    "splits",
    [[(), (), ()], [["train"], ["val"], ["test"]], [["train", "trainval"], ["val", "trainval"], ()]],
    ids=["none", "one each", "shared and none"],
)
def test_pictures_boxes_and_splits_come_back(format, splits):
    samples = [photo("a.jpg"), photo("b.PNG", BOXES[:1], [1]), photo("c.jpg", [], [])]
    samples = [replace(one, splits=frozenset(own)) for one, own in zip(samples, splits, strict=True)]
    data = round_trip(iter(samples), format)
    assert len(data) == 3
    for given in samples:
        back = by_name(data)[given.image.name]
        assert back.image.read_bytes() == given.image.read_bytes()
        assert (names(data, back), back.splits) == ([CLASSES[i] for i in given.labels], given.splits)
        assert_close(back.boxes, given.boxes, format)


def test_pycocotools_reads_coco():
    sample = photo("a.jpg", crowd=[False, True], areas=[123, 3060.75], splits=TRAIN)
    pydet.write_dataset([sample], "out", classes=CLASSES)
    coco = COCO("out/annotations/instances_train.json")
    [image] = coco.imgs.values()
    with Image.open(Path("out/images", image["file_name"])) as file:
        assert file.size == (image["width"], image["height"])
    assert [
        (coco.cats[one["category_id"]]["name"], one["bbox"], one["area"], one["iscrowd"])
        for one in coco.imgToAnns[image["id"]]
    ] == [("dog", [10, 5, 20, 20], 123, 0), ("cat", [0.5, 1.25, 79.5, 38.5], 3060.75, 1)]
    assert len(coco.loadRes([{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2], "score": 1}]).anns) == 1


def test_torchvision_reads_voc():
    sample = photo("a.jpg", difficult=[True, False], splits=TRAIN)
    pydet.write_dataset([sample], "VOCdevkit/VOC2012", "voc", classes=CLASSES)
    image, target = VOCDetection(".", image_set="train")[0]
    dog, cat = target["annotation"]["object"]
    assert (image.size, target["annotation"]["size"]["width"]) == ((80, 40), "80")
    assert [(one["name"], one["difficult"]) for one in (dog, cat)] == [("dog", "1"), ("cat", "0")]
    assert dog["bndbox"] == {"xmin": "10", "ymin": "5", "xmax": "30", "ymax": "25"}
    assert list(map(int, cat["bndbox"].values())) == [0, 1, 80, 40]
    assert [(one["pose"], one["truncated"]) for one in (dog, cat)] == [
        ("Unspecified", "0"),
        ("Unspecified", "1"),
    ]


def test_voc_keeps_a_box_that_is_thinner_than_a_pixel():
    with pytest.warns(UserWarning, match=r"fractions of pixels \(1\)"):
        [back] = round_trip([photo("a.jpg", [[79.6, 5.1, 80, 5.4]], [0])], "voc", ["dog"])
    assert back.boxes.tolist() == [[79, 5, 80, 6]]


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_a_crowd_never_becomes_an_object(format):
    samples = [photo("a.jpg", labels=[0, 0], crowd=[0, 1]), photo("b.jpg", crowd=[1, 1])]
    with pytest.warns(UserWarning, match="crowd|held out"):
        data = round_trip(samples, format)
    expected = {"a.jpg": [False, True], "b.jpg": [True, True]} if format == "voc" else {"a.jpg": [False]}
    assert {name: sample.ignored.tolist() for name, sample in by_name(data).items()} == expected
    assert len(list(Path("out").rglob("*.jpg"))) == len(expected)


def test_yolo_is_what_trainers_expect():
    samples = [photo("a.jpg", splits=TRAIN), photo("b.jpg", [], [], splits=frozenset({"valid"}))]
    pydet.write_dataset(samples, "out", "yolo", classes=CLASSES)
    description = yaml.safe_load(Path("out/data.yaml").read_text())
    assert description == {"train": "train.txt", "val": "valid.txt", "names": {0: "dog", 1: "cat"}}
    assert Path("out/train.txt").read_text() == "./images/a.jpg\n"
    assert np.loadtxt("out/labels/a.txt").tolist() == [
        [0, 0.25, 0.375, 0.25, 0.5],
        [1, 0.503125, 0.5125, 0.99375, 0.9625],
    ]
    assert Path("out/labels/b.txt").read_text() == ""
    assert list(by_name(pydet.read_dataset("out", "valid"))) == ["b.jpg"]


@pytest.mark.parametrize(
    ("splits", "counts"),
    [
        ([None] * 20, (18, 2)),
        ([None] * 3, (2, 1)),
        (["train"] * 10 + ["test"] * 2, (9, 1)),
        (["train2014", "train2017", None, "valid", "test"], (3, 1)),
        (["test"], (0, 1)),
    ],
)
def test_yolo_always_has_train_and_val_and_keeps_the_datasets_own_splits(splits, counts):
    samples = [photo(f"{n}.jpg", splits=frozenset(filter(None, [split]))) for n, split in enumerate(splits)]
    back = by_name(round_trip(samples, "yolo"))
    description = yaml.safe_load(Path("out/data.yaml").read_text())
    train, val = (Path("out", description[key]).read_text().split() for key in ("train", "val"))
    assert (len(train), len(val), set(train) & set(val)) == (*counts, set())
    assert all(back[one.image.name].splits == one.splits for one in samples)


@every_format
def test_flags_come_back_or_are_counted(format):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        [back] = round_trip([photo("a.jpg", labels=[0, 0], crowd=[0, 1])], format, ["dog"])
    assert back.crowd.any() != any("crowd" in str(one.message) for one in caught)


def test_csv_is_a_plain_table():
    pydet.write_dataset([photo("a.jpg"), photo("b.jpg", [], [])], "out", "csv", classes=CLASSES)
    assert Path("out/labels.csv").read_text().splitlines() == [
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        "images/a.jpg,80,40,dog,10,5,30,25",
        "images/a.jpg,80,40,cat,0.5,1.25,80,39.75",
        "images/b.jpg,80,40,,,,,",
    ]


@every_format
def test_boxes_stay_on_a_picture_with_exif_rotation(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 40)).save("turned.jpg", exif=exif)
    [back] = round_trip([Sample("turned.jpg", [[5, 50, 35, 75]], [0])], format, ["dog"])
    assert (back.size, back.image.read_bytes()) == ((40, 80), Path("turned.jpg").read_bytes())
    assert_close(back.boxes, [[5, 50, 35, 75]])


@every_format
def test_pictures_of_one_name_keep_their_own_boxes(format):
    files = ["x/a.jpg", "y/a.jpg", "z/A.png", "a-2.jpg", "a.jpg.png", ".hidden.jpg", "train.jpg"]
    files += ["classes.jpg", "labels.jpg", "instances_train.jpg", "=1+1.jpg", "a%2D2.jpg", "é b,#.jpg"]
    samples = [photo(name, [[i, 0, 50, 20]], [0], splits=TRAIN) for i, name in enumerate(files)]
    data = round_trip(samples, format, ["dog"])
    assert sorted(round(sample.boxes[0, 0].item()) for sample in data) == list(range(len(files)))
    assert {sample.splits for sample in data} == {TRAIN}


def test_pictures_in_memory_become_png():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("no-extension", "PNG")
    with dataset_writer("out", "coco", CLASSES) as writer:
        writer.add(Sample(pixels, BOXES, [0, 1]))
        writer.add(Sample(torch.from_numpy(pixels).permute(2, 0, 1)), name="../clip.mp4 7")
        writer.add(Sample("no-extension"))
    data = pydet.read_dataset("out")
    assert list(by_name(data)) == ["000000.png", "_._clip.mp4 7.png", "000002.png"]
    assert all(np.array_equal(Image.open(sample.image), pixels) for sample in data)


@every_format
def test_class_names_stay_text(format):
    classes = ["../x", "no", "1.0", "a: b", "=1+1", "'=2", "-", "@x", "it's", '<a & "b">', "c,d;e", "猫", "~"]
    boxes = [[i, 0, 50, 20] for i in range(len(classes))]
    data = round_trip([photo("a.jpg", boxes, range(len(classes)))], format, classes)
    assert names(data, data[0]) == classes
    if format == "yolo":
        assert list(yaml.safe_load(Path("out/data.yaml").read_bytes())["names"].values()) == classes
    if format == "csv":
        rows = csv.reader(Path("out/labels.csv").read_text("utf-8").splitlines())
        assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["a\x0bb"], r"contains '\\x0b'"),
        (["a\ud800"], "which label files cannot store"),
        ([" dog"], "no leading or trailing space"),
        ([""], "must be text"),
        ([7], "must be text"),
        ("dog", "a list of at least one name"),
        (None, "pass them as classes="),
    ],
)
def test_bad_classes_are_refused(classes, message):
    with pytest.raises(InputError, match=message):
        pydet.write_dataset([photo("a.jpg")], "out", "voc", classes=classes)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("format", "lost"),
    [
        ("coco", "flip pairs of keypoints (1)"),
        ("yolo", "difficult flags (1), areas (1), keypoint names (2)"),
        ("voc", "areas (1), keypoints (3), keypoint names (2), flip pairs of keypoints (1)"),
        ("csv", "areas (1), keypoints (3), keypoint names (2), flip pairs of keypoints (1)"),
    ],
)
def test_details_come_back_or_are_counted_in_one_warning(format, lost):
    points = [[[12, 7], [math.nan, math.nan]], [[0, 0], [70.5, 30]]]
    given = photo("a.jpg", keypoints=points, difficult=[1, 0], areas=[99, 3060.75])
    given = replace(given, splits=frozenset({"val"}))
    dataset = Dataset([given], (*CLASSES, "bird"), keypoint_names=("left", "right"), keypoint_mirror=(1, 0))
    with pytest.warns(UserWarning, match="cannot store") as caught:
        pydet.write_dataset(dataset, "out", format)
    declares_classes = format in ("coco", "yolo")
    expected = lost if declares_classes else f"{lost}, classes without objects (1)"
    expected += ", fractions of pixels (1)" * (format == "voc")
    assert [str(one.message).partition("cannot store ")[2] for one in caught] == [expected]

    data = pydet.read_dataset("out")
    assert data.classes == (dataset.classes if declares_classes else ("cat", "dog"))
    for field, words in {
        "difficult": "diff",
        "areas": "areas",
        "keypoints": "s (3)",
    }.items():
        if words not in lost:
            assert_close(getattr(data[0], field), getattr(given, field))
    assert (data.keypoint_names == ("left", "right")) == (format == "coco")
    assert (data.keypoint_mirror == (1, 0)) == (format == "yolo")


@every_format
def test_a_split_that_cannot_be_named_is_reported(format):
    samples = [photo("a.jpg", splits=frozenset({"../up"})), photo("b.jpg", splits=frozenset({"fold1"}))]
    with pytest.warns(UserWarning, match=r"the split '../up' \(1\)") as caught:
        data = round_trip(samples, format)
    is_held = format in ("voc", "csv")
    assert ("fold1" not in str(caught[-1].message)) == is_held
    assert by_name(data)["b.jpg"].splits == ({"fold1"} if is_held else set())
    assert sorted(path.name for path in Path().iterdir()) == ["out", "photos"]


@every_format
def test_boxes_are_cut_to_the_picture(format):
    boxes = [[-200, -5, 300, 20], [90, 0, 99, 9], [5, 5, 5, 9], [math.nan, 0, 9, 9], [0, 0, math.inf, 9]]
    with pytest.warns(UserWarning, match=r"empty or outside their picture \(4\)"):
        [back] = round_trip([photo("a.jpg", boxes, [0] * 5)], format, ["dog"])
    assert_close(back.boxes, [[0, 0, 80, 20]])


def test_a_picture_that_loses_all_its_boxes_is_no_background():
    with pytest.warns(UserWarning, match=r"pictures with only such boxes \(1\)"):
        data = round_trip([photo("a.jpg"), photo("b.jpg", [[90, 0, 99, 9]], [0])], "coco")
    assert list(by_name(data)) == ["a.jpg"]


@every_format
def test_scores_are_kept_or_counted(format):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with dataset_writer("out", format, CLASSES) as writer:
            writer.add(photo("a.jpg"), torch.tensor([0.9, 0.25]))
    assert_close(pydet.read_dataset("out")[0].boxes, BOXES, format)
    if format == "coco":
        records = json.loads(Path("out/annotations/instances.json").read_text())["annotations"]
    elif format == "csv":
        records = list(csv.DictReader(Path("out/labels.csv").read_text().splitlines()))
    else:
        assert "cannot store scores (2)" in str(caught[-1].message)
        return
    assert ([float(record["score"]) for record in records], caught) == ([0.9, 0.25], [])


def test_nothing_is_overwritten():
    samples = [photo("a.jpg")]
    for out, message in ("photos", "already contains a.jpg"), ("photos/a.jpg", "is a file"):
        with pytest.raises(InputError, match=message):
            pydet.write_dataset(samples, out, classes=CLASSES)

    def with_another_writer():
        yield from samples
        Path("out/labels.csv").write_text("mine")

    with pytest.raises(InputError, match="was created while"):
        pydet.write_dataset(with_another_writer(), "out", "csv", classes=CLASSES)
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Sample("missing.jpg"), "sample 1: missing.jpg: No such file"),
        (Sample("photos/a.jpg", BOXES, [0, 2]), "sample 1: labels must be from 0 to 1"),
        (
            Sample("photos/a.jpg", BOXES, [0, 1], torch.ones(2, 3, 2)),
            "3 keypoints each, but the dataset",
        ),
        ("photos/a.jpg", "sample 1: expected a pydet.Sample, got a str"),
    ],
)
def test_a_failure_leaves_nothing(bad, message):
    with pytest.raises(InputError, match=message):
        pydet.write_dataset([photo("a.jpg", keypoints=torch.ones(2, 1, 2)), bad], "out", classes=CLASSES)
    assert not Path("out").exists()


def test_no_samples_are_no_dataset():
    Path("out").mkdir()
    with pytest.raises(InputError, match="no samples"):
        pydet.write_dataset([], "out", classes=CLASSES)
    assert list(Path("out").iterdir()) == []


def test_an_interruption_keeps_a_stream_but_not_half_a_dataset():
    def interrupted():
        yield photo("a.jpg")
        with pytest.raises(InputError, match="no labels were found"):  # as if the process were killed now
            pydet.read_dataset("out")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pydet.write_dataset(interrupted(), "out", classes=CLASSES)
    assert not Path("out").exists()
    with pytest.raises(KeyboardInterrupt), dataset_writer("out", "yolo", CLASSES) as writer:
        list(map(writer.add, interrupted()))
    assert_close(pydet.read_dataset("out")[0].boxes, BOXES)


@pytest.mark.parametrize("name", ["bccd", "chess"])
def test_real_datasets_come_back_from_every_format(name, data_dir):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They have a few bad boxes, and classes without objects.
        given = pydet.read_dataset(data_dir / name)[::12]
        for format in FORMATS:
            pydet.write_dataset(given, format, format)
    for format in FORMATS:
        data = pydet.read_dataset(format)
        assert len(data) == len(given) > 20
        for sample in given:
            back = by_name(data)[sample.image.name]
            splits = {"val" if (format, split) == ("yolo", "valid") else split for split in sample.splits}
            assert (names(data, back), back.splits) == (names(given, sample), splits)
            assert_close(back.boxes, sample.boxes, format)
