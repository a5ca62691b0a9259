import base64
import io
import json
import random
import shlex
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from replay import Replay, found
from tiny_detectors import shapes, tiny

import pydet
from pydet import Sample
from pydet.data.dataset import Dataset
from pydet.engine import training
from pydet.engine.training import plots, run

CAT, DOG = 0, 1


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = Counter(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())

    @property
    def links(self):
        return [value for name, value in self.attributes if name in ("href", "src")]


@pytest.fixture
def report(tmp_path):
    def make(*pictures, classes=("cat", "dog"), model_classes=None, stem="picture"):
        """Each picture is the fields of a Sample and the rows of its detections."""
        samples, stored = [], {}
        for number, (labels, rows) in enumerate(pictures):
            Image.new("RGB", (220, 220)).save(path := tmp_path / f"{stem}{number}.png")
            samples.append(Sample(path, **labels))
            stored[path] = found(*rows)
        model, data = Replay(model_classes or classes, stored), Dataset(samples, tuple(classes), checked=True)
        page = pydet.evaluate(model, data, report=tmp_path / "out").report
        return json.loads(page.with_suffix(".json").read_text()), Page(page)

    return make


def square(x, shift=0):
    """Shifted by 5 it has IoU 1/3 with itself, and by 9 less than 0.1."""
    return [x + shift, 0, x + shift + 10, 10]


BY_HAND = (
    (
        {"boxes": [square(x) for x in (0, 20, 40, 60, 80, 100)], "labels": [CAT] * 5 + [DOG]},
        [
            [*square(0), 0.95, CAT],  # correct
            [*square(0, 1), 0.9, CAT],  # duplicate
            [*square(20), 0.85, DOG],  # class
            [*square(40, 5), 0.8, CAT],  # position
            [*square(60, 5), 0.75, DOG],  # both, so that its cat is missed
            [*square(80, 9), 0.7, CAT],  # background, and its cat is missed too
            [*square(100), 0.6, DOG],  # correct
            [*square(150), 0.2, DOG],  # below the best threshold
        ],
    ),
    (
        {
            "boxes": [square(0), square(20), [100, 0, 200, 100], square(40)],
            "labels": [CAT] * 4,
            "difficult": [False, True, False, True],
            "crowd": [False, False, True, False],
        },
        [
            [*square(0), 0.65, CAT],  # correct
            [*square(20), 0.99, CAT],  # ignored, on a difficult object
            [*square(110), 0.98, CAT],  # ignored, inside the crowd
            [*square(95), 0.97, CAT],  # ignored, with exactly half inside the crowd
            [*square(130), 0.96, DOG],  # background, as it is a crowd of cats
        ],
    ),
    ({}, []),
)


def test_the_counts_of_a_case_worked_out_by_hand(report):
    summary, _ = report(*BY_HAND)
    total, (cat, dog) = summary["all"], summary["by_class"].values()
    # From 0.2 to 0.59 there are 3 correct and 6 wrong detections for 7 objects: F1 = 6 / 16.
    assert total["best"] == {
        "conf": 0.4,
        "correct": 3,
        "wrong": 6,
        "precision": 0.3333,
        "recall": 0.4286,
        "f1": 0.375,
    }
    assert (summary["conf"], total["objects"], cat["objects"], dog["objects"]) == (0.4, 7, 6, 1)
    assert total["errors"] == {
        "class": 1,
        "position": 1,
        "both": 1,
        "duplicate": 1,
        "background": 2,
        "missed": 2,
    }
    assert dog["errors"] == {
        "class": 1,
        "position": 0,
        "both": 1,
        "duplicate": 0,
        "background": 1,
        "missed": 0,
    }
    # Cats have 2 correct and 3 wrong up to 0.64, and dogs 1 and 3 from 0.2 to 0.59.
    assert [(row["best"]["conf"], row["best"]["f1"]) for row in (cat, dog)] == [(0.32, 0.3636), (0.4, 0.4)]
    at = summary["thresholds"].index
    assert [cat["curves"]["precision"][at(conf)] for conf in (0.001, 0.89, 0.9, 0.95)] == [0.4, 0.5, 1, None]
    assert {(cell["truth"], cell["predicted"]): cell["count"] for cell in summary["confusion"]} == {
        ("cat", "cat"): 2,
        ("cat", "dog"): 1,
        ("cat", None): 3,
        ("dog", "dog"): 1,
        (None, "cat"): 3,
        (None, "dog"): 2,
    }


def test_the_worst_pictures_of_that_case(report):
    summary, page = report(*BY_HAND)
    first, second = summary["worst"]
    assert [(Path(one["image"]).name, one["errors"]) for one in (first, second)] == [
        ("picture0.png", 7),
        ("picture1.png", 1),
    ]

    def outcomes(boxes):
        return " ".join(box["outcome"] for box in boxes)

    assert outcomes(first["objects"]) == "found class position missed missed found"
    assert outcomes(first["detections"]) == "correct duplicate class position both background correct"
    assert outcomes(second["objects"]) == "found ignored ignored ignored"
    assert outcomes(second["detections"]) == "correct ignored ignored ignored background"
    assert page.tags["rect"] == 6 + 7 + 4 + 5
    photos = [link.removeprefix("data:image/jpeg;base64,") for link in page.links if link[0] != "#"]
    assert [Image.open(io.BytesIO(base64.b64decode(photo))).size for photo in photos] == [(220, 220)] * 2


def test_the_curves_equal_those_from_pycocotools_matches(report):
    rng, pictures, objects, results = np.random.default_rng(0), [], [], []
    for image in range(8):
        corners = rng.integers(0, 60, (14, 2))
        boxes = np.hstack([corners, corners + rng.integers(10, 50, (14, 2))])
        labels, crowd = rng.integers(2, size=14), rng.random(14) < 0.1
        near = rng.integers(14, size=40)
        rows = np.column_stack(
            [
                boxes[near] + rng.integers(-4, 5, (40, 4)),
                rng.integers(1, 9, 40) / 9,
                labels[near] ^ (rng.random(40) < 0.2),
            ]
        )
        pictures.append(({"boxes": boxes, "labels": labels, "crowd": crowd}, rows.tolist()))

        def entry(box, label, image=image):
            size = box[2:] - box[:2]
            return {
                "image_id": image,
                "category_id": int(label),
                "bbox": [*box[:2], *size],
                "area": size.prod(),
            }

        objects += [entry(*one) | {"iscrowd": flag} for *one, flag in zip(boxes, labels, crowd, strict=True)]
        results += [entry(row[:4], row[5]) | {"score": row[4]} for row in rows]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(8)],
        "categories": [{"id": CAT}, {"id": DOG}],
        "annotations": [one | {"id": number} for number, one in enumerate(objects, start=1)],
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.params.areaRng = scorer.params.areaRng[:1]
    scorer.evaluate()

    summary, _ = report(*pictures)
    for label, (name, row) in enumerate(summary["by_class"].items()):
        own = [one for one in scorer.evalImgs if one and one["category_id"] == label]
        counted = ~np.concatenate([one["dtIgnore"][0] for one in own])
        above = np.concatenate([one["dtScores"] for one in own])[counted, None] > summary["thresholds"]
        correct = above[np.concatenate([one["dtMatches"][0] for one in own])[counted] > 0].sum(axis=0)
        wanted = sum((one["gtIgnore"] == 0).sum() for one in own)
        assert not counted.all()
        assert row["curves"]["recall"] == pytest.approx(correct / wanted, abs=1e-4)
        assert row["curves"]["f1"] == pytest.approx(2 * correct / (above.sum(axis=0) + wanted), abs=1e-4)

        place = summary["thresholds"].index(summary["conf"])
        assert sum(row["errors"].values()) - row["errors"]["missed"] == above[:, place].sum() - correct[place]
        for side, total in ("truth", wanted), ("predicted", above[:, place].sum()):
            assert sum(cell["count"] for cell in summary["confusion"] if cell[side] == name) == total


def test_names_stay_text_and_the_page_needs_no_other_file(report):
    names = [
        "<script>alert(1)</script>",
        "$x$",
        "=1+1",
        '"><img src=x onerror=a>',
        "{{ 7 * 7 }}",
        "items",
        "猫",
    ]
    boxes = [square(20 * place) for place in range(len(names))]
    rows = [[*box, 0.9, max(0, label - 1)] for label, box in enumerate(boxes)]
    labels = {"boxes": boxes, "labels": range(len(names))}
    summary, page = report((labels, rows), classes=names, stem="<script>\udcff\n")
    assert list(summary["by_class"]) == names
    assert set(names) <= set(page.texts)
    assert any(text.endswith(r"<script>\udcff\n0.png") for text in page.texts)
    assert not page.tags.keys() & {"script", "img", "link"}
    assert not any(name.startswith("on") for name, _ in page.attributes)
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_a_perfect_model_and_one_that_finds_nothing(report):
    labels = {"boxes": [square(0)], "labels": [0]}
    summary, page = report((labels, [[*square(0), 0.9, 0]]), classes=["cat"])
    assert (summary["all"]["f1"], summary["worst"], "No picture has an error." in page.texts) == (1, [], True)
    summary, _ = report((labels, []), classes=["cat"])
    assert (summary["conf"], summary["all"]["best"], summary["all"]["errors"]["missed"]) == (0.25, None, 1)
    summary, _ = report(({}, [[*square(0), 0.9, 0]]), classes=["cat"])
    assert (summary["all"]["recall"], summary["all"]["errors"]["background"]) == (None, 1)


@pytest.mark.parametrize(("cats", "advice"), [(49, {}), (50, {"tom's cat": 0.25})])
def test_a_class_gets_its_own_threshold_only_with_enough_objects(report, cats, advice):
    """Cats score 0.3 and false cats 0.2. Dogs score 0.9 and false dogs 0.7, which sets the common one."""
    labels = [CAT] * cats + [DOG] * 200
    boxes = [square(20 * place) for place in range(len(labels))]
    rows = [
        [*square(20 * place, shift), scores[label], label]
        for place, label in enumerate(labels)
        for shift, scores in [(0, (0.3, 0.9)), (9, (0.2, 0.7))]
    ]
    summary, page = report(({"boxes": boxes, "labels": labels}, rows), classes=("tom's cat", "dog"))
    assert (summary["conf"], summary["class_conf"]) == (0.8, advice)
    assert ("In Python" in page.texts) == bool(advice)
    if advice:
        shell, python = (page.texts[page.texts.index(title) + 1] for title in ("In the shell", "In Python"))
        assert shlex.split(shell) == ["--conf", "0.8", "--conf", "tom's cat=0.25"]
        pasted = eval(f"dict({python})", {"model": Replay(["dog", "tom's cat"], {})})
        assert pasted == {"conf": {"dog": 0.8, **advice}}


def test_only_the_datasets_classes_are_judged(report):
    picture = {"boxes": [square(0), square(20)], "labels": [0, 1]}, [[*square(0), 1, 1], [*square(50), 1, 0]]
    with pytest.warns(UserWarning, match="lacks"):
        summary, _ = report(picture, classes=("cat", "bird"), model_classes=("person", "Cat"))
    assert summary["confusion"] == [
        {"truth": "cat", "predicted": "cat", "count": 1},
        {"truth": "bird", "predicted": None, "count": 1},
    ]


def test_of_many_classes_the_matrix_shows_the_confused_ones(report):
    labels = {"boxes": [square(20 * label) for label in range(60)], "labels": range(60)}
    rows = [[*square(20 * label), 0.9, 58 if label == 59 else label] for label in range(60)]
    summary, page = report((labels, rows), classes=[f"class {label}" for label in range(60)])
    assert len(summary["confusion"]) == 60
    matrix = page.texts[page.texts.index("Confusion matrix") : page.texts.index("Worst pictures")]
    assert (matrix.count("class 59"), matrix.count("class 30"), matrix.count("40 others")) == (3, 0, 2)


@pytest.mark.parametrize(("source", "photos"), [(random, 1), (random.Random(0), 0)])
def test_a_picture_is_never_shown_with_the_boxes_of_another_draw(tmp_path, source, photos):
    class Augmenting:
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return Sample(Image.new("RGB", (64, 64)), [square(40 * source.random())], [0])

    assert Page(pydet.evaluate(tiny("yolo"), Augmenting(), report=tmp_path).report).tags["image"] == photos


def test_no_file_is_replaced_and_the_pair_keeps_one_number(tmp_path):
    (tmp_path / "report.json").write_text("mine")
    assert pydet.evaluate(tiny("yolo"), shapes(1, (1, 1)), report=tmp_path).report.name == "report-2.html"
    assert {path.name for path in tmp_path.iterdir()} == {"report.json", "report-2.html", "report-2.json"}
    assert (tmp_path / "report.json").read_text() == "mine"


def test_landmarks_have_no_report(tmp_path):
    with pytest.raises(pydet.InputError, match="needs a model that predicts boxes"):
        pydet.evaluate(tiny("landmarks"), shapes(2, (1, 1)), report=tmp_path)


def train(folder, **options):
    return pydet.train(tiny("yolo"), shapes(4, (1, 2)), shapes(3, (1, 2)), epochs=1, out=folder, **options)


def test_training_reports_from_its_last_validation_and_only_once(tmp_path, monkeypatch):
    validations, validate = [], run.Run.validate
    monkeypatch.setattr(run.Run, "validate", lambda own: validations.append(own) or validate(own))
    scores = train(tmp_path).scores
    assert (len(validations), scores.report) == (1, tmp_path / "report.html")
    assert json.loads((tmp_path / "report.json").read_text())["scores"]["ap50"] == scores["ap50"]
    train(tmp_path, resume=True)
    assert len(list(tmp_path.glob("report*"))) == 2


@pytest.mark.parametrize(("module", "name"), [(training, "write_report"), (plots, "plot_history")])
def test_a_failing_report_or_plot_does_not_lose_the_model(tmp_path, monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="the model is saved, but .* division by zero"):
        assert train(tmp_path).scores.images == 3
    assert pydet.load(tmp_path / "best.safetensors").kind == "yolo"
