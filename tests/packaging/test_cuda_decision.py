"""When setup.py builds the CUDA library, and what it says when it does not. nvcc is a stand-in script."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils import cpp_extension

SETUP = Path(__file__).parents[2] / "setup.py"
SWITCHES = ["PYDET_CUDA", "PYDET_WERROR", "CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST"]

NVCC = """#!/bin/sh
case "$1" in
  --version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
  --list-gpu-arch) echo compute_70 compute_75 compute_80 compute_86 compute_90 ;;
  *) echo '#$ _HERE_={home}/bin' >&2; echo '#$ LIBRARIES=  "-L{home}/targets/x86_64-linux/lib"' >&2 ;;
esac
"""


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def home(tmp_path):
    """A CUDA 12.4 toolkit."""
    home = tmp_path / "cuda 12"
    write_script(home / "bin" / "nvcc", NVCC.format(version="12.4", home=home))
    return home


@pytest.fixture
def setup(home, monkeypatch):
    """setup.py's names, on a machine with that toolkit, a torch for CUDA 12.8 and no GPU."""
    for name in SWITCHES:
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("PATH", str(home / "bin"))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", None)
    return SimpleNamespace(**runpy.run_path(str(SETUP)))


def test_a_toolkit_of_the_same_major_version_is_used(setup, home):
    toolkit = setup.choose_toolkit()
    assert (toolkit.home, toolkit.version) == (home, "12.4")


def test_a_wrapper_script_leads_to_the_real_toolkit(setup, home, tmp_path, monkeypatch):
    write_script(tmp_path / "bin" / "nvcc", f'#!/bin/sh\nexec "{home}/bin/nvcc" "$@"\n')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    library = setup.cuda_library(setup.choose_toolkit())
    assert Path(cpp_extension.CUDA_HOME) == home
    assert f"{home}/targets/x86_64-linux/lib" in library.library_dirs


def test_cuda_home_wins_over_path(setup, tmp_path, monkeypatch):
    other = tmp_path / "other"
    write_script(other / "bin" / "nvcc", NVCC.format(version="12.9", home=other))
    monkeypatch.setenv("CUDA_HOME", str(other))
    assert setup.choose_toolkit().version == "12.9"


@pytest.fixture(params=["no toolkit", "other version", "cpu torch", "broken nvcc"])
def obstacle(request, setup, home, tmp_path, monkeypatch):
    """Puts one thing in the way of a CUDA build, and gives the words that must explain it."""
    match request.param:
        case "no toolkit":
            monkeypatch.setenv("CUDA_HOME", str(tmp_path / "nowhere"))
            return "no nvcc in .*nowhere"
        case "other version":
            monkeypatch.setattr(torch.version, "cuda", "13.0")
            return r"is CUDA 12\.4, but .* is for CUDA 13\.0"
        case "cpu torch":
            monkeypatch.setattr(torch.version, "cuda", None)
            return "which has no CUDA"
        case "broken nvcc":
            write_script(home / "bin" / "nvcc", "#!/bin/sh\necho unsupported GNU version >&2; exit 1\n")
            return "does not work: unsupported GNU version"


def test_an_obstacle_gives_a_cpu_only_build(setup, obstacle):
    with pytest.raises(setup.NoCuda, match=obstacle):
        setup.choose_toolkit()


def test_an_obstacle_is_an_error_when_cuda_is_forced_on(setup, obstacle, monkeypatch):
    monkeypatch.setenv("PYDET_CUDA", "1")
    with pytest.raises(SystemExit, match=f"{obstacle}.*--no-build-isolation"):
        setup.choose_toolkit()


def test_cuda_can_be_forced_off(setup, monkeypatch):
    monkeypatch.setenv("PYDET_CUDA", "0")
    with pytest.raises(setup.NoCuda, match="PYDET_CUDA=0"):
        setup.choose_toolkit()


def test_a_misspelt_switch_is_refused(setup, monkeypatch):
    monkeypatch.setenv("PYDET_CUDA", "off")
    with pytest.raises(SystemExit, match="PYDET_CUDA must be 1, 0 or unset, but is 'off'"):
        setup.choose_toolkit()


@pytest.mark.parametrize(
    ("asked", "gpu", "built"),
    [
        pytest.param("", False, "7.0;7.5;8.0;9.0+PTX", id="the defaults that nvcc knows"),
        pytest.param("8.6", False, "8.6", id="the user's list"),
        pytest.param("", True, "", id="left to torch, which takes the visible GPUs"),
    ],
)
def test_architectures(setup, monkeypatch, asked, gpu, built):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", asked)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    setup.cuda_library(setup.choose_toolkit())
    assert os.environ["TORCH_CUDA_ARCH_LIST"] == built
