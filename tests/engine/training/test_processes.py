"""Runs in processes of their own: two under torchrun, and one that is killed. This is their script too."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from tiny_detectors import shapes, tiny

import pydet
from pydet.engine.training.optimiser import Optimiser

TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"


def in_a_new_process(*arguments, seconds=240):
    tests = Path(__file__).parents[2]
    environment = os.environ | {"PYTHONPATH": f"{tests}{os.pathsep}{tests.parent}", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds)


def one_step(objects):
    """The gradients and the weights after a step on two pictures, and the scores on five others."""
    model, gradients, step = tiny("yolo", frozen_norm=True), {}, Optimiser.step
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train = lambda _mode, layer=layer: torch.nn.Module.train(layer, False)

    def noting_gradients(*given):
        losses = step(*given)
        gradients.update({name: value.grad.clone() for name, value in model.named_parameters()})
        return losses

    data = [shapes(seed, (count, count))[0] for seed, count in enumerate(objects, start=1)]
    Optimiser.step = noting_gradients
    try:
        result = pydet.train(model, data, shapes(5, (1, 2)), epochs=1, batch=2, workers=0)
    finally:
        Optimiser.step = step
    figures = {"loss": result.history[-1]["loss"], "images": result.scores.images, **result.scores}
    return gradients, model.state_dict(), figures


def share_steps(folder):
    torch.distributed.init_process_group("gloo")
    outcomes = [one_step(objects) for objects in ((3, 1), (2, 0))]
    torch.save(outcomes, folder / f"{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()
    data = shapes(8, (1, 2))
    for resume in False, True:  # Each call joins the processes by itself.
        pydet.train(tiny("sliding-window"), data, epochs=2, workers=0, out=folder / "run", resume=resume)
    torch.save(stop_together(folder), folder / f"stops-{os.environ['RANK']}.pt")


class StopAtStepThree(pydet.Callback):
    def on_step(self, state):
        if state.step == 3:
            state.stop()


def stop_together(folder):
    """Only the second process has a callback. In the second run no validation is better than the first."""
    outcomes, own = [], [StopAtStepThree()] if os.environ["RANK"] == "1" else []
    for name, options in ("asked", {"callbacks": own}), ("patient", {"patience": 2, "tensorboard": True}):
        model = tiny("yolo")
        model.fitness = lambda _: 0.5
        data = shapes(8, (1, 2)), shapes(2, (1, 2))
        result = pydet.train(model, *data, epochs=9, batch=4, workers=0, out=folder / name, **options)
        outcomes.append((result.history[-1]["step"], model.state_dict()))
    return outcomes


@pytest.mark.slow
def test_two_processes_take_the_step_of_one_with_the_joint_batch(tmp_path):
    finished = in_a_new_process(*TORCHRUN, __file__, "share_steps", tmp_path)
    assert finished.returncode == 0, finished.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for shared, objects in zip(first, ((3, 1), (2, 0)), strict=True):
        gradients, weights, figures = one_step(objects)
        torch.testing.assert_close(shared[0], gradients, rtol=1e-3, atol=1e-5)
        torch.testing.assert_close(shared[1], weights, rtol=0, atol=2e-5)
        torch.testing.assert_close(shared[2], figures, rtol=1e-3, atol=1e-4)
        assert shared[2]["images"] == 5
    assert pydet.load(tmp_path / "run/best.safetensors").kind == "sliding-window"

    first, second = (torch.load(tmp_path / f"stops-{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert [steps for steps, _ in first] == [3, 6]
    assert len(list(tmp_path.glob("patient/report*"))) == 2
    assert len(list(tmp_path.glob("patient/tensorboard/*"))) == 1


class FailInTheSecondProcess(pydet.Callback):
    def on_step(self, state):
        if not state.is_first:
            raise ZeroDivisionError("only in the second process")
        time.sleep(100)  # NCCL does not notice that a partner has gone.


def fail_in_one_process(folder):
    torch.distributed.destroy_process_group = lambda: time.sleep(100)  # NCCL's waits for the others.
    pydet.train(tiny("yolo"), shapes(8, (1, 2)), epochs=2, workers=0, callbacks=[FailInTheSecondProcess()])


@pytest.mark.slow
def test_an_error_in_one_process_ends_the_job_with_its_traceback(tmp_path):
    finished = in_a_new_process(*TORCHRUN, __file__, "fail_in_one_process", tmp_path, seconds=60)
    assert finished.returncode != 0
    assert "in on_step" in finished.stderr
    assert "ZeroDivisionError: only in the second process" in finished.stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_script_without_a_main_guard_trains_with_workers(method, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import multiprocessing
multiprocessing.set_start_method({method!r}, force=True)
import pydet, torch
from tiny_detectors import shapes, tiny
print("started")
torch.set_num_threads(4)
pydet.train(tiny("yolo"), shapes(8, (1, 2)), epochs=1)
""")
    finished = in_a_new_process(script)
    assert (finished.returncode, finished.stdout) == (0, "started\n"), finished.stderr


def run(folder, resume=False):
    data, val = shapes(12, (1, 2)), shapes(3, (1, 2))
    pydet.train(tiny("faster-rcnn"), data, val, epochs=4, batch=4, workers=0, out=folder, resume=resume)


def die_while_saving(folder):
    writes, write = count(1), Path.write_bytes

    def write_half_and_die(path, content):
        if b"training/" in content and next(writes) == 3:
            write(path, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(path, content)

    Path.write_bytes = write_half_and_die
    run(folder)


@pytest.mark.slow
def test_a_run_killed_while_saving_resumes_to_the_same_weights(tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    assert in_a_new_process(__file__, "die_while_saving", killed).returncode == -signal.SIGKILL
    assert len(list(killed.glob(".*.partial"))) == 1
    run(killed, resume=True)
    run(whole)
    assert not list(killed.glob(".*"))
    for name in "best.safetensors", "last.safetensors":
        resumed, expected = (pydet.load(folder / name).state_dict() for folder in (killed, whole))
        torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
