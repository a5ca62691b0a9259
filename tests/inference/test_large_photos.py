"""A large JPEG is reduced while it is decoded, and nobody notices."""

import io
import json
import os
import threading

import numpy as np
import pytest
import torch
from darknet_files import write_red_finder
from PIL import ExifTags, Image, ImageOps
from tiny_detectors import tiny

import pydet
from pydet.cli import main
from pydet.media.sources import read_pictures


def photo(path, size=(2560, 1920), orientation=1):
    """One cell of the finder's 4 x 4 is red."""
    image, exif = Image.new("RGB", size), Image.Exif()
    image.paste("red", (size[0] // 4, 0, size[0] // 2, size[1] // 4))
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    ("name", "size", "least_side", "factor"),
    [
        ("a.jpg", (2560, 1920), 240, 8),
        ("a.jpg", (2560, 1920), 241, 4),
        ("a.jpg", (2560, 1922), 32, 2),
        ("a.jpg", (2561, 1920), 32, 1),
        ("a.jpg", (2560, 1920), 0, 1),
        ("a.jpg", (2000, 2000), 32, 1),
        ("a.bmp", (2560, 1920), 32, 1),
    ],
)
def test_how_far_a_photo_is_reduced(tmp_path, name, size, least_side, factor):
    (picture,) = read_pictures(photo(tmp_path / name, size), least_side=least_side)
    assert (picture.reduction, picture.image.shape) == (factor, (3, size[1] // factor, size[0] // factor))
    assert picture.in_full().shape == (3, size[1], size[0])


def test_a_pipe_is_read_once_and_in_full(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.jpg")
    threading.Thread(
        target=pipe.write_bytes, args=[photo(tmp_path / "a.jpg").read_bytes()], daemon=True
    ).start()
    (picture,) = read_pictures(pipe, least_side=32)
    assert picture.image.shape == (3, 1920, 2560)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_in_the_upright_photos_pixels(tmp_path, orientation):
    model, file = pydet.load(write_red_finder(tmp_path)), photo(tmp_path / "a.jpg", orientation=orientation)
    red = ImageOps.exif_transpose(Image.open(file)).getchannel("R").point(lambda value: value > 128)
    for found in model.predict([file, file.read_bytes(), io.BytesIO(file.read_bytes())]):
        np.testing.assert_allclose(found.boxes, [red.getbbox()], atol=0.01)


def test_the_command_reports_and_draws_at_full_size(tmp_path, capsys):
    line = ["predict", write_red_finder(tmp_path), photo(tmp_path / "a.jpg"), "--out", tmp_path / "out"]
    assert main([*map(str, line), "--json", "--crops", "--labels", "coco"]) == 0
    assert json.loads(capsys.readouterr().out)["detections"][0]["box"] == [640, 0, 1280, 480]
    assert Image.open(tmp_path / "out/a.jpg").size == (2560, 1920)
    assert Image.open(next((tmp_path / "out/crops/red").iterdir())).size == (640, 480)
    assert pydet.read_dataset(tmp_path / "out/dataset")[0].boxes.tolist() == [[640, 0, 1280, 480]]


@pytest.mark.parametrize("threads", [1, 2])
def test_scoring_sees_the_same_boxes(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    samples = [pydet.Sample(photo(tmp_path / "a.jpg"), [[640, 0, 1280, 480]], [0])]
    assert pydet.evaluate(pydet.load(write_red_finder(tmp_path)), samples)["ap"] == pytest.approx(1)


def test_a_model_that_looks_closer_gets_every_pixel():
    yolo = tiny("yolo")
    assert (yolo.least_side(None, None), yolo.least_side((96, 128), None)) == (64, 128)
    assert yolo.least_side(None, 640) == tiny("yolo", tile=64).optimize().least_side(None, None) == 0
    for model in *map(tiny, ["rcnn", "fast-rcnn", "landmarks"]), tiny("faster-rcnn", keep_proportions=True):
        assert model.least_side(None, None) == 0
