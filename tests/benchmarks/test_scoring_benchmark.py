import json

import pytest
import torch

from benchmarks import scoring


@pytest.mark.slow
def test_every_job_runs_and_the_figures_are_those_of_pycocotools(tmp_path):
    threads = torch.get_num_threads()
    scoring.main(
        ["--pictures", "20", "--objects", "200", "--repeats", "1", "--check", "--out", str(tmp_path)]
    )
    torch.set_num_threads(threads)
    record = json.loads((tmp_path / "scoring.json").read_text())
    assert (len(record["runs"]), record["difference"] < 1e-6) == (9, True)
