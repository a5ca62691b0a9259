"""Signals, closed pipes and full disks: each file that a command leaves is whole."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from darknet_files import red_square, write_red_finder
from PIL import Image
from tiny_detectors import shapes
from video_files import read_with_opencv, write_video

import pydet
from pydet.cli import main
from pydet.data.writing import DatasetWriter
from pydet.inference.pipeline import Choice
from pydet.media.video.encoder import Encoder

PREDICT = ["predict", "finder.cfg", "clip.mp4", "--out=out", "--labels=coco", "--json"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_red_finder(tmp_path)
    write_video("clip.mp4", [red_square()] * 5)


def kept():
    return len(read_with_opencv("out/clip.mp4")[0]), len(pydet.read_dataset("out/dataset"))


def signal_in(monkeypatch, owner, method, number, turn=1):
    original, calls = getattr(owner, method), []

    def signalling(*arguments):
        calls.append(1)
        if len(calls) == turn:
            assert signal.getsignal(number) is not signal.SIG_DFL  # It would end the tests.
            signal.raise_signal(number)
        return original(*arguments)

    monkeypatch.setattr(owner, method, signalling)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("owner", "method", "turn", "frames"),
    [
        (Choice, "__call__", 3, 2),
        (Encoder, "add", 3, 3),
        (Encoder, "finish", 1, 5),
        (DatasetWriter, "finish", 1, 5),
    ],
)
def test_a_signal_at_any_step_keeps_the_work(monkeypatch, number, owner, method, turn, frames):
    signal_in(monkeypatch, owner, method, number, turn)
    assert main(PREDICT) == 130
    assert kept() == (frames, frames)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_second_signal_loses_nothing(monkeypatch):
    signal_in(monkeypatch, Choice, "__call__", signal.SIGTERM, turn=3)
    signal_in(monkeypatch, DatasetWriter, "finish", signal.SIGTERM)
    assert (main(PREDICT), kept()) == (130, (2, 2))


def test_a_signal_that_the_caller_handles_stays_the_callers(monkeypatch, request):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    signal_in(monkeypatch, Encoder, "add", signal.SIGTERM)
    assert (main(PREDICT), kept(), heard) == (0, (5, 5), [signal.SIGTERM])


def test_a_closed_pipe_stops_a_command_quietly(capsys):
    for command in PREDICT, ["data", "out/dataset"], ["--help"]:
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w") as pipe, redirect_stdout(pipe):
            assert main(command) == 130
    assert (kept(), capsys.readouterr().err) == ((1, 1), "")


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", ["noise.mp4", "noise.jpg", "noise.png"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_full_disk_leaves_no_broken_file(capsys, name, share):
    noise = np.random.default_rng(0).integers(256, size=(10, 64, 64, 3), dtype=np.uint8)
    write_video(name, list(noise)) if name.endswith("mp4") else Image.fromarray(noise[0]).save(name)
    assert main(["predict", "finder.cfg", name, "--out=whole"]) == 0
    with room_for(int(share * Path("whole", name).stat().st_size)):
        status = main(["predict", "finder.cfg", name, "--out=out"])
    assert (status, list(Path("out").iterdir())) == (2, [])
    assert f"pydet: {Path('out', name)}: File too large" in capsys.readouterr().err


@pytest.mark.slow
def test_a_training_that_a_scheduler_ends_can_be_resumed():
    """It signals the workers too."""
    pydet.write_dataset(shapes(12, (1, 2)), "data")
    command = "train yolo data --scratch --backbone test_resnet --size 64 --set width=24 --set strides=[8,16]"
    command = [*command.split(), "--epochs=12", "--threads=1", "--workers=1", "--out=run"]
    with subprocess.Popen(
        [sys.executable, "-m", "pydet", *command],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path(pydet.__file__).parents[1])},
        start_new_session=True,
    ) as job:
        while job.stderr.readline() and not Path("run/last.safetensors").exists():
            pass
        os.killpg(job.pid, signal.SIGTERM)
        said = job.stderr.read()
    assert (job.returncode, "Traceback" in said, "add --resume" in said) == (130, False, True)
    assert main([*command, "--resume"]) == 0
