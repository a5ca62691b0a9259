"""Prints pydet's requirements, each held to the lowest version that it allows."""

from itertools import chain
from pathlib import Path

import tomllib

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
groups = project["dependencies"], *(extras[name] for name in ("detectors", "tensorboard", "transformers"))
for requirement in chain(*groups):
    if not requirement.startswith("pydet["):
        print(requirement.replace(">=", "=="))
