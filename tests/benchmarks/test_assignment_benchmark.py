import json

import pytest
import torch

from benchmarks import assignment


@pytest.mark.filterwarnings("ignore")
def test_every_case_runs_and_the_exact_peers_agree(tmp_path):
    threads = torch.get_num_threads()
    assignment.main(["--images", "1", "--side", "64", "--budget", "0.001", "--out", str(tmp_path)])
    torch.set_num_threads(threads)
    runs = json.loads((tmp_path / "assignment-cpu.json").read_text())["runs"]
    assert len(runs) == 30
    exact = [run["agreement"] for run in runs if run["peer"] in ("SciPy", "torchvision")]
    assert exact == pytest.approx([1] * 9, abs=1e-3)
