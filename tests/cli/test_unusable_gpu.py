"""A machine whose driver shows a GPU that pydet cannot use."""

import pytest
import torch
from darknet_files import red_square, write_red_finder
from PIL import Image

from pydet import gpus
from pydet.cli import main

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@pytest.fixture
def predict(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "driver_version", lambda: "12.4")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    Image.fromarray(red_square()).save(tmp_path / "square.png")
    return ["predict", str(write_red_finder(tmp_path)), str(tmp_path / "square.png")]


def said(capsys):
    return " ".join("".join(capsys.readouterr()).split())


def test_a_command_gives_the_cure_and_goes_on_with_the_cpu(predict, capsys):
    assert main(predict) == 0
    assert "Install a torch for CUDA 12.4 or older, or update the driver" in said(capsys)


def test_it_is_not_brought_up_to_one_who_chose_the_cpu(predict, capsys):
    assert main([*predict, "--device=cpu"]) == 0
    assert "driver" not in said(capsys)


@pytest.mark.parametrize(("arguments", "status"), [(["--device=cuda"], 2), (None, 0)])
def test_asking_for_it_and_info_give_the_cure_too(predict, arguments, status, capsys):
    assert main([*predict, *arguments] if arguments else ["info"]) == status
    assert "update the driver" in said(capsys)
