"""Generated networks give the same numbers here as in OpenCV's darknet reader."""

import pytest
import torch
from darknet_files import conv, head, net, section, write_model

import pydet

cv2 = pytest.importorskip("cv2")

STEM = net(48, 32) + conv(8, 3, stride=2)

BODIES = {
    **{name: conv(8, 3, name) for name in ("linear", "leaky", "relu", "logistic", "mish", "swish", "tanh")},
    "no batch norm": conv(8, 3, batch_normalize=0),
    "wide 3 x 3": conv(128) + conv(136, 3),
    "depthwise": conv(8, 5, groups=8, stride=2),
    "grouped 1 x 1": conv(12, groups=4),
    "strided 1 x 1": conv(6, stride=2),
    "narrow 1 x 1": conv(3) + conv(1) + conv(5),
    "narrow 1 x 1 on an odd grid": conv(8, 2, pad=0) + conv(4),
    "padding in pixels": conv(8, 3, pad=0, padding=2),
    "even kernel": conv(8, 2),
    "maxpool 2/2": section("maxpool", size=2, stride=2),
    "maxpool 2/2 on an odd grid": conv(8, 2, pad=0) + section("maxpool", size=2, stride=2),
    "maxpool 2/1": section("maxpool", size=2, stride=1),
    "maxpool 3/2": section("maxpool", size=3, stride=2),
    "maxpool 4/1": section("maxpool", size=4, stride=1),
    "spatial pyramid": section("maxpool", size=5, stride=1)
    + section("route", layers=-2)
    + section("maxpool", size=9, stride=1)
    + section("route", layers="-1,-3,0"),
    "upsample": conv(8, 3, stride=2) + section("upsample", stride=2) + section("route", layers="-1, 0"),
    "reorg": section("reorg", stride=2),
    "route groups": section("route", layers=-1, groups=2, group_id=1)
    + conv(4)
    + section("route", layers="-1,-2"),
    "shortcut": conv(8) + section("dropout", probability=0.5) + section("shortcut", from_=-3),
    "shortcut with activation": conv(8) + section("shortcut", from_=-2, activation="leaky"),
    "shortcut from fewer channels": conv(12) + section("shortcut", from_=-2),
    "shortcut from more channels": conv(4) + section("shortcut", from_=-2),
    "squeeze and excite": section("avgpool") + conv(8, 1, "logistic") + section("scale_channels", from_=-3),
    "spatial attention": conv(8, 1, "logistic") + section("sam", from_=-2),
}

# Without thresh=0 OpenCV zeroes low scores.
HEADS = {
    "v2": head("region", softmax=1, coords=4, thresh=0),
    "v3": head(anchors="9,9, 3,5, 7,4", num=3, mask="2,0", thresh=0),
    "v4": head(scale_x_y=1.2, thresh=0),
    "scaled v4": head(activation="logistic", new_coords=1, scale_x_y=2, thresh=0),
    "two scales": head(thresh=0) + section("route", layers=0) + conv(8, 3, stride=2) + head(thresh=0),
}


def run_opencv(cfg, images, choose_outputs):
    network = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    names, results = choose_outputs(network), []
    for image in images.split(1):  # OpenCV's [scale_channels] takes no batch.
        network.setInput(image.numpy())
        results.append([torch.tensor(output) for output in network.forward(names)])
    return [torch.stack(outputs).squeeze(1) for outputs in zip(*results, strict=True)]


def raw_output(network):
    return [network.getLayerNames()[-3]]  # The last two permute and decode.


@pytest.fixture
def images():
    return torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", BODIES)
def test_layers(tmp_path, images, name):
    cfg = write_model(tmp_path, STEM, BODIES[name], head())
    expected = run_opencv(cfg, images, raw_output)
    torch.testing.assert_close(pydet.load(cfg)(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", HEADS)
def test_decoding(tmp_path, images, name):
    cfg = write_model(tmp_path, STEM, HEADS[name])
    rows = torch.cat(run_opencv(cfg, images, lambda network: network.getUnconnectedOutLayersNames()), dim=1)
    centres, sizes = (rows[..., :4] * torch.tensor([48, 32, 48, 32])).split(2, dim=-1)

    model = pydet.load(cfg)
    with torch.no_grad():
        boxes, scores = model.decode(model(images), (32, 48))
    expected = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)
    torch.testing.assert_close(boxes, expected, atol=1e-3, rtol=1e-4)
    survivors = rows[..., 5:] > 0  # OpenCV's [region] also suppresses, by zeroing scores.
    assert survivors.float().mean() > 0.5
    torch.testing.assert_close(scores[survivors], rows[..., 5:][survivors])
