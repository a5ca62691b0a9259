import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

pytest.importorskip("torchvision")

from benchmarks import memory, operators, peers, scaling, sweep, timing
from benchmarks import workloads as w
from benchmarks.measure import Measurement, Result, difference, measure
from benchmarks.problems import (
    Deformable,
    Entry,
    Iou,
    IouBackward,
    Match,
    Merge,
    Nms,
    Pyramid,
    Roi,
    RoiBackward,
    RotatedIou,
    RotatedNms,
    SoftNms,
)
from pydet import ops

CPU = torch.device("cpu")
INSTANT = 1e-6


@pytest.fixture(autouse=True)
def _keep_thread_count():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def small_problems():
    g = w.rng(0)
    first, second = w.objects(9, g), w.objects(20, g)
    images = [w.candidates(60, first, g, classes=3) for _ in range(2)]
    boxes, scores, labels = (torch.stack(column) for column in zip(*images, strict=True))
    dense = torch.stack([w.class_scores(*image[1:], 3, g) for image in images])
    roi = torch.randn(2, 3, 25, 38, generator=g), w.rois(6, 2, g, 400), 7, 1 / 32
    value, *points = w.deformable_encoder([(3, 4)], w.rng(1))
    return {
        "iou": Iou(first, second),
        "generalized iou": Iou(first, second, "generalized_box_iou"),
        "iou backward": IouBackward(first, second),
        "nms": Nms(boxes[0], scores[0], None, 0.5),
        "batched nms": Nms(*images[0], 0.5),
        "padded nms": Nms(boxes, scores, labels, 0.5, max_det=50),
        "dense padded nms": Nms(boxes, dense, None, 0.5, max_det=10, score_threshold=0.25),
        "match": Match(first, w.fpn_anchors()[-741:]),
        "roi align": Roi("roi_align", *roi, 2, True),
        "roi pool": Roi("roi_pool", *roi),
        "deterministic roi backward": RoiBackward("roi_align", *roi, deterministic=True),
        "pyramid": Pyramid(w.pyramid(2, 2, g), [first, second], training=True),
        "rotated iou": RotatedIou(w.rotated(first, g), w.rotated(boxes[0], g)),
        "rotated nms": RotatedNms(w.rotated(boxes[0], g), scores[0], 0.5),
        "soft nms": SoftNms(boxes[0], scores[0]),
        "merge": Merge(boxes[0], scores[0], 0.5),
        "deformable attention": Deformable(value, [(3, 4)], *points, training=True),
    }


def run(command, out, *arguments):
    status = command.main([*arguments, "--budget", str(INSTANT), "--out", str(out)])
    (path,) = out.glob("*.json")
    return status, json.loads(path.read_text()), path.with_suffix(".md").read_text()


@pytest.mark.parametrize("name", small_problems())
def test_pydet_agrees_and_is_timed(name):
    problem = small_problems()[name]
    if not list(problem.torchvision()):
        pytest.skip("this torchvision has no rotated IoU")
    measurement = measure(name, problem, {}, CPU, INSTANT)
    assert {(r.library, r.fault) for r in measurement.results} == {("torchvision", None), ("pydet", None)}
    assert measurement.speed_up(measurement.torchvision) > 0
    assert problem.least_traffic() > 0
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("name", [name for name in peers.NAMES if name != "torch.compile"])
def test_installed_peer_is_driven_rightly(name):
    found, missing = peers.load([name])
    if missing:
        pytest.skip(missing[name])
    measurements = [measure(*case, found, CPU, INSTANT, weigh=False) for case in small_problems().items()]
    assert {r.fault for m in measurements for r in m.results if r.library == name} == {None}


def test_a_peer_that_reuses_its_buffer_is_compared_with_out():
    ours = [Result("pydet", seconds=4), Result("pydet", seconds=1, reuses_memory=True)]
    reusing, allocating = Result("one", seconds=3, reuses_memory=True), Result("other", seconds=8)
    measurement = Measurement("iou", 1, [*ours, reusing, allocating])
    assert (measurement.speed_up(reusing), measurement.speed_up(allocating)) == (3, 2)
    assert measurement.other is allocating


def test_wrong_and_failing_peers_are_flagged_and_never_the_fastest():
    problem = small_problems()["nms"]
    right = problem.pydet().call()
    rivals = {
        "short": lambda *_: [Entry(lambda: right[:-1])],
        "reversed": lambda *_: [Entry(lambda: right.flip(0))],
        "broken": lambda *_: [Entry(lambda: 1 / 0)],
        "slow": lambda *_: [Entry(lambda: time.sleep(0.005) or right)],
    }
    measurement = measure("nms", problem, rivals, CPU, INSTANT)
    faults = {result.library: result.fault for result in measurement.results}
    assert faults["short"].startswith("differs: shape")
    assert faults["reversed"].startswith("differs in")
    assert faults["broken"].startswith("failed: ZeroDivisionError")
    assert measurement.other.library == "slow"
    assert measurement.pydet_is_right


@pytest.mark.parametrize(("value", "agrees"), [(2.001, True), (2.01, False), (float("nan"), False)])
def test_tolerance_is_a_share_of_the_largest_value(value, agrees):
    found = difference(torch.tensor([-4.0, value]), torch.tensor([-4.0, 2.0]), 1e-3)
    assert found == (None if agrees else "differs in 1 of 2 values")


def test_operators_writes_its_results_and_names_missing_peers(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "benchmarks.peers.lsnms", None)
    arguments = "--only", "iou 100 x 100", "--threads", "1", "2", "--peers", "lsnms"
    status, record, markdown = run(operators, tmp_path, *arguments)
    assert status == 0
    assert record["machine"]["versions"]["torch"] == torch.__version__
    assert [(m["case"], m["threads"]) for m in record["measurements"]] == [
        ("iou 100 x 100", n) for n in (1, 2)
    ]
    floor = (2 * 100 * 16 + 100 * 100 * 4) / record["bytes_per_second"]["1"]
    assert record["measurements"][0]["floor_seconds"] == pytest.approx(floor)
    assert list(record["missing"]) == ["lsnms"]
    assert "Missing peer: lsnms" in markdown
    assert "thread gain" in markdown
    pytest.importorskip("matplotlib")
    assert (tmp_path / "operators-cpu.png").read_bytes().startswith(b"\x89PNG")


def test_sweep_fails_when_pydet_is_wrong_and_lists_that_last(tmp_path, monkeypatch):
    monkeypatch.setattr(ops, "distance_box_iou", ops.generalized_box_iou)
    status, record, markdown = run(sweep, tmp_path, "--only", "5 x 5")
    wrong = [m["case"] for m in record["measurements"] if any(r["fault"] for r in m["results"])]
    assert status == 1
    assert wrong == ["iou distance 5 x 5", "iou distance backward 5 x 5"]
    assert [m["case"] for m in record["measurements"][-2:]] == wrong
    assert "iou distance 5 x 5: pydet differs" in markdown


def test_scaling_writes_each_size(tmp_path):
    status, record, _ = run(scaling, tmp_path, "--only", "nms 2000")
    assert status == 0
    assert [point["case"] for point in record["points"]] == ["nms 2000", "nms 20000", "nms 200000"]


def test_an_unknown_case_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="no case has 'nothing'"):
        run(scaling, tmp_path, "--only", "nothing")


def test_peak_memory_counts_what_a_call_has_already_freed():
    peak = memory.peak_bytes(lambda: torch.ones(25_000_000).sum(), CPU)
    if peak is None:
        pytest.skip("needs Linux and glibc")
    assert peak == pytest.approx(100e6, rel=0.1)


def test_timing_waits_while_the_process_uses_the_cpu(monkeypatch):
    clock = iter([0, 0.012, 0.012, 0.02, 0.02, 0.02, "not read"])
    monkeypatch.setattr(time, "process_time", lambda: next(clock))
    timing.wait_for_idle_threads()
    assert next(clock) == "not read"


def test_slow_first_calls_do_not_decide_the_median(monkeypatch):
    durations, now = iter([0.1] * 6 + [0.004] * 100), [0.0]

    def call():
        now[0] += next(durations)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    assert timing.medians([call], torch.device("cpu"), 0.15) == [pytest.approx(0.004)]


@pytest.mark.slow
def test_loading_peers_leaves_their_telemetry_off():
    script = (
        "import os, sys; from benchmarks import peers; peers.load(['openvino', 'onnxruntime']);"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'openvino_telemetry' in sys.modules)"
    )
    root = Path(peers.__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert output.split() == ["1", "False"]
