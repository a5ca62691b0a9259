import pytest
import torch
from darknet_files import conv, head, net, section, write_model

import pydet

# [net] is lines 1 to 4, and the first convolution lines 5 to 11.
START = net() + conv(8, 3)

MISTAKES = [
    ("", ":1: a darknet cfg starts with [net]"),
    (conv(8), ":1: a darknet cfg starts with [net]"),
    ("width=3\n", ":1: expected [net], as UTF-8 text, found 'width=3'"),
    (START, ": not a detector"),
    ("[net]\nwidth=32\n", ":1: [net] needs height="),
    (net(width=100_000), ":2: [net] width=100000: expected one number from 1 to 8192"),
    (net(channels=4), ":4: [net] channels=4"),
    (START + "[lstm]\n", ":12: [lstm] is not a supported layer"),
    (START + "filters 8\n", ":12: expected [section] or key=value, found 'filters 8'"),
    (START + "size=5\n", ":7: [convolutional] size=3, but line 12 says 5"),
    (START + "xnor=1\n", ":12: [convolutional] xnor=1 is not supported"),
    (START + "share_index=0\n", ":12: [convolutional] share_index=0 is not supported"),
    (START + "batch_normalise=1\n", ":12: [convolutional] batch_normalise=1 is not supported"),
    (START + "groups=2\n", ":12: [convolutional] groups=2 must divide its 3 input channels"),
    (START + "groups=0\n", ":12: [convolutional] groups=0: expected one number of at least 1"),
    (START + "groups=one\n", ":12: [convolutional] groups=one: expected a whole number"),
    (START + conv(10**12), ":13: [convolutional] filters=1000000000000: expected a number no larger"),
    (START + conv(10**6, 10**6), ":12: [convolutional] has more than"),
    (START + conv(8, activation="stair"), ":15: [convolutional] activation=stair is not supported"),
    (START + conv(8, 3, pad=0, dilation=2), ":19: [convolutional] dilation is supported only with pad=1"),
    (START + conv(8, 40, pad=0), ":12: [convolutional] would give a feature map of -7 x -7 x 8"),
    (START + section("upsample", stride=9999), ":12: [upsample] would give a feature map"),
    (START + section("upsample", scale=2), ":13: [upsample] scale=2 is not supported"),
    (START + section("maxpool", maxpool_depth=1), ":13: [maxpool] maxpool_depth=1 is not supported"),
    (START + section("reorg", stride=3), ":13: [reorg] stride=3 does not divide"),
    (START + section("route"), ":12: [route] needs layers="),
    (START + section("route", layers=-2), ":13: [route] layers=-2 is not among the 1 layers before"),
    (START + section("route", layers=1), ":13: [route] layers=1 is not among"),
    (START + section("route", layers=0, groups=3), ":14: [route] groups=3 does not divide 8 channels"),
    (START + section("route", layers=0, groups=2, group_id=2), ":15: [route] group_id=2: expected"),
    (START + "[avgpool]\n" + section("route", layers="0,1"), ":13: [route] joins 32 x 32 x 8 and 1 x 1 x 8"),
    (START + "[avgpool]\n" + section("shortcut", from_=0), ":13: [shortcut] joins 1 x 1 x 8 and 32 x 32 x 8"),
    (START + section("shortcut", from_=0, weights_type="per_channel"), ":14: [shortcut] weights_type="),
    (START + section("scale_channels", from_=0), ":12: [scale_channels] needs 1 x 1 x 8"),
    (START + head(classes=4), ":19: [yolo] 2 anchors and 4 classes need filters=18"),
    (START + head(anchors="3,5,7"), ":20: [yolo] anchors has 3 numbers, but num=2 needs 4"),
    (START + head(anchors="3,5,7,nan"), ":20: [yolo] anchors=3,5,7,nan: expected a number"),
    (START + head(mask="1,2"), ":23: [yolo] mask=1,2 is outside its 2 anchors"),
    (START + head(scale_x_y="1,05"), ":23: [yolo] scale_x_y=1,05: expected one number"),
    (START + head("region"), ":19: [region] needs softmax=1"),
    (START + head("region", softmax=1, tree="9k.tree"), ":24: [region] tree=9k.tree is not supported"),
    (START + head() + conv(8), ":24: [convolutional] reads the [yolo] at line 19"),
    (START + head() + section("route", layers=0) + head(classes=11, mask=0), ":36: [yolo] classes=11, but"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_one_line_with_the_file_the_line_and_the_cause(tmp_path, text, message):
    cfg = tmp_path / "model.cfg"
    cfg.write_text(text)
    with pytest.raises(pydet.InputError) as raised:
        pydet.load(cfg)
    assert str(raised.value).startswith(f"{cfg}{message}")
    assert "\n" not in str(raised.value)


REWRITES = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "spaces": lambda text: text.replace("=", " =\t").replace("\n", "  \n\n  ").encode(),
    "comments": lambda text: ("; größe\n" + text.replace("\n", " # a=b [c]\n")).encode("latin-1"),
    "trailing comma": lambda text: text.replace("7,4", "7,4,").encode(),
    "repeated option": lambda text: text.replace("pad=1\n", "pad=1\npad=1\n").encode(),
    "neutral options": lambda text: text.replace("pad=1\n", "pad=1\nxnor=0\nstopbackward=1\n").encode(),
    "training options": lambda text: (text + "jitter=.3\nrandom=1\nnms_kind=greedynms").encode(),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_cfg_as_people_save_it_is_the_same_model(tmp_path, rewrite):
    cfg = write_model(tmp_path, START, head())
    clean = pydet.load(cfg)
    cfg.write_bytes(REWRITES[rewrite](cfg.read_text()))
    model, images = pydet.load(cfg), torch.ones(1, 3, 32, 32)
    assert model.heads == clean.heads
    assert torch.equal(model(images)[0], clean(images)[0])


@pytest.mark.parametrize(
    ("options", "exponent"),
    [
        ({"beta_nms": 0.9}, None),
        ({"nms_kind": "greedynms", "beta_nms": 0.9}, 0.6),
        ({"nms_kind": "diounms", "beta_nms": 0.9}, 0.9),
        ({"nms_kind": "diounms"}, 0.6),
    ],
)
def test_the_kind_of_nms_is_darknets(tmp_path, options, exponent):
    assert pydet.load(write_model(tmp_path, START, head(**options))).diou_exponent == exponent


def test_a_huge_text_file_is_refused(tmp_path):
    cfg = tmp_path / "model.cfg"
    cfg.write_text("#" * 4_000_001)
    with pytest.raises(pydet.InputError, match="limit of 4,000,000 bytes"):
        pydet.load(cfg)
