import json
import resource
from pathlib import Path

import pytest
from darknet_files import write_red_finder
from dataset_files import export_shapes, picture, voc_text, write, write_voc
from PIL import Image
from tiny_detectors import SETTINGS, shapes, tiny

import pydet
from pydet.cli import main
from pydet.engine.training.run import Run

CAT = ("cat", 1, 1, 9, 9)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_shapes(tmp_path / "data", shapes(10, (1, 1)))


@pytest.fixture
def pydet_(capsys):
    def run(line, *more):
        status = main([*line.split(), *more])
        return status, *capsys.readouterr()

    return run


def tiny_options(kind):
    changes = [f"--set={name}={json.dumps(value)}" for name, value in SETTINGS[kind].items()]
    return "--scratch", "--epochs=1", "--workers=0", "--device=cpu", *changes


@pytest.mark.parametrize("kind", [kind for kind in SETTINGS if kind != "landmarks"])
def test_train_then_val_then_predict(pydet_, kind):
    status, out, err = pydet_(f"train {kind} data", *tiny_options(kind))
    best = Path("runs", kind, "best.safetensors")
    assert (status, f"Saved {best}, with AP50" in out, " held out" in err) == (0, True, True)
    held = len(best.with_name("held-out.txt").read_text().splitlines())
    status, out, _ = pydet_(f"val {best} data --json")
    scores = json.loads(out)
    assert (status, scores["images"], scores["left_out"], 0 <= scores["ap50"] <= 1) == (
        0,
        held,
        10 - held,
        True,
    )
    assert pydet_(f"predict {best} data/images/0.png")[0] == 0


def test_ctrl_c_says_how_to_go_on_and_a_new_run_gets_a_new_folder(pydet_, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "_take_steps", interrupt)
        for folder in "yolo", "yolo-2":
            status, _, err = pydet_("train yolo data", *tiny_options("yolo"))
            assert (status, err.endswith(f"--resume --out {Path('runs', folder)}\n")) == (130, True)
    assert pydet_("train yolo data --resume --workers 0 --device cpu")[0] == 0
    assert [path.parent.name for path in Path("runs").glob("*/best.safetensors")] == ["yolo-2"]
    assert pydet.load("runs/yolo-2/best.safetensors").settings.backbone == "test_resnet"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set flip=0", "flip 0.5, not 0"),
        ("--size 96", "size 64, not 96"),
        ("--preset large", "preset default, not large"),
        ("--backbone resnet18", "backbone test_resnet, not resnet18"),
        ("--from run/best.safetensors", "start None, not"),
        ("--lr 0.5", "lr None, not 0.5"),
    ],
)
@pytest.mark.slow
def test_resuming_refuses_other_settings(pydet_, option, message):
    pydet_("train yolo data --out run", *tiny_options("yolo"))
    status, _, err = pydet_(f"train yolo data --out run --resume {option}")
    assert (status, message in err) == (2, True)
    assert pydet_("train yolo data --out run --resume --set flip=0.5", *tiny_options("yolo"))[0] == 0


@pytest.mark.parametrize("room", [100, 5000])
def test_a_full_disk_does_not_block_the_folder(pydet_, room):
    tiny("yolo")  # Its imports write files too.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = main(["train", "yolo", "data", "--out", "run", *tiny_options("yolo")])
        drawn = main(["propose", "data/images/0.png", "--out", "drawn"]) if room < 1000 else 2
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, drawn, list(Path().glob("drawn/*"))) == (2, 2, [])
    assert pydet_("train yolo data --out run", *tiny_options("yolo"))[0] == 0


def test_val_says_what_it_scored_and_when_nothing_is_left(pydet_):
    pydet_("train yolo data --out run --hold-out 0", *tiny_options("yolo"))
    status, _, err = pydet_("val run/best.safetensors data")
    assert (status, "trained on all 10 labelled pictures" in err) == (2, True)
    status, out, err = pydet_("val run/best.safetensors data --split all")
    assert (status, "Pictures: 10\n" in out, "trained on 10 of the 10" in err) == (0, True, True)
    export_shapes(Path("data/more"), shapes(3, (1, 1)))
    assert "Pictures: 3; 10 more are left out" in pydet_("val run/best.safetensors data")[1]


def test_data_says_which_shapes_became_boxes(pydet_, tmp_path):
    picture(tmp_path / "drawn/a.jpg")
    write(tmp_path / "drawn/a.txt", "0 .1 .2 .2 .1 .3 .2 .2 .3\n0 .7 .7 .9 .7 .8 .9\n0 .5 .5 .1 .1")
    assert "1 rotated boxes and 1 polygons became the axis-aligned boxes" in pydet_("data drawn")[1]


def test_fine_tuning_a_darknet_model(pydet_, tmp_path):
    write_red_finder(tmp_path)
    assert pydet_("train yolo data --from finder.cfg --size 64 --epochs 1 --workers 0 --out run")[0] == 0
    model = pydet.load("run/best.safetensors")
    assert (model.classes, model.input_format.size) == (("circle", "square", "triangle"), (64, 64))


def test_landmarks_on_what_another_model_finds(pydet_):
    for kind in "localizer", "landmarks":
        pydet.save(tiny(kind), f"{kind}.safetensors")
    _, out, _ = pydet_(
        "predict localizer.safetensors data/images/0.png --conf 0 --json --landmarks landmarks.safetensors"
    )
    (detection,) = json.loads(out)["detections"]
    assert len(detection["keypoints"]) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ssd data", "DETECTOR must be one of yolo"),
        ("train yolo nowhere", "nowhere: No such file"),
        ("train yolo data --split train", "it has no splits"),
        ("train yolo data --scratch --size 100", "multiple of 32"),
        ("train yolo data --scratch --set width=wide", "width must be like"),
        ("train yolo data --scratch --set width", "NAME=VALUE"),
        ("train yolo data --scratch --minutes 0", "minutes must be above 0"),
        ("train yolo data --backbone nonet", "not a timm model"),
        ("train yolo data --resume --out data", "holds no run to resume"),
        ("train yolo data --out data/images/0.png", "this is a file"),
        ("train landmarks data --scratch", "the data has none"),
        ("val missing.safetensors data", "missing.safetensors: No such file"),
        ("propose data/images/0.png --mode slow", "mode must be one of"),
    ],
)
def test_a_mistake_is_one_line(pydet_, line, message):
    status, out, err = pydet_(line)
    assert (status, out, err.count("pydet: ")) == (2, "", 1)
    assert message in err.splitlines()[-1]
    assert not Path("runs").exists()


def test_data_lists_every_problem_at_once_and_shows_names_as_text(pydet_, tmp_path):
    root = write_voc(
        tmp_path / "voc", {"train": {"a": [("[red]x", 1, 1, 9, 9), ("[red]x", 2, 2, 2, 2)], "b": []}}
    )
    status, out, _ = pydet_("data voc --json")
    summary = json.loads(out)
    assert (status, summary["images"], summary["boxes"], summary["classes"]) == (0, 2, 1, {"[red]x": 1})
    write(root / "Annotations/b.xml", voc_text([("y", "?", 1, 9, 9), ("y", 1, "?", 9, 9)]))
    status, out, err = pydet_("data voc")
    assert (status, err) == (0, "")
    assert all(part in out for part in ("1 [red]x", "Left out  1", "a.xml:3", "b.xml:2", "b.xml:3"))
    write(root / "more.json", '{"annotations": [')
    status, _, err = pydet_("data voc")
    assert (status, "more.json:1" in err) == (2, True)


@pytest.mark.parametrize(
    "command", ["data", "anchors", "train yolo --scratch", "val m.safetensors", "convert"]
)
def test_every_command_takes_the_format(pydet_, command):
    pydet.save(tiny("yolo"), "m.safetensors")
    more = ["--to", "voc", "--out", "new"] if command == "convert" else []
    status, _, err = pydet_(f"{command} data --format coco", *more)
    assert (status, "coco labels are not .xml files" in err) == (2, True)


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        ({"train": {"a": [CAT]}, "val": {"b": [CAT]}}, "Problems  none"),
        ({"test": {"a": [CAT]}}, "Problems  none"),
        ({"train": {"a": []}}, "there are no labelled objects"),
        ({"train": {"a": [CAT]}, "extra": {"b": [CAT]}}, "b.jpg, are not used in training"),
        ({"train": {"a": [CAT]}, "val": {"b": [("dog", *CAT[1:])]}}, "that training can learn: dog"),
    ],
)
def test_data_finds_no_problem_only_if_training_uses_the_labels(pydet_, tmp_path, splits, words):
    write_voc(tmp_path / "voc", splits)
    assert words in pydet_("data voc")[1]


def test_anchors_and_proposals_are_printed_and_drawn(pydet_):
    for name in "anchors.png", "anchors-2.png":
        summary = json.loads(pydet_("anchors data -k 2 --size 64 --json")[1])
        assert (len(summary["anchors"]), summary["mean_iou"] > 0.7, summary["plot"]) == (2, True, name)
        assert Image.open(name).width > 500
    assert "regions -> 0-proposals.png" in pydet_("propose data/images/0.png")[1]
    assert Image.open("0-proposals.png").size == (128, 64)


def test_several_datasets_are_each_divided_by_their_own_splits(pydet_):
    write_voc(Path("more"), {"train": {"a": [CAT], "b": [CAT]}, "val": {"c": [CAT]}, "test": {"d": [CAT]}})
    status, _, err = pydet_("train yolo data more", *tiny_options("yolo"))
    model, held = pydet.load("runs/yolo/best.safetensors"), Path("runs/yolo/held-out.txt").read_text().split()
    assert (status, model.classes) == (0, (*pydet.read_dataset("data").classes, "cat"))
    assert (len(model.trained_on), "more" in "".join(held)) == (12 - len(held), False)
    assert pydet_("train yolo data more --resume --workers 0 --device cpu")[0] == 0
    status, _, err = pydet_("train yolo more data --split train", *tiny_options("yolo"))
    assert (status, err) == (2, "pydet: data: there is no split named 'train'; it has no splits\n")
