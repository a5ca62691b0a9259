"""Against pixeltable-yolox with random weights, and against an ONNX export of YOLOX-nano's real ones."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import pydet
from pydet.cli import main

NOISE = torch.rand(4, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def theirs(variant, classes=80):
    """Its norms are fitted to NOISE, or the outputs would vanish or explode."""
    config = pytest.importorskip("yolox.config").YoloxConfig.get_named_config(f"yolox_{variant}")
    config.num_classes = classes
    torch.manual_seed(0)
    model = config.get_model()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.data.uniform_(0.2, 0.6)
            norm.bias.data.normal_(0, 0.3)
    with torch.no_grad():
        model.head.training = False
        model.head(model.backbone(255 * NOISE.flip(1)))
    return model.eval()


@pytest.fixture(scope="module")
def nano():
    return theirs("nano", classes=2).state_dict()


@pytest.mark.parametrize(
    ("variant", "size"),
    [
        ("nano", 416),
        ("tiny", 416),
        *(pytest.param(variant, 640, marks=pytest.mark.slow) for variant in ("s", "m", "l", "x")),
    ],
)
@torch.no_grad()
def test_every_variant_gives_the_oracles_boxes_and_scores(tmp_path, variant, size):
    oracle, images = theirs(variant), NOISE[:1]
    torch.save({"model": oracle.state_dict()}, tmp_path / "weights.pth")
    model = pydet.load(tmp_path / "weights.pth")
    (tmp_path / "weights.pth").unlink()
    assert (model.input_format.size, model.classes[16]) == ((size, size), "dog")

    wanted, (boxes, scores) = oracle(255 * images.flip(1)), model.candidates(images)
    assert not torch.allclose(wanted, oracle(255 * images), rtol=0, atol=0.1)
    assert_close(pydet.ops.box_convert(boxes, "xyxy", "cxcywh"), wanted[..., :4], rtol=0, atol=0.01)
    assert_close(scores, wanted[..., 4:5] * wanted[..., 5:], rtol=0.001, atol=0)


def test_the_real_weights_give_the_onnx_files_outputs(data_dir):
    photo = Image.open(data_dir / "yolo_fastest/photos/dog.jpg").resize((416, 416))
    pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)[None].float()
    session = onnxruntime.InferenceSession(data_dir / "yolox_nano/yolox_nano.onnx")
    (wanted,) = session.run(None, {"images": pixels.flip(1).contiguous().numpy()})
    with torch.no_grad():
        outputs = pydet.load(data_dir / "yolox_nano/yolox_nano.pth")(pixels / 255)
    raw = torch.cat([grid.flatten(2) for grid in outputs], dim=2).mT
    raw[..., 4:].sigmoid_()
    assert_close(raw, torch.from_numpy(wanted), rtol=0, atol=0.002)


@pytest.mark.slow
def test_the_real_weights_score_as_under_yoloxs_own_code(data_dir):
    model = pydet.load(data_dir / "yolox_nano/yolox_nano.pth")
    assert pydet.evaluate(model, pydet.read_dataset(data_dir / "tiny_coco", split="val2017"))["ap"] > 0.315


def test_a_checkpoint_as_yoloxs_trainer_saves_it(tmp_path, nano):
    wrapped = {f"module.{name}": value for name, value in nano.items()}
    beside = {"start_epoch": 3, "optimizer": {"state": {}}, "best_ap": np.float64(0.4), "curr_ap": None}
    torch.save({"model": wrapped, **beside}, tmp_path / "best_ckpt.pth")
    assert pydet.load(tmp_path / "best_ckpt.pth").classes == ("0", "1")

    (tmp_path / "names.txt").write_text("cat\ndog\n")
    assert pydet.load(tmp_path / "best_ckpt.pth", names=tmp_path / "names.txt").classes == ("cat", "dog")
    (tmp_path / "names.txt").write_text("cat\n")
    with pytest.raises(pydet.InputError, match="has 2 classes, but 1 are named"):
        pydet.load(tmp_path / "best_ckpt.pth", names=tmp_path / "names.txt")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head.stems.3.conv.weight": torch.ones(1)}, "heads.3.narrow.conv.weight does not match"),
        ({"head.obj_preds.1.bias": torch.tensor([torch.nan])}, "not finite"),
        ({"backbone.backbone.stem.conv.conv.weight": torch.ones(16, 4, 3, 3)}, "its stem is different"),
        ({"backbone.backbone.stem.conv.conv.weight": torch.ones(1000, 12, 3, 3)}, "does not match"),
        ({"head.stems.0.bn.running_var": torch.zeros(64)}, "is its download incomplete"),
        (None, "damaged"),
    ],
)
def test_a_damaged_or_foreign_file_gets_one_line(tmp_path, nano, capsys, changes, message):
    path = tmp_path / "weights.pth"
    torch.save({"model": nano | (changes or {})}, path)
    if changes is None:
        path.write_bytes(path.read_bytes()[:100_000])
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    assert main(["predict", str(path), str(tmp_path / "a.png")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{path}: " in line
    assert message in line
