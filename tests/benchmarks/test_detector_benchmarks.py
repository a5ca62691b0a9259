import json
import shlex

import pytest
from dataset_files import export_shapes
from tiny_detectors import SETTINGS, shapes, stored

from benchmarks import accuracy, detectors, loader, tiles, training


def test_the_table_reuses_a_finished_run_and_refuses_a_different_one(tmp_path, capsys):
    for split, count in ("train", 4), ("test", 3):
        export_shapes(tmp_path / "shapes" / split, shapes(count, (1, 2)))
    changes = [
        "--scratch",
        *(f"--set={name}={json.dumps(value)}" for name, value in SETTINGS["rcnn"].items()),
    ]
    options = [
        str(tmp_path / "shapes"),
        f"--changes={shlex.join(changes)}",
        "--budget=0",
        f"--out={tmp_path}",
    ]
    accuracy.main(["rcnn", *options, "--epochs=1"])
    detectors.main([*options, "--only", "rcnn"])
    out, err = capsys.readouterr()
    assert (err.count("Training on"), "Reusing" in err, "R-CNN, no box regression" in out) == (1, True, True)

    (run,) = json.loads((tmp_path / "accuracy/shapes/detectors.json").read_text())["runs"]
    total = run["seconds"].pop("total")
    assert min(run["seconds"].values()) > 0
    assert (sum(run["seconds"].values()), run["scores"]["images"]) == (pytest.approx(total), 3)
    with pytest.raises(SystemExit):
        detectors.main([*options, "--only", "rcnn", "--epochs=2"])


def test_the_loader_is_timed_with_and_without_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "SIZES", {"small": (64, 48)})
    monkeypatch.setattr(loader.timing, "ROUNDS", 1)
    loader.main(["--budget=0", f"--out={tmp_path}"])
    rows = json.loads((tmp_path / "loader.json").read_text())["seconds"]
    assert [(row["cached"], row["pydet"] > 0) for row in rows] == [(True, True), (False, True)]


def test_the_tiles_benchmark_counts_the_networks_passes(tmp_path):
    export_shapes(tmp_path / "shapes", shapes(2, (1, 2)))
    tiles.main(
        [str(stored("darknet")), str(tmp_path / "shapes"), "--tile=40", "--budget=0", f"--out={tmp_path}"]
    )
    optimized, plain, *_ = json.loads((tmp_path / "tiles.json").read_text())["runs"]
    assert (optimized["passes"], plain["passes"]) == (2 * 2 + 1, 2 * 2 + 1)
    assert optimized["ap50"] == pytest.approx(plain["ap50"], abs=5e-3)


def test_kernels_that_overlap_count_once_as_busy_time():
    assert training.covered([(5, 6), (0, 2), (1, 3), (1.5, 2)]) == 4
