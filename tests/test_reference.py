"""The API reference, as MkDocs builds it, has an entry for every public name."""

import inspect
from functools import cached_property
from pathlib import Path

import pytest

import pydet
from pydet import ops
from pydet.data.dataset import Dataset
from pydet.engine.metrics.comparison import Comparison, Difference
from pydet.engine.metrics.scores import Scores
from pydet.engine.training import Result
from pydet.nn.convolutionalize import Convolutional
from pydet.patch import Patch

ROOT = Path(__file__).parents[1]
EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name) for module in (pydet, ops) for name in module.__all__
}
RETURNED = [Comparison, Convolutional, Dataset, Difference, Patch, Result, Scores]


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    """The names in the reference, both as they are exported and as they are defined."""
    pytest.importorskip("mkdocstrings", reason="needs the docs extra")
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    site = tmp_path_factory.mktemp("site")
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(site), exclude_docs="*\n!/reference/*.md")
    build(config)
    return set(config.plugins["mkdocstrings"].handlers.inventory)


def path_of(kind):
    return f"{kind.__module__}.{kind.__qualname__}"


def public_methods(kind):
    """The public methods and properties that pydet defines, each with the classes that define it."""
    methods = {}
    for base in kind.__mro__:
        for name, value in vars(base).items():
            is_method = inspect.isroutine(value) or isinstance(value, property | cached_property)
            if is_method and base.__module__.startswith("pydet.") and not name.startswith("_"):
                methods.setdefault(name, []).append(base)
    methods.pop("extra_repr", None)  # Only torch calls it.
    return methods


def test_every_public_name_has_an_entry(entries):
    names = {*EXPORTED, *map(path_of, RETURNED)} - {"pydet.ops"}
    assert names - entries == set()


def test_every_public_method_has_an_entry(entries):
    """An override needs no entry of its own. If this fails, the method probably has no docstring."""
    missing = {
        f"{bases[-1].__name__}.{name}"
        for kind in [*filter(inspect.isclass, EXPORTED.values()), *RETURNED]
        for name, bases in public_methods(kind).items()
        if not any(f"{path_of(base)}.{name}" in entries for base in bases)
    }
    assert not missing, sorted(missing)
