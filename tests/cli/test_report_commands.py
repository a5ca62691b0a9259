import json
from pathlib import Path

import numpy as np
import pytest
from dataset_files import export_shapes
from PIL import Image
from tiny_detectors import shapes, stored

import pydet
from pydet.cli import main

MODEL = str(stored("yolo"))

pytestmark = pytest.mark.filterwarnings("ignore:the checkpoint does not record")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_shapes(tmp_path / "data", shapes(6, (1, 2)))


def read(path):
    return json.loads(Path(path).read_text())


def test_the_shell_and_python_write_the_same_report_and_its_threshold_holds_in_predict(capsys):
    assert main(["val", MODEL, "data", "--report", "out", "--json", "--device", "cpu"]) == 0
    assert json.loads(capsys.readouterr().out)["report"] == "out/report.html"
    model, data = pydet.load(MODEL), pydet.read_dataset("data")
    assert pydet.evaluate(model, data, report="out").report == Path("out/report-2.html")
    report = read("out/report.json")
    assert report == read("out/report-2.json")
    found = model.predict([sample.image for sample in data], conf=report["conf"])
    assert sum(map(len, found)) == report["all"]["correct"] + report["all"]["wrong"] > 0


def test_a_file_in_place_of_the_folder_is_refused_before_the_scoring(capsys):
    Path("mine").write_text("mine")
    for command in ["val", MODEL, "data", "--report"], ["data", "data", "--draw"]:
        assert main([*command, "mine"]) == 2
        out, err = capsys.readouterr()
        assert (out, "needs a folder" in err) == ("", True)
    assert Path("mine").read_text() == "mine"


def test_the_figures_are_shown_even_if_the_report_cannot_be_written(capsys, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device", "out/report.html")

    monkeypatch.setattr("pydet.engine.metrics.report.write_report", fail)
    assert main(["val", MODEL, "data", "--report", "out"]) == 2
    out, err = capsys.readouterr()
    assert ("AP by size" in out, "No space left" in err) == (True, True)


def test_data_draws_each_pictures_labels_and_replaces_nothing(capsys):
    Path("drawn").mkdir()
    Path("drawn/0-labels.jpg").write_text("mine")
    assert main(["data", "data", "--draw", "drawn", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["images"] == 6
    assert (len(list(Path("drawn").iterdir())), Path("drawn/0-labels.jpg").read_text()) == (7, "mine")
    data = pydet.read_dataset("data")
    drawn = np.array(Image.open("drawn/0-labels-2.jpg"), float)
    labelled, plain = pydet.draw(data[0], classes=data.classes), Image.open(data[0].image)
    assert np.abs(drawn - labelled).mean() < np.abs(drawn - plain).mean() / 2

    assert main(["data", "data", "--draw", "data/images"]) == 2
    assert "holds the dataset's pictures" in capsys.readouterr().err
