import math

import pytest
import torch
from darknet_files import conv, net, section, write_weights

import pydet

BIAS, SCALE, MEAN, VARIANCE, KERNEL = 1, 2, 3, 4, 5
VALUES = [value for value in (BIAS, SCALE, MEAN, VARIANCE, KERNEL) for _ in range(6)]


@pytest.fixture
def cfg(tmp_path):
    path = tmp_path / "model.cfg"
    path.write_text(net(1, 1, 1) + conv(6, 1, "linear") + section("yolo", anchors="1,1", classes=1))
    return path


@pytest.mark.parametrize(("version", "counter"), [((0, 1, 0), "i"), ((0, 2, 5), "q"), ((1, 0, 0), "q")])
def test_the_order_of_values_after_either_header(cfg, version, counter):
    write_weights(cfg.with_suffix(".weights"), VALUES, version, counter)
    (raw,) = pydet.load(cfg)(torch.ones(1, 1, 1, 1))
    assert raw.flatten().tolist() == pytest.approx([(KERNEL - MEAN) / VARIANCE**0.5 * SCALE + BIAS] * 6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            VALUES[:-1],
            "has 136 bytes, but model.cfg needs 140; it runs out in the [convolutional] at model.cfg:5",
        ),
        ([*VALUES, 0], "has 144 bytes, but model.cfg needs 140; 4 are left after the last layer"),
        ([*VALUES[:-1], math.nan], "NaN or infinity in the [convolutional] at model.cfg:5"),
    ],
)
def test_values_that_do_not_fit_the_cfg(cfg, values, message):
    weights = cfg.with_suffix(".weights")
    write_weights(weights, values)
    with pytest.raises(pydet.InputError) as raised:
        pydet.load(cfg)
    assert str(raised.value).startswith(f"{weights}: {message}")


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "ends inside the header"), (b"<!DOCTYPE html>", "not darknet weights")]
)
def test_a_failed_download(cfg, content, message):
    cfg.with_suffix(".weights").write_bytes(content)
    with pytest.raises(pydet.InputError, match=message):
        pydet.load(cfg)


def test_a_giant_cfg_allocates_nothing_before_the_length_is_checked(cfg):
    giant = conv(30_000) * 201
    cfg.write_text(net() + giant + conv(6) + section("yolo", anchors="1,1", classes=1))
    write_weights(cfg.with_suffix(".weights"), VALUES)
    with pytest.raises(pydet.InputError, match="needs 720,"):
        pydet.load(cfg)
