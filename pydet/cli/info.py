"""`pydet info`: what is installed, and which kernels run.

It needs only torch and NumPy. The exit status is 1 if the compiled kernels do not load.
"""

import platform
from importlib.util import find_spec

from pydet import __version__

_DETECTORS_EXTRA = {
    "av": "av",
    "defusedxml": "defusedxml",
    "jinja2": "Jinja2",
    "matplotlib": "matplotlib",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "PIL": "Pillow",
    "platformdirs": "platformdirs",
    "pooch": "pooch",
    "yaml": "PyYAML",
    "rich": "rich",
    "safetensors": "safetensors",
    "simplejpeg": "simplejpeg",
    "sklearn": "scikit-learn",
    "timm": "timm",
    "torchvision": "torchvision",
    "typer": "typer",
    "xxhash": "xxhash",
}


def info() -> int:
    """Show versions, the instruction set in use, and whether CUDA works."""
    import numpy as np
    import torch

    facts = {
        "pydet": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": torch.__version__,
        "numpy": np.__version__,
        "detectors extra": _detectors_extra(),
        "threads": str(torch.get_num_threads()),
    }
    status = 0
    try:
        from pydet.ops import _library
    except ImportError as error:
        facts["kernels"], status = f"not loaded: {error}", 1
    else:
        facts["instruction set"] = _library.instruction_set()
        facts["CUDA"] = _cuda()
    for name, fact in facts.items():
        print(f"{name:<17}{fact}")
    return status


def _detectors_extra() -> str:
    missing = [package for module, package in _DETECTORS_EXTRA.items() if find_spec(module) is None]
    return f"not installed (lacks {', '.join(missing)})" if missing else "installed"


def _cuda() -> str:
    import torch

    from pydet.gpus import gpu_problem

    if not torch.cuda.is_available():
        return f"not available: {gpu_problem()}"
    gpus = (
        f"{torch.cuda.get_device_name(index)}: {gpu_problem(index) or 'a test kernel ran'}"
        for index in range(torch.cuda.device_count())
    )
    return f"{torch.version.cuda} on {'; '.join(gpus)}"
