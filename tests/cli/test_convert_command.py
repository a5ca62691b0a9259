import subprocess
import sys
from pathlib import Path

import pytest
from dataset_files import contents, write_voc

import pydet
from pydet.cli import main


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_voc(tmp_path / "data")


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "CSV"])
def test_the_whole_dataset_keeps_its_splits(format, capsys):
    assert main(["convert", "data", "--to", format, "--out", "new"]) == 0
    assert capsys.readouterr().out.startswith(f"data -> new (pictures: {len(pydet.read_dataset('data'))}, ")
    for split in None, "train", "val":
        given, back = (contents(pydet.read_dataset(folder, split)) for folder in ("data", "new"))
        if format == "voc" and "a" in given:
            given["a"][1] = ("dög 犬", 100, 0, 200, 62)
        assert back == given


def test_one_split_with_pictures_from_elsewhere():
    expected = contents(pydet.read_dataset("data", "val"))
    Path("data/JPEGImages").rename("photos")
    assert (
        main(["convert", "data", "--to", "coco", "--out", "new", "--split", "val", "--images", "photos"]) == 0
    )
    assert contents(pydet.read_dataset("new")) == expected


@pytest.mark.parametrize(
    ("format", "out", "message"),
    [("xml", "new", "must be one of coco, yolo, voc, csv, got 'xml'"), ("coco", "data", "already contains")],
)
def test_the_destination_is_checked_before_the_data(format, out, message, capsys):
    assert main(["convert", "missing", "--to", format, "--out", out]) == 2
    assert message in capsys.readouterr().err
    assert not Path("new").exists()


def test_help_does_not_import_torch():
    code = "import sys, pydet.cli; pydet.cli.main(['convert', '--help']); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--to FORMAT" in done.stdout


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "csv"])
def test_several_datasets_are_joined_by_class_name(format):
    write_voc(Path("more"), {"train": {"x": [("bird", 5, 5, 25, 25)]}, "val": {"y": [("cat", 2, 2, 40, 40)]}})
    assert main(["convert", "more", "--to", "coco", "--out", "more-coco"]) == 0
    assert main(["convert", "data", "--to", "coco", "--out", "data-coco"]) == 0  # Their ids are the same.
    assert main(["convert", "data-coco", "more-coco", "--to", format, "--out", "new"]) == 0
    assert sorted(pydet.read_dataset("new").classes) == ["bird", "cat", "dög 犬"]
    assert contents(pydet.read_dataset("new", "train"))["x"] == [("bird", 5, 5, 25, 25)]
    assert contents(pydet.read_dataset("new", "val")) == {
        "c": [("cat", 60, 10, 160, 90)],
        "y": [("cat", 2, 2, 40, 40)],
    }
