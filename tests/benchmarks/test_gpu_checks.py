"""The benchmarks that scripts/check_gpu.py runs."""

import json

import pytest
import torch

from benchmarks import assignment, operators, timing, whole_prediction
from benchmarks.cases import all_cases
from pydet.ops._registry import DECLARED
from tests.patch.small_detectors import ops_called

SMALL_YOLO = '--changes={"backbone": "test_resnet", "size": 64, "width": 16}'


@pytest.mark.slow
def test_every_operator_is_timed():
    cpu = torch.device("cpu")
    with ops_called() as called:
        for _, problem in all_cases(0, cpu):
            for entry in problem.pydet(), *problem.pydet_reusing_memory():
                entry.call()
        for case in assignment.cases(1, 64, True, cpu):
            case.call()
    declared = {op.name().removeprefix("pydet::").partition(".")[0] for op in DECLARED}
    assert declared - called == {"rotated_iou_backward"}  # It has no kernel of its own.


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("benchmark_", "options", "file", "key"),
    [
        (operators, ["--only=iou 100", "--peers", "--threads=1"], "operators", "measurements"),
        (assignment, ["--images=1", "--side=64"], "assignment", "runs"),
        (whole_prediction, ["--pictures=2", SMALL_YOLO], "prediction", "runs"),
    ],
)
def test_a_benchmark_that_is_stopped_keeps_what_it_found(
    benchmark_, options, file, key, tmp_path, monkeypatch
):
    saved, medians, threads = tmp_path / f"{file}-cpu.json", timing.medians, torch.get_num_threads()

    def until_something_is_saved(*arguments, **more):
        if saved.exists():
            raise KeyboardInterrupt
        return medians(*arguments, **more)

    monkeypatch.setattr(timing, "medians", until_something_is_saved)
    with pytest.raises(KeyboardInterrupt):
        benchmark_.main([*options, "--budget=0.001", f"--out={tmp_path}"])
    torch.set_num_threads(threads)
    assert len(json.loads(saved.read_text())[key]) == 1
