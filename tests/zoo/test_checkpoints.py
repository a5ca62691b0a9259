import pytest
import torch
from darknet_files import write_red_finder

import pydet


@pytest.fixture
def cfg(tmp_path):
    return write_red_finder(tmp_path)


def test_a_model_loads_ready_to_predict_and_draws_no_random_numbers(cfg):
    state = torch.get_rng_state()
    model = pydet.load(str(cfg))
    assert (model.classes, model.training) == (("red", "blue"), False)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_only_weights_and_names_in_the_folder_are_found(cfg):
    cfg.with_suffix(".weights").rename(cfg.with_name("finder_best.weights"))
    cfg.with_suffix(".names").rename(cfg.with_name("obj.names"))
    assert pydet.load(cfg).classes == ("red", "blue")


def test_a_choice_of_files_is_left_to_the_user(cfg):
    best = cfg.with_suffix(".weights").rename(cfg.with_name("best.weights"))
    cfg.with_name("last.weights").touch()
    with pytest.raises(pydet.InputError, match=r"best.weights, last.weights are all beside it.*--weights"):
        pydet.load(cfg)
    cfg.with_name("other.txt").write_text("a\nb\n")
    assert pydet.load(cfg, weights=best, names=str(cfg.with_name("other.txt"))).classes == ("a", "b")


def test_the_weights_of_another_cfg_are_not_borrowed(cfg):
    other = cfg.with_name("other.cfg")
    other.write_text(cfg.read_text())
    with pytest.raises(pydet.InputError, match=r"no other\.weights beside it"):
        pydet.load(other)


def test_without_names_classes_are_numbered(cfg):
    cfg.with_suffix(".names").unlink()
    assert pydet.load(cfg).classes == ("0", "1")


def test_names_as_people_save_them(cfg):
    cfg.with_suffix(".names").write_bytes(" traffic light \r\n\r\n猫 #1\r\n\r\n".encode("utf-8-sig"))
    assert pydet.load(cfg).classes == ("traffic light", "猫 #1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb\nc\n", "has 3 names, one a line, but finder.cfg has 2 classes"),
        ("café\nb\n".encode("cp1252"), "byte 3 is not UTF-8"),
    ],
)
def test_unusable_names(cfg, content, message):
    cfg.with_suffix(".names").write_bytes(content)
    with pytest.raises(pydet.InputError, match=f"finder.names: {message}"):
        pydet.load(cfg)


def test_the_wrong_file_and_a_missing_one(cfg):
    with pytest.raises(pydet.InputError, match=r"finder.weights: .* give the \.cfg"):
        pydet.load(cfg.with_suffix(".weights"))
    with pytest.raises(FileNotFoundError):
        pydet.load(cfg.with_name("absent.cfg"))
