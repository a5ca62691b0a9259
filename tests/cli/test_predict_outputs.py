"""Videos, labels and crops from `pydet predict`."""

import json
import os
from unittest.mock import Mock

import numpy as np
import pytest
from darknet_files import red_square, write_red_finder
from PIL import Image
from video_files import write_video

import pydet
from pydet.cli import main
from pydet.inference.pipeline import Choice
from pydet.media.video import Video

BOX = [64, 16, 96, 32]


@pytest.fixture
def predict(tmp_path):
    return lambda *arguments: main(["predict", str(write_red_finder(tmp_path)), *map(str, arguments)])


@pytest.fixture
def clip(tmp_path):
    frames = [red_square() * np.uint8(number % 4 == 0) for number in range(9)]
    write_video(tmp_path / "clip.mp4", frames)
    return tmp_path / "clip.mp4"


def times_in(path):
    with Video(path) as video:
        return [frame.time for frame in video.frames()]


def test_a_video_gives_a_line_a_frame_and_a_video_with_its_timing(predict, clip, tmp_path, capsys):
    assert predict(clip, "--json", "--every=2", "--out", tmp_path) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["frame"], len(line["detections"])) for line in lines] == [
        (0, 1),
        (2, 0),
        (4, 1),
        (6, 0),
        (8, 1),
    ]
    for times in [line["time"] for line in lines], times_in(tmp_path / "clip-2.mp4"):
        assert times == pytest.approx(times_in(clip)[::2], abs=1e-3)


def test_python_streams_the_same_frames(clip, tmp_path):
    model = pydet.load(write_red_finder(tmp_path))
    assert [found.frame.number for found in model.stream(clip, batch=4) if len(found)] == [0, 4, 8]
    assert [found.frame for found in model.predict(clip, every=4)] == [None] * 3


@pytest.mark.parametrize("stop", [KeyboardInterrupt, MemoryError])
def test_a_stop_leaves_a_playable_video_and_the_labels_so_far(predict, clip, tmp_path, monkeypatch, stop):
    turns = iter(range(3))

    def interrupted(_, found):
        if next(turns, None) is None:
            raise stop
        return found

    monkeypatch.setattr(Choice, "__call__", interrupted)
    assert predict(clip, "--labels=coco", "--out", tmp_path / "out") != 0
    assert len(times_in(tmp_path / "out/clip.mp4")) == len(pydet.read_dataset(tmp_path / "out/dataset")) == 3


def test_a_broken_video_is_named_and_the_rest_goes_on(predict, clip, tmp_path, capsys):
    (tmp_path / "broken.mp4").write_text("no video")
    assert predict(tmp_path / "broken.mp4", clip) == 2
    out, err = capsys.readouterr()
    assert ("broken.mp4" in err, "9 frames, up to 1 red in a frame" in out) == (True, True)


def test_a_video_without_a_readable_frame_is_named_and_the_rest_goes_on(predict, clip, tmp_path, capsys):
    data = clip.read_bytes()
    start, end = data.index(b"mdat") + 4, data.index(b"moov") - 4
    (tmp_path / "blank.mp4").write_bytes(data[:start] + bytes(end - start) + data[end:])
    assert predict(tmp_path / "blank.mp4", clip, "--out", tmp_path / "out") == 2
    out, err = capsys.readouterr()
    assert ("blank.mp4: no frame" in err, "blank.mp4" in out, "9 frames" in out) == (True, False, True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["clip.mp4"]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "csv"])
def test_results_become_a_dataset_and_crops_and_nothing_is_replaced(predict, format, tmp_path):
    for folder in "a", "b":
        (tmp_path / "photos" / folder).mkdir(parents=True)
        Image.fromarray(red_square()).save(tmp_path / "photos" / folder / "same.png")
    for dataset in "dataset", "dataset-2":
        options = "--recursive", f"--labels={format}", "--crops", "--out", tmp_path / "out"
        assert predict(tmp_path / "photos", *options) == 0
        data = pydet.read_dataset(tmp_path / "out" / dataset)
        assert [data.classes[sample.labels] for sample in data] == ["red", "red"]
        assert data[1].boxes.tolist() == [pytest.approx(BOX, abs=0.01)]
    assert [Image.open(path).size for path in (tmp_path / "out/crops/red").iterdir()] == [(32, 16)] * 4


@pytest.mark.parametrize(
    ("option", "message"), [("--crops", "needs --out"), ("--classes=red,wolf", "'wolf'")]
)
def test_mistakes(predict, clip, option, message, capsys):
    assert predict(clip, option) == 2
    assert message in capsys.readouterr().err


def test_an_animation_gives_a_result_for_each_frame(predict, tmp_path, capsys):
    blank, red = Image.new("RGB", (128, 64)), Image.fromarray(red_square())
    blank.save(tmp_path / "a.gif", save_all=True, append_images=[red], duration=100)
    assert predict(tmp_path / "a.gif", "--json", "--labels=coco", "--out", tmp_path / "out") == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(line["frame"], line["time"], len(line["detections"])) for line in lines] == [
        (0, 0, 0),
        (1, 0.1, 1),
    ]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a-000000.png",
        "a-000001.png",
        "dataset",
    ]
    second = pydet.read_dataset(tmp_path / "out/dataset")[1]
    assert np.array_equal(Image.open(second.image), red)


@pytest.mark.parametrize("out", ["photos", "photos/found", "photos/inner/../found/deep"])
def test_a_second_run_reads_the_same_photos_and_videos_and_none_of_the_results(
    predict, tmp_path, capsys, out
):
    (tmp_path / "photos/inner").mkdir(parents=True)
    for name in "a.jpg", "a-2.jpg", "inner/b.png":
        Image.fromarray(red_square()).save(tmp_path / "photos" / name)
    write_video(tmp_path / "photos/c.mp4", [red_square()] * 2)
    options = "--recursive", "--json", "--crops", "--labels=coco", "--out", tmp_path / out
    first, second = [(predict(tmp_path / "photos", *options), *capsys.readouterr()) for _ in range(2)]
    assert (first[0], len(first[1].splitlines()), first[2]) == (0, 5, "")
    assert second[:2] == first[:2]
    assert "(results in --out)" in second[2]


def test_equal_names_take_linear_time(predict, tmp_path, monkeypatch):
    for number in range(40):
        (tmp_path / f"cases/{number}").mkdir(parents=True)
        Image.fromarray(red_square()).save(tmp_path / f"cases/{number}/photo.png")
    monkeypatch.setattr(os, "open", opened := Mock(wraps=os.open))
    assert predict(tmp_path / "cases", "--recursive", "--crops", "--out", tmp_path / "out") == 0
    assert len(list(tmp_path.glob("out/**/photo*"))) == 80
    assert opened.call_count < 3 * 80
