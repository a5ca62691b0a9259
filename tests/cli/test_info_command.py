import sys

import pytest
import torch

import pydet
from pydet.cli import main
from pydet.ops import _library


def test_versions_and_kernels(capsys, monkeypatch):
    monkeypatch.setattr(_library, "cuda_problem", lambda: "no toolkit [at all]")
    assert main(["info"]) == 0
    facts = {line[:17].strip(): line[17:] for line in capsys.readouterr().out.splitlines()}
    assert (facts["pydet"], facts["torch"]) == (pydet.__version__, torch.__version__)
    assert facts["instruction set"] in ("baseline", "avx2", "avx512", "neon")
    assert facts["CUDA"] == "not available: no toolkit [at all]"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_kernels_without_a_gpu(capsys, monkeypatch):
    monkeypatch.setattr(_library, "cuda_problem", lambda: None)
    main(["info"])
    assert "torch finds no GPU" in capsys.readouterr().out


def test_kernels_that_do_not_load_are_reported(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydet.ops", None)
    assert main(["info"]) == 1
    assert "not loaded: " in capsys.readouterr().out
