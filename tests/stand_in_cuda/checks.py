"""test_stand_in.py runs these in a process of their own."""

import math
from functools import partial

import gpu
import pytest
import torch
import torchvision
from darknet_files import conv, head, net, write_model
from tiny_detectors import CLASSES, SETTINGS, assert_same_detections, shapes, stored, tiny

import pydet
from benchmarks import training
from pydet.data.training_set import TrainingSet
from pydet.engine.training.batches import Batches
from pydet.engine.training.optimiser import STEPS_BETWEEN_READINGS, DivergedError, Optimiser
from pydet.nn.losses import Mean
from pydet.ops import _library
from pydet.patch import eligibility
from pydet.transforms.augmentation import to_bytes
from tests.patch.small_detectors import ops_called

gpu.install()


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=str)
def precision(request, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: request.param == torch.bfloat16)


def waits_in_steps(model, count=2):
    """With the batches' way to the device, the backward pass and the optimiser."""
    stage = model.cuda().train().stages()[-1]
    optimiser = Optimiser(model, stage, stage.lr, gpu.GPU)
    batches = Batches(TrainingSet(shapes(8)), stage.examples, stage.colour, 2, (0, 0), range(2))
    stream = batches.stream(0, lambda step: 0.0, 0, gpu.GPU)
    with gpu.waits() as waits:
        for step in range(count):
            optimiser.step(*next(stream), step, 0.5)
    assert all(value.grad is not None for value in model.parameters() if value.requires_grad)
    return waits


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize(
    "build",
    [
        partial(tiny, "yolo"),
        partial(tiny, "yolo", preset="paper", strides=(16,)),
        partial(tiny, "faster-rcnn"),
    ],
)
def test_a_step_does_not_wait(build):
    assert waits_in_steps(build()) == []


def test_a_darknet_models_step_does_not_wait(tmp_path):
    cfg = write_model(tmp_path, net(64, 64), conv(8, 3, stride=4), head(activation="logistic", new_coords=1))
    assert waits_in_steps(pydet.load(cfg, classes=CLASSES)) == []


@pytest.mark.parametrize("kind", ["yolo", "faster-rcnn"])
def test_a_users_own_loop_does_not_wait(kind):
    model, images = tiny(kind).cuda().train(), torch.rand(2, 3, 64, 64, device="cuda")
    targets = [{"boxes": s.boxes.cuda(), "labels": s.labels.cuda()} for s in shapes(2, (1, 2))]
    with gpu.waits() as waits:
        sum(model.loss(images, targets).values()).backward()
    assert waits == []


@pytest.mark.parametrize("kind", ["yolo", "faster-rcnn"])
@pytest.mark.parametrize(
    "wait",
    [
        lambda values: values.sum().item(),
        lambda values: bool(values.any()),
        lambda values: values.tolist(),
        lambda values: values.nonzero(),
        lambda values: values[values > 0],
        lambda values: values.new_tensor([1.0, 2.0]),
        lambda values: torch.ones(2).to(values.device),
    ],
)
def test_a_planted_wait_is_counted(kind, wait):
    model = tiny(kind)
    loss_terms = model.loss_terms
    model.loss_terms = lambda images, targets: (wait(targets.boxes), loss_terms(images, targets))[1]
    assert len(waits_in_steps(model, count=1)) == 1


def test_mixed_devices_are_refused():
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device="cuda") + torch.ones(2)


def test_the_gradients_are_those_of_the_cpu():
    images, targets = torch.rand(2, 3, 64, 64), shapes(2, (1, 2))
    gradients = []
    for device in "cpu", "cuda":
        model = tiny("yolo").to(device).train()
        sum(model.loss(images.to(device), targets).values()).backward()
        gradients.append({name: value.grad.cpu() for name, value in model.named_parameters()})
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", SETTINGS)
def test_every_detector_trains_and_predicts(kind, tmp_path, capsys):
    model, data = tiny(kind), shapes(8, (1, 1))
    result = pydet.train(model, data, shapes(3, (1, 1)), epochs=1, device="cuda", workers=0, out=tmp_path)
    assert "Device: cuda:0 (Stand-in), in mixed precision with bfloat16." in capsys.readouterr().err
    assert all(math.isfinite(row.get("loss", 0)) for row in result.history)
    on_gpu, on_cpu = (
        detector.predict(data[0].image, conf=0.0)[0]
        for detector in (model, pydet.load(tmp_path / "best.safetensors"))
    )
    torch.testing.assert_close(on_gpu.scores.cpu(), on_cpu.scores, rtol=1e-3, atol=1e-4)
    assert next(model.parameters()).is_cuda


@pytest.mark.parametrize("kind", ["yolo", "faster-rcnn", "localizer"])
def test_pictures_on_the_gpu_stay_there_and_a_batch_waits_twice(kind):
    # Faster R-CNN would look again at a picture that is crowded for its few proposals.
    model = pydet.load(stored(kind)).with_settings({"proposals": 300} if kind == "faster-rcnn" else {})
    images = torch.stack([to_bytes(sample.image.resize((90, 70))) for sample in shapes(4, (1, 2))])
    expected = model.predict(images)
    model, images = model.cuda(), images.cuda()
    with gpu.waits() as waits:
        results = model.predict(images, batch=4)
    assert (len(waits), results[0].boxes.is_cuda) == (2, True), waits
    for found, half, wanted in zip(results, model.optimize().stream(images), expected, strict=True):
        assert_same_detections(found.to("cpu"), wanted, pixels=1)  # A GPU resizes in floats.
        best = [float(some.scores[0]) for some in (found, half)]
        assert best == pytest.approx([float(wanted.scores[0])] * 2, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "changes", "sent"),
    [
        ("yolo", {}, (3, 64, 64)),
        ("faster-rcnn", {"proposals": 300}, (3, 64, 64)),
        ("faster-rcnn", {"proposals": 300, "keep_proportions": True}, (3, 70, 90)),
    ],
)
def test_files_go_to_the_gpu_as_pinned_bytes_and_a_batch_waits_twice(kind, changes, sent, tmp_path):
    model = pydet.load(stored(kind)).with_settings(changes)
    for number, sample in enumerate(shapes(4, (1, 2))):
        sample.image.resize((90, 70)).save(tmp_path / f"{number}.png")
    expected = model.predict(tmp_path)
    model.cuda()
    gpu.uploads.clear()
    with gpu.waits() as waits:
        results = model.predict(tmp_path, batch=4)
    assert len(waits) == 2, waits
    assert [upload for upload in gpu.uploads if math.prod(upload[1]) > 1000] == [
        (torch.uint8, sent, True)
    ] * 4
    for found, wanted in zip(results, expected, strict=True):
        assert_same_detections(found.to("cpu"), wanted)


def test_a_late_reading_names_the_step_that_diverged_and_the_checkpoint_stands(tmp_path):
    model, losses = tiny("yolo"), []
    loss_terms = model.loss_terms

    def diverging(images, targets):
        losses.append(math.nan if len(losses) == 5 else 0.0)
        return loss_terms(images, targets) | {"planted": Mean(images.new_full((), losses[-1]), 1)}

    model.loss_terms = diverging
    with pytest.raises(DivergedError, match="at step 6"):
        pydet.train(model, shapes(8), shapes(3), epochs=3, batch=2, device="cuda", workers=0, out=tmp_path)
    assert 6 < len(losses) < STEPS_BETWEEN_READINGS
    assert all(value.isfinite().all() for value in pydet.load(tmp_path / "last.safetensors").parameters())


def test_training_refuses_a_gpu_that_failed_its_proof(monkeypatch):
    monkeypatch.setitem(_library._verdicts, 0, "Update the driver.")
    with pytest.raises(pydet.InputError, match="cuda:0 cannot be used: Update the driver"):
        pydet.train(tiny("yolo"), shapes(4), device="cuda")


@pytest.mark.filterwarnings("ignore:CUDA tensors will use")  # in a build without the CUDA kernels
def test_the_patch_leaves_a_failing_gpu_to_torchvision_and_says_so_once(monkeypatch):
    monkeypatch.setattr(eligibility, "HAS_CUDA_KERNELS", True)
    monkeypatch.setattr(_library, "_verdicts", {})
    monkeypatch.setattr(_library, "cuda_problem", lambda: "Update the driver.")
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 1]], device="cuda")
    with pydet.patch_torchvision(), ops_called() as called:
        with monkeypatch.context() as capture:
            capture.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            assert (eligibility.kernels_run_on(0), _library.is_judged(0)) == (False, False)
        with pytest.warns(UserWarning, match="will use torchvision's kernels. Update the driver") as said:
            verdicts = [eligibility.kernels_run_on(0) for _ in range(2)]
        overlaps = torchvision.ops.box_iou(boxes, boxes)
    assert (verdicts, len(said), called) == ([False, False], 1, set())
    assert overlaps.tolist() == [[1, 0.5], [0.5, 1]]


def test_the_training_benchmark_takes_its_gpu_path(tmp_path, monkeypatch, capsys):
    modes = []
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(training, "_FILES", 2)
    small = '{"backbone": "test_resnet", "size": 64, "width": 16, "batch": 2}'
    training.main(["--device=cuda", "--only=yolo", "--budget=0", f"--changes={small}", f"--out={tmp_path}"])
    assert modes == ["error", "default"]
    assert "| YOLO     | bfloat16" in capsys.readouterr().out
