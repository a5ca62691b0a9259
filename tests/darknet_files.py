"""Small darknet models, written on the spot."""

import struct

import numpy as np

from pydet.detectors.yolo.darknet.architecture import read_architecture
from pydet.nn import ConvBlock


def section(kind, **options):
    return f"[{kind}]\n" + "".join(f"{key.rstrip('_')}={value}\n" for key, value in options.items())


def net(width=32, height=32, channels=3, **options):
    return section("net", width=width, height=height, channels=channels, **options)


def conv(filters, size=1, activation="leaky", **options):
    options = {"batch_normalize": 1, "stride": 1, "pad": 1} | options
    return section("convolutional", filters=filters, size=size, activation=activation, **options)


def head(kind="yolo", activation="linear", **options):
    """A last convolution and its output layer: two anchors, three classes."""
    options = {"anchors": "3,5, 7,4", "num": 2, "classes": 3} | options
    if kind == "yolo":
        options.setdefault("mask", "0,1")
    return conv(16, activation=activation, batch_normalize=0) + section(kind, **options)


def write_weights(path, values, version=(0, 2, 0), counter="q"):
    path.write_bytes(struct.pack(f"<3i{counter}", *version, 7) + np.asarray(values, "<f4").tobytes())


def write_model(folder, *sections):
    """Writes model.cfg, and random weights that keep the features near unit size."""
    cfg = folder / "model.cfg"
    cfg.write_text("".join(sections))
    random, values = np.random.default_rng(0), []
    for layer in read_architecture(cfg).layers:
        if isinstance(layer.module, ConvBlock):
            kernel = layer.module.conv.weight
            filters = len(kernel)
            values.append(random.normal(0, 0.5, filters))
            if layer.module.norm is not None:
                values += [random.uniform(low, low + 1, filters) for low in (0.5, -0.5, 0.5)]
            values.append(random.normal(0, (2 / kernel[0].numel()) ** 0.5, kernel.numel()))
    write_weights(cfg.with_suffix(".weights"), np.concatenate(values))
    return cfg


def write_red_finder(folder, names=("red", "blue"), **net_options):
    """A model with known answers: on a 32 px input, each wholly red or blue 8 px cell is a box of its colour.

    The logits are 40 (colour - 0.75): 10 where the colour is full and -30 where it is absent.
    """
    cfg = folder / "finder.cfg"
    cfg.write_text(
        net(**net_options)
        + conv(7, size=8, stride=8, pad=0, activation="linear", batch_normalize=0)
        + section("yolo", mask=0, anchors="8,8", num=1, classes=2)
    )
    kernel = np.zeros((7, 3, 8, 8))
    kernel[5, 0] = kernel[6, 2] = 40 / 64
    write_weights(cfg.with_suffix(".weights"), [0, 0, 0, 0, 20, -30, -30, *kernel.ravel()])
    cfg.with_suffix(".names").write_text("\n".join(names), encoding="utf-8")
    return cfg


def write_cell_finder(folder, side):
    """A grey model that gives an exact 8 x 8 box of the class "seed" for every bright cell."""
    cfg = folder / "cells.cfg"
    cfg.write_text(
        net(side, side, channels=1)
        + conv(6, size=8, stride=8, pad=0, activation="linear", batch_normalize=0)
        + section("yolo", anchors="8,8", classes=1)
    )
    kernel = np.zeros((6, 64))
    kernel[4] = 40 / 64
    write_weights(cfg.with_suffix(".weights"), [0, 0, 0, 0, -20, 10, *kernel.ravel()])
    cfg.with_suffix(".names").write_text("seed")
    return cfg


def bright_cells(side, corners):
    pixels = np.zeros((side, side), np.uint8)
    for x, y in corners:
        pixels[y : y + 8, x : x + 8] = 255
    return pixels


def red_square():
    """128 x 64 and black, but for the area of one of the finder's cells: (64, 16) to (96, 32)."""
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[16:32, 64:96, 0] = 255
    return pixels


def red_and_blue():
    """One box, with the scores sigmoid(10) for red and sigmoid(2) = 0.88 for blue."""
    pixels = red_square()
    pixels[..., 2] = pixels[..., 0] * 0.8
    return pixels
