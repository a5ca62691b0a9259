"""transformers' copies of deformable attention give the same results patched, and do run pydet's kernel."""

import pkgutil
from types import FunctionType

import pytest
import torch
from small_detectors import ops_called
from torch.testing import assert_close

import pydet
from pydet.patch import deformable
from tests.ops.inputs import rng
from tests.ops.test_deformable import SHAPES, random_case, with_gradients

transformers = pytest.importorskip("transformers")


def as_attention(target, method="default"):
    """With the arguments of pydet's operator."""
    try:
        function = pkgutil.resolve_name(target)
    except (ImportError, AttributeError):
        pytest.skip("this version of transformers lacks the model")
    if target.endswith("forward"):
        return lambda value, shapes, *points: function(None, value, None, shapes, None, *points, 64)
    if target.endswith("v2"):
        return lambda value, shapes, *points: function(
            value, shapes, *(each.flatten(3, 4) for each in points), [1, 3, 2], method
        )
    return function


@pytest.mark.parametrize("target", deformable.REPLACEMENTS, ids=lambda target: target.split(".")[2])
def test_each_copy_gives_the_same_values_and_gradients(target, device):
    attend, case = as_attention(target), random_case(rng())
    with pydet.patch_transformers(), ops_called() as called:
        got = with_gradients(attend, case, device=device)
    assert called == {"deformable_attention", "deformable_attention_backward"}
    assert_close(got, with_gradients(attend, case, device=device))


def test_sampling_of_the_nearest_pixel_is_left_alone():
    (target,) = (name for name in deformable.REPLACEMENTS if "d_fine" in name)
    attend, (value, *points) = as_attention(target, "discrete"), random_case(rng())
    with pydet.patch_transformers(), ops_called() as called:
        got = attend(value, SHAPES, *points)
    assert not called
    assert got.equal(attend(value, SHAPES, *points))


def test_a_model_with_another_formula_is_left_alone_and_the_others_are_not(monkeypatch):
    from transformers.models.mask2former import modeling_mask2former as module

    theirs = module.multi_scale_deformable_attention
    constants = tuple("border" if constant == "zeros" else constant for constant in theirs.__code__.co_consts)
    changed = FunctionType(theirs.__code__.replace(co_consts=constants), vars(module))
    monkeypatch.setattr(module, theirs.__name__, changed)
    value, *points = random_case(rng())
    with pytest.warns(UserWarning, match="mask2former has another formula"):
        patch = pydet.patch_transformers()
    with patch:
        with ops_called() as called:
            changed(value, SHAPES, *points)
        assert not called
        with ops_called() as called:
            as_attention(next(iter(deformable.REPLACEMENTS)))(value, SHAPES, *points)
        assert called == {"deformable_attention"}


def test_an_export_contains_transformers_own_formula():
    class Attention(torch.nn.Module):
        def forward(self, value, locations, weights):
            return attend(value, SHAPES, locations, weights)

    attend = as_attention(next(iter(deformable.REPLACEMENTS)))
    with pydet.patch_transformers():
        program = torch.export.export(Attention(), tuple(random_case(rng())))
    assert "grid_sampler" in program.graph_module.code
