import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from darknet_files import red_and_blue, red_square, write_red_finder
from PIL import Image

import pydet
from pydet.cli import main


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_red_finder(tmp_path)
    save("photos/a.png")


def save(name):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(red_square()).save(name)


@pytest.fixture
def predict(capsys):
    def run(*arguments, model="finder.cfg"):
        status = main(["predict", str(model), *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return run


def test_json_is_a_line_an_image(predict):
    Image.new("RGB", (9, 9)).save("photos/b.jpg")
    status, out, err = predict("photos", "--json", "--out", "drawn")
    red = {"label": "red", "score": pytest.approx(1, abs=1e-4), "box": [64, 16, 96, 32]}
    assert list(map(json.loads, out)) == [
        {"image": str(Path("photos/a.png")), "detections": [red]},
        {"image": str(Path("photos/b.jpg")), "detections": []},
    ]
    assert (status, err) == (0, [])


def test_options_reach_the_model(predict):
    Path("other.txt").write_text("rouge\nbleu\n")
    Path("finder.weights").rename("moved.bin")
    options = "photos", "--weights", "moved.bin", "--names", "other.txt", "--size", 64
    assert predict(*options)[1][0].endswith("a.png: 4 rouge")
    assert predict(*options, "--max-det", 3)[1][0].endswith("a.png: 3 rouge")
    assert predict(*options, "--conf", 1)[1][0].endswith("a.png: nothing found")


def test_a_bare_threshold_is_for_the_classes_that_have_none(predict, tmp_path):
    write_red_finder(tmp_path, names=["a=b", "blue"])
    Image.fromarray(red_and_blue()).save("b.png")
    assert predict("b.png", "--conf", "a=b=1")[1] == ["b.png: 1 blue"]
    assert predict("b.png", "--conf", "Blue=0.5", "--conf", "1")[1] == ["b.png: 1 blue"]
    assert predict("b.png", "--conf", "0.9", "--conf", "a=b=0.5")[1] == ["b.png: 1 a=b"]


def test_an_unreadable_image_is_named_and_the_rest_are_processed(predict):
    Path("photos/0.jpg").write_text("not a picture")
    status, out, err = predict("photos", "--out", "drawn")
    assert (status, len(out)) == (2, 1)
    assert err == [f"pydet: {Path('photos/0.jpg')}: not an image in a supported format"]
    with Image.open("drawn/a.png") as drawn:
        assert drawn.getpixel((96, 24)) != (0, 0, 0)


def test_pictures_replace_neither_inputs_nor_each_other(predict):
    for name in "photos/a.bmp", "photos/a.jpg", "photos/a-2.png", "more/a.png":
        save(name)
    before = {path: path.read_bytes() for path in Path("photos").iterdir()}
    status, out, _ = predict("photos", "more", "--out", "photos")
    made = set(Path("photos").iterdir()) - set(before)
    assert (status, len(made)) == (0, 5)
    assert {Path(line.split(" -> ")[1]) for line in out} == made
    assert all(path.read_bytes() == content for path, content in before.items())


def test_names_stay_text(predict, tmp_path):
    write_red_finder(tmp_path, names=["[/bold] :cat: \x1b[2J猫", "blue"])
    save("[red]/[b]x.png")
    assert predict("[red]")[1] == [f"{Path('[red]/[b]x.png')}: 1 [/bold] :cat: \\x1b[2J猫"]
    assert json.loads(predict("[red]", "--json")[1][0])["detections"][0]["label"] == "[/bold] :cat: \x1b[2J猫"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.jpg"], "absent.jpg: no such file or folder"),
        (["."], "no pictures in this folder"),
        (["photos", "--weights", "absent.weights"], "absent.weights: No such file"),
        (["photos", "--weights", "finder.names"], "finder.names: has 8 bytes"),
        (["photos", "--out", "finder.cfg"], "--out needs a folder"),
        (["photos", "--size", "33"], "size must be a multiple of 8"),
        (["photos", "--conf", "25"], "--conf"),
        (["photos", "--conf", "red=high"], "--conf red=high: expected a number"),
        (["photos", "--conf", "green=0.5"], "no class 'green'; it has red, blue"),
        (["photos", "--iou", "nan"], "iou"),
        (["photos", "--device", "gpu"], "--device gpu"),
        (["photos", "--device", "cuda:99"], "--device cuda:99"),
        (["photos", "--colour"], "--colour"),
        ([], "SOURCE"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(predict, arguments, cause):
    status, out, err = predict(*arguments)
    assert (status, out, len(err)) == (2, [], 1)
    assert cause in err[0]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_the_progress_bar_keeps_out_of_piped_json():
    Path("photos/[b]0.jpg").touch()
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": str(Path(pydet.__file__).parents[1])}
    command = [sys.executable, "-m", "pydet", "predict", "finder.cfg", "photos", "--json"]
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, timeout=120)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert finished.returncode == 2
    assert json.loads(finished.stdout)["detections"][0]["label"] == "red"
    assert "Detecting" in shown
    assert "[b]0.jpg: not an image" in shown


def test_the_dog_the_bicycle_and_the_car(predict, data_dir):
    cfg = data_dir / "yolo_fastest" / "yolo-fastest-1.1.cfg"
    status, out, _ = predict(cfg.parent / "photos", "--out", "drawn", model=cfg)
    assert status == 0
    assert all(f" {name}" in out[0].split("dog.jpg: ")[1] for name in ("dog", "bicycle", "car"))
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["dog.jpg", "horses.jpg", "person.jpg"]
