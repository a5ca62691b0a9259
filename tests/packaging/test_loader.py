"""A library that is missing or will not load is reported with its cause and its cure."""

import pytest
import torch

from pydet.ops import _library


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package's folder with no library in it, under a torch that has CUDA."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    package = tmp_path / "pydet"
    package.mkdir()
    return package


def test_a_source_folder_without_libraries_is_named_as_the_cause(package):
    (package.parent / "csrc").mkdir()
    with pytest.raises(ImportError, match=r"imported from its source folder.*another folder.*pip install -e"):
        _library._load_cpu_kernels(package)


def test_a_missing_cpu_library(package):
    with pytest.raises(ImportError, match=r"_C\.abi3\.so is missing.*pip install"):
        _library._load_cpu_kernels(package)


def test_a_damaged_cpu_library(package):
    (package / "_C.abi3.so").write_bytes(b"\x7fELF")
    with pytest.raises(ImportError, match=r"does not load with torch .*too short.*pip install"):
        _library._load_cpu_kernels(package)


def test_the_reason_recorded_by_the_build_is_quoted(package):
    (package / "_cuda_omitted.txt").write_text("PYDET_CUDA=0 was set")
    problem = _library._load_cuda_kernels(package)
    assert "built without CUDA kernels because PYDET_CUDA=0 was set." in problem
    assert "PYDET_CUDA=1 pip install ." in problem


def test_a_missing_cuda_library(package):
    problem = _library._load_cuda_kernels(package)
    assert "_C_cuda.abi3.so is missing" in problem
    assert "PYDET_CUDA=1" in problem


def test_a_damaged_cuda_library_does_not_stop_the_import(package):
    (package / "_C_cuda.abi3.so").write_bytes(b"\x7fELF")
    problem = _library._load_cuda_kernels(package)
    assert "too short" in problem
    assert "PYDET_CUDA=1" in problem


@pytest.mark.parametrize("built_with_cuda", [False, True])
def test_a_cpu_only_torch_is_named_as_the_cause(package, monkeypatch, built_with_cuda):
    monkeypatch.setattr(torch.version, "cuda", None)
    if built_with_cuda:
        (package / "_C_cuda.abi3.so").touch()
    problem = _library._load_cuda_kernels(package)
    assert problem.startswith(f"torch {torch.__version__} was built without CUDA")
    assert ("rebuild" in problem) != built_with_cuda
