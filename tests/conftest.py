"""Options and fixtures that choose which tests run, where the operators run, and where real data is found."""

import importlib
import os
import signal
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its maker as it starts


def pytest_addoption(parser):
    group = parser.getgroup("pydet")
    group.addoption(
        "--device", choices=["cpu", "cuda"], help="test on one device, not on all that are present"
    )
    group.addoption("--slow", action="store_true", help="also run the tests that are marked as slow")
    group.addoption(
        "--emulator",
        type=Path,
        metavar="LIBRARY",
        help="a build of the CUDA kernels for tests/cuda_emulator, to run in place of the CPU kernels",
    )


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with Ctrl-C ignored.
    emulator = config.getoption("emulator")
    if config.getoption("device") == "cuda":
        if emulator:
            raise pytest.UsageError("--emulator works on CPU tensors, so it cannot go with --device cuda")
        if not torch.cuda.is_available():
            raise pytest.UsageError("--device cuda was given, but torch sees no GPU")
    if emulator:
        importlib.import_module("pydet.ops")  # defines the ops whose kernels the emulator replaces
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            torch.ops.load_library(str(emulator))

    settings.register_profile(
        "pydet",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=12 if emulator else 50,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("pydet")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        config = metafunc.config
        if chosen := config.getoption("device"):
            devices = [chosen]
        else:
            on_gpu = torch.cuda.is_available() and not config.getoption("emulator")
            devices = ["cpu", "cuda"] if on_gpu else ["cpu"]
        metafunc.parametrize("device", devices, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_report_header(config):
    return [] if config.getoption("slow") else ["The slow tests are left out. Pass --slow to run them too."]


def pytest_runtest_setup(item):
    emulated = item.config.getoption("emulator") is not None
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "script"):
        pytest.skip(f"torch {torch.__version__} has dropped TorchScript")
    if item.get_closest_marker("large") and emulated:
        pytest.skip("too large for the CUDA emulator")
    if item.get_closest_marker("cpu_only") and (emulated or item.config.getoption("device") == "cuda"):
        pytest.skip("concerns only the CPU kernels")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keeps the tests' proposals out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_pictures_remembered(temporary_cache):
    """Many tests write the same pictures, and some of them change the limits or the decoder."""
    Path(os.environ["PYDET_CACHE"], "inspections").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def one_thread_for_tiny_models(request):
    """They gain nothing from a second thread, and lose much if its core is busy."""
    if "shapes" not in vars(request.module):
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def device(request):
    """Where a test puts its tensors: "cpu", and "cuda" too if there is a GPU."""
    return request.param


@pytest.fixture
def cuda_semantics(request, device):
    """Whether CUDA kernels answer, real or emulated. They mark or clamp what the CPU kernels raise on."""
    return device == "cuda" or request.config.getoption("emulator") is not None


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real pictures and trained weights."""
    if not os.environ.get("PYDET_DATA"):
        pytest.skip("needs real data: set PYDET_DATA to its folder")
    return Path(os.environ["PYDET_DATA"]).resolve()
