"""`torchvision.ops`, `Matcher` and `BoxCoder`. Without them, a test that asks for one is skipped."""

import pytest


def __getattr__(name):
    if name.startswith("_"):  # pytest probes whatever a test module imports
        raise AttributeError(name)
    in_models = name in ("Matcher", "BoxCoder")
    module = pytest.importorskip("torchvision.models.detection._utils" if in_models else "torchvision.ops")
    return getattr(module, name)
