"""The operators within a process: threads, instruction sets, memory, imports and a missing library."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import pydet
from pydet.ops import _library

from . import workload

pytestmark = [pytest.mark.cpu_only, pytest.mark.large]

PACKAGE = Path(pydet.__file__).parent
CALL_AS_IF_ON_CUDA = """
import torch, pydet.ops
try:
    cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    torch.ops.pydet.nms.default.redispatch(cuda, torch.zeros(1, 4), torch.zeros(1), None, 0.5)
except RuntimeError as error:
    print(error)
"""


def run_python(*arguments, package=PACKAGE, **environment):
    """Runs a fresh interpreter that finds this folder as `ops`, and `package` as pydet."""
    folders = [Path(__file__).parents[1], package.parent, Path(__file__).parents[2]]
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folders[0],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **environment},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def results_on(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return workload.results()
    finally:
        torch.set_num_threads(before)


@pytest.fixture(scope="module")
def on_one_thread():
    return results_on(1)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_every_thread_count_gives_the_same_bits(on_one_thread, threads):
    assert_close(results_on(threads), on_one_thread, rtol=0, atol=0)


def test_calls_from_several_python_threads_do_not_meet(on_one_thread):
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(workload.results) for _ in range(2)]:
            assert_close(future.result(), on_one_thread, rtol=0, atol=0)


@pytest.mark.parametrize("narrower", ["baseline", "avx2"])
def test_a_narrower_instruction_set_gives_the_same_results(narrower, on_one_thread, tmp_path):
    if narrower == "avx2" and _library.instruction_set() != "avx512":
        pytest.skip("needs AVX-512 to compare with")
    run_python("-m", "ops.workload", tmp_path / "results.pt", PYDET_ISA=narrower)
    instruction_set, results = torch.load(tmp_path / "results.pt")
    assert instruction_set == narrower
    for name, expected in on_one_thread.items():
        # Sums may be fused or ordered by the vector width. Nothing that decides an index may differ.
        is_a_sum = "gradient" in name or "roi_align" in name or "attention" in name
        tolerance = 1e-4 if is_a_sum else 0
        assert_close({name: results[name]}, {name: expected}, rtol=tolerance, atol=tolerance)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_working_memory_is_linear_in_the_input_and_is_freed():
    growth = json.loads(run_python("-m", "ops.peak_memory", OMP_NUM_THREADS="2"))
    assert growth["repeated calls"] < 0.5  # one list left behind by each call would take more
    assert growth["roi_align"] < 16  # a table of its samples would take terabytes
    assert growth["match_anchors"] < 16  # the IoU matrix would take 1,900 MiB
    assert growth["nms"] < 40  # a bit for each pair would take 1,190 MiB
    assert growth["soft_nms"] < 40  # the IoU matrix would take 380 MiB
    assert growth["rotated nms"] < 40
    assert growth["box_iou"] < 2 * 38  # the result takes 38 MiB


@pytest.mark.slow
def test_the_operators_import_none_of_the_extras():
    modules = run_python("-c", "import sys, pydet.ops; print(*sys.modules)").split()
    assert "pydet.ops" in modules
    assert not {"PIL", "rich", "torchvision", "typer", "torch._dynamo"} & set(modules)


@pytest.mark.slow
def test_cuda_without_its_kernels_is_an_error_with_the_cure(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "pydet", ignore=shutil.ignore_patterns("_C_cuda*"))
    assert "PYDET_CUDA=1 pip install" in run_python("-c", CALL_AS_IF_ON_CUDA, package=package)
