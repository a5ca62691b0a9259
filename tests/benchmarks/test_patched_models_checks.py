"""The benchmark of the patches times nothing whose results differ."""

from contextlib import nullcontext

import pytest
import torch

from benchmarks.patched_models import measure


@pytest.mark.parametrize(("ours", "theirs"), [(1.0, 1.001), (torch.nan, torch.nan), ([0, 1], [1, 0])])
def test_results_that_differ_stop_it(ours, theirs):
    results = iter([ours, theirs])
    with pytest.raises(SystemExit, match="differ"):
        measure(lambda: [torch.tensor(next(results))], nullcontext, torch.device("cpu"), 0)


def test_results_that_agree_are_timed():
    row = measure(lambda: [torch.tensor(2.0), torch.tensor([0, 1])], nullcontext, torch.device("cpu"), 0)
    assert row["difference"] == 0 < row["patched"]
