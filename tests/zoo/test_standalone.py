import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from darknet_files import red_and_blue, write_red_finder
from PIL import ExifTags, Image
from tiny_detectors import assert_same_detections, shapes, stored, tiny

import pydet
from pydet.cli import main
from pydet.media.sources import read_pictures
from pydet.transforms.resizing import InputFormat, ShortSideFormat
from pydet.zoo.export_resizing import with_resizing

PASS_THROUGH = """<ir_version: 9, opset_import: ["": 18]>
network (float[1,C,H,W] images, float[3,2] placement) => (float[1,C,H,W] pixels, float[3,2] place) {
    pixels = Identity(images)
    place = Identity(placement)
}"""


@pytest.mark.parametrize(
    "input_format",
    [
        InputFormat((32, 48)),
        InputFormat((32, 48), antialias=True),
        InputFormat((32, 48), channels=1, letterbox=True),
        ShortSideFormat((60, 60)),
        ShortSideFormat((60, 60), letterbox=True, antialias=True),
    ],
)
def test_the_file_fits_a_picture_as_predict_does(input_format):
    graph = with_resizing(onnx.parser.parse_model(PASS_THROUGH), input_format)
    session, random = onnxruntime.InferenceSession(graph.SerializeToString()), np.random.default_rng(0)
    differences = []
    for height, width in [(1, 1), (1, 300), (300, 1), (32, 48), (64, 101), *random.integers(2, 300, (40, 2))]:
        image = random.integers(256, size=(height, width, 3), dtype=np.uint8)
        pixels, place = session.run(None, {"image": image})
        wanted, placement = input_format.fit(torch.from_numpy(image).permute(2, 0, 1))
        assert tuple(map(tuple, place)) == (placement.original_size, placement.size, placement.corner)
        np.testing.assert_allclose(pixels[0], wanted, atol=1.01 / 255 if input_format.resizes_bytes else 1e-4)
        differences.append(np.abs(pixels[0] - wanted.numpy()).mean())
    assert np.mean(differences) < 0.03 / 255


@pytest.mark.parametrize("size", [(2400, 2000), (2404, 2000), (2402, 2000), (2401, 2000), (2000, 2000)])
def test_the_file_reduces_a_large_photo_as_the_decoder_does(tmp_path, size):
    input_format, file = InputFormat((200, 240)), tmp_path / "photo.jpg"
    noise = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    Image.fromarray(noise).save(file)
    graph = with_resizing(onnx.parser.parse_model(PASS_THROUGH), input_format)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    pixels, _ = session.run(None, {"image": np.array(Image.open(file).convert("RGB"))})
    (picture,) = read_pictures(file, least_side=input_format.least_side)
    assert np.abs(pixels[0] - input_format.fit(picture.image)[0].numpy()).mean() < 1 / 255


@pytest.mark.slow
def test_the_docs_script_needs_no_torch_and_turns_a_photo_upright(tmp_path):
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    script = re.search(r"```python\n(.*?)```", page, re.S)[1]
    assert len(script.splitlines()) < 10
    cfg, exif = write_red_finder(tmp_path, letter_box=1), Image.Exif()
    assert main(["export", str(cfg), "--onnx", str(tmp_path / "model.onnx"), "--standalone"]) == 0
    upright = np.zeros((64, 128, 3), np.uint8)
    upright[32:, 96:, 2] = 255
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "street.jpg", exif=exif)
    command = [sys.executable, "-c", f"import sys; sys.modules['torch'] = None\n{script}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert re.fullmatch(r"blue 0\.99\d* \[ 96\.  32\. 128\.  64\.\]\n", done.stdout), done.stderr


@pytest.mark.filterwarnings("ignore:a picture is too crowded")
@pytest.mark.slow
def test_a_standalone_file_finds_what_its_checkpoint_finds(tmp_path):
    model = pydet.load(stored("faster-rcnn")).with_settings({"keep_proportions": True})
    pydet.export(model, tmp_path / "model.onnx", standalone=True)
    exported, image = pydet.load(tmp_path / "model.onnx"), shapes(3, (2, 3))[0].image
    for size in (64, 64), (300, 140), (50, 90):
        (wanted,) = model.predict(image.resize(size), conf=0.05)
        assert len(wanted) > 0
        assert_same_detections(exported.predict(image.resize(size), conf=0.05)[0], wanted, pixels=0.5)
    assert exported.predict(image, conf=1)[0].boxes.shape == (0, 4)


@pytest.mark.slow
def test_a_standalone_file_has_the_options_of_a_plain_one(tmp_path):
    model = pydet.load(write_red_finder(tmp_path))
    pydet.export(model, tmp_path / "m.onnx", standalone=True, conf={"red": 1}, agnostic=True, max_det=2)
    exported = pydet.load(tmp_path / "m.onnx")
    assert [exported.predict(red_and_blue(), conf=conf)[0].names for conf in (None, 0.5)] == [
        ["blue"],
        ["red"],
    ]
    with pytest.warns(UserWarning, match="keeps only 2"):
        assert len(exported.predict(Image.new("RGB", (9, 9), "blue"))[0]) == 2
    with pytest.raises(pydet.InputError, match="export again"):
        exported.predict(red_and_blue(), size=64)


@pytest.mark.parametrize(
    ("kind", "changes", "nms", "cause"),
    [
        ("yolo", {"tile": 64}, True, "in tiles of 64 pixels"),
        ("landmarks", {}, True, "another detector's boxes"),
        ("yolo", {}, False, "needs NMS"),
    ],
)
def test_a_model_that_cannot_be_standalone_says_why(tmp_path, kind, changes, nms, cause):
    with pytest.raises(pydet.InputError, match=cause):
        pydet.export(tiny(kind, **changes), tmp_path / "m.onnx", standalone=True, nms=nms)
    assert not any(tmp_path.iterdir())
