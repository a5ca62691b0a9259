"""Prints pydet's requirements, each held to the lowest version that it allows."""

from pathlib import Path

import tomllib

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *extras["detectors"], *extras["onnx"], *extras["tensorboard"]]:
    if not requirement.startswith("pydet["):
        name, lowest = requirement.split(">=")
        print(f"{name}=={lowest}")
