import json

import numpy as np
import pytest
from darknet_files import bright_cells, write_cell_finder, write_red_finder
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from replay import Replay, found

import pydet
from benchmarks.memory import peak_bytes
from pydet import Sample
from pydet.cli import main
from pydet.data.dataset import Dataset
from pydet.engine.metrics.figures import COCO_FIGURES


def scored(sample, detections, classes=("a",), model_classes=("a",)):
    return pydet.evaluate(
        Replay(model_classes, {sample.image: detections}), Dataset([sample], classes, checked=True)
    )


def pycocotools_figures(truth, results):
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return dict(zip(COCO_FIGURES, scorer.stats, strict=True))


def our_figures(truth, results):
    labels = {number: label for label, number in enumerate(truth.cats)}
    classes = tuple(category["name"] for category in truth.cats.values())

    def corners(row):
        x, y, width, height = row["bbox"]
        return x, y, x + width, y + height

    samples, stored = [], {}
    for image in sorted(truth.imgs):
        rows = truth.imgToAnns[image]
        columns = {"crowd": [row["iscrowd"] for row in rows], "areas": [row["area"] for row in rows]}
        samples.append(
            Sample(image, list(map(corners, rows)), [labels[row["category_id"]] for row in rows], **columns)
        )
        own = [row for row in results if row["image_id"] == image and row["category_id"] in labels]
        stored[image] = found(*((*corners(row), row["score"], labels[row["category_id"]]) for row in own))
    scores = pydet.evaluate(Replay(classes, stored), Dataset(samples, classes, checked=True))
    return {name: scores[name] for name in COCO_FIGURES}


@pytest.mark.parametrize(
    ("truth", "results"),
    [
        ("coco_eval/gts/sampled_gts_bbox_area.json", "coco_eval/instances_val2014_fakebbox100_results.json"),
        (
            "tiny_coco/annotations/instances_val2017.json",
            "yolo_fastest/yolo-fastest-1.1.tiny_coco_val_dets.json",
        ),
    ],
)
def test_the_twelve_figures_equal_pycocotools_on_stored_detections(data_dir, truth, results):
    truth, results = COCO(data_dir / truth), json.loads((data_dir / results).read_text())
    truth.dataset.setdefault("info", {})
    assert our_figures(truth, results) == pytest.approx(pycocotools_figures(truth, results), abs=1e-4)


def test_the_twelve_figures_equal_pycocotools_with_crowds_and_ties():
    rng, objects, results = np.random.default_rng(0), [], []
    for number in range(1, 120):
        box = np.array([*rng.integers(0, 200, 2), *rng.integers(8, 150, 2)])
        place = {"image_id": int(rng.integers(10)), "category_id": int(rng.integers(1, 4))}
        objects.append(
            place
            | {"id": number, "bbox": box.tolist(), "area": int(box[2:].prod()), "iscrowd": number % 9 == 0}
        )
        for _ in range(rng.integers(3)):
            results.append(
                place | {"bbox": (box + rng.integers(-6, 7, 4)).tolist(), "score": rng.integers(1, 9) / 9}
            )
    truth = COCO()
    categories = [{"id": number, "name": str(number)} for number in (1, 2, 3)]
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(11)],
        "categories": categories,
        "annotations": objects,
    }
    truth.createIndex()
    assert our_figures(truth, results) == pytest.approx(pycocotools_figures(truth, results), abs=1e-6)


@pytest.mark.parametrize("count", [100, 101, 200])
def test_a_perfect_detector_scores_one_however_crowded_the_picture(tmp_path, count):
    corners = [(8 * x, 8 * y) for x in range(20) for y in range(20) if (x + y) % 2][:count]
    sample = Sample(bright_cells(160, corners), [[x, y, x + 8, y + 8] for x, y in corners], [0] * count)
    scores = pydet.evaluate(pydet.load(write_cell_finder(tmp_path, 160)), [sample])
    assert [scores[name] for name in ("ap", "ap50", "ar_small", "voc_ap")] == pytest.approx([1] * 4)
    assert scores["ar100"] == pytest.approx(100 / count)


def test_a_crowded_picture_is_scored_and_reported_in_linear_memory(tmp_path):
    corners = [(16 * x, 16 * y) for x in range(70) for y in range(70)]
    sample = Sample(bright_cells(1120, corners), [[x, y, x + 8, y + 8] for x, y in corners], [0] * 4900)
    model, results = pydet.load(write_cell_finder(tmp_path, 1120)), []
    peak = peak_bytes(lambda: results.append(pydet.evaluate(model, [sample], report=tmp_path)), model.device)
    assert results[0]["ap"] == pytest.approx(1)
    if peak is None:
        pytest.skip("this system does not tell the peak of memory")
    assert peak < 4900**2 * 8 / 2  # Half of one matrix of IoUs.


def test_agnostic_nms_drops_the_second_class_of_a_box(tmp_path, capsys):
    """The finder calls a magenta cell both red and blue."""
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[:8, :8] = 255, 0, 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    labels = tmp_path / "labels.csv"
    labels.write_text("filename,class,xmin,ymin,xmax,ymax\na.png,red,0,0,8,8\na.png,blue,0,0,8,8\n")
    model = write_red_finder(tmp_path)
    for flags, wanted in ([], 1), (["--agnostic"], 0.5):
        scores = pydet.evaluate(pydet.load(model), pydet.read_dataset(labels), agnostic=bool(flags))
        assert main(["val", str(model), str(labels), "--json", "--device", "cpu", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["ap50"] == scores["ap50"] == wanted


@pytest.mark.parametrize(
    ("side", "batch", "groups"), [(64, 1, [64, 6]), (64, 6, [66, 4]), (2500, 1, [1] * 70)]
)
def test_small_pictures_reach_the_model_in_groups_and_large_ones_alone(side, batch, groups):
    model, seen, done = Replay(["a"], {}), [], []
    model.predict_samples = lambda samples, **_: seen.append(len(samples)) or [found()] * len(samples)
    sample = Sample(np.broadcast_to(np.uint8(0), (side, side, 3)), [[0, 0, 9, 9]], [0])
    pydet.evaluate(model, Dataset([sample] * 70, ("a",), checked=True), batch=batch, progress=done.append)
    assert (seen, done[-1]) == (groups, 1)


def test_with_few_objects_only_a_hundred_detections_count_as_in_coco():
    wrong = [[20, 20, 29, 29, 0.9, 0]] * 100
    scores = scored(Sample(0, [[0, 0, 9, 9]], [0]), found(*wrong, [0, 0, 9, 9, 0.5, 0]))
    assert (scores["ap50"], scores["voc_ap"]) == (0, pytest.approx(1 / 101))


def test_yolo_fastest_scores_as_in_opencv(data_dir):
    model = pydet.load(data_dir / "yolo_fastest/yolo-fastest-1.1.cfg")
    scores = pydet.evaluate(model, pydet.read_dataset(data_dir / "tiny_coco", "val2017"))
    assert scores["ap50"] == pytest.approx(0.312, abs=0.015)


def test_voc_by_hand():
    a, b, c, hard = ([x, 0, x + 9, 9] for x in (0, 20, 40, 60))
    sample = Sample(0, [a, b, c, hard], [0] * 4, difficult=[False, False, False, True])
    # A hit, the difficult object, a repeat, and a hit: precision is 1 up to recall 1/3, and 2/3 up to 2/3.
    scores = scored(sample, found([*a, 0.9, 0], [*hard, 0.8, 0], [*a, 0.7, 0], [*b, 0.6, 0]))
    assert scores["voc_ap"] == pytest.approx(1 / 3 + 2 / 9)
    assert scores["voc_ap11"] == pytest.approx((4 + 3 * 2 / 3) / 11)
    assert scores.objects == {"a": 3}


def test_voc_counts_whole_pixels():
    scores = scored(Sample(0, [[0, 0, 9, 9]], [0]), found([0, 0, 9, 4, 1, 0]))  # 50 of 100, or 36 of 81
    assert (scores["voc_ap"], scores["ap50"]) == (1, 0)


def test_no_detections_score_zero():
    scores = scored(Sample(0, [[0, 0, 9, 9]], [0]), found())
    assert (scores["ap"], scores["voc_ap"], scores["ar100"], "ap_large" in scores) == (0, 0, 0, False)


def test_classes_meet_by_name_and_one_that_the_model_lacks_is_missed():
    sample = Sample(0, [[0, 0, 9, 9], [20, 0, 29, 9]], [0, 1])
    with pytest.warns(UserWarning, match="lacks"):
        scores = scored(sample, found([0, 0, 9, 9, 1, 1]), ("sofa", "cat"), ("dog", "Couch"))
    assert {name: row["ap"] for name, row in scores.by_class.items()} == pytest.approx({"sofa": 1, "cat": 0})
