"""Replacements for the deformable attention of transformers' models, each of which has its own copy."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from pydet import ops
from pydet.patch.eligibility import are_ordinary
from pydet.patch.redirection import Replacement, UnexpectedTarget

Original = Callable[..., Tensor]


def _layer(
    original: Original,
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    points = sampling_locations, attention_weights
    if are_ordinary(value, *points):
        return ops.deformable_attention(value, value_spatial_shapes_list, *points)
    shapes = value_spatial_shapes, value_spatial_shapes_list, level_start_index
    return original(self, value, *shapes, *points, im2col_step)


def _function(
    original: Original,
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    attend = (
        ops.deformable_attention if are_ordinary(value, sampling_locations, attention_weights) else original
    )
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)


def _with_level_points(
    original: Original,
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str,
) -> Tensor:
    """The other method, "discrete", takes the nearest pixel."""
    arguments = value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list
    if method == "default" and are_ordinary(value, sampling_locations, attention_weights):
        return ops.deformable_attention(*arguments)
    return original(*arguments, method)


def compare(original: FunctionType, replacement: Replacement) -> None:
    """On a small problem with points beside the edges. Any formula that differs shows there."""
    shapes, names = [(3, 5), (2, 2)], inspect.signature(original).parameters
    points = (2, 3, 2, 6) if "num_points_list" in names else (2, 3, 2, 2, 3)
    with torch.device("cpu"), torch.autocast("cpu", enabled=False):
        generator = torch.Generator().manual_seed(0)
        value, locations, weights = (
            torch.rand(shape, dtype=torch.float64, generator=generator)
            for shape in [(2, 19, 2, 4), (*points, 2), points]
        )
        known = {
            "value": value,
            "value_spatial_shapes": shapes,
            "value_spatial_shapes_list": shapes,
            "sampling_locations": 1.6 * locations - 0.3,
            "attention_weights": weights,
            "num_points_list": [2, 4],
            "method": "default",
        }
        arguments = [known.get(name) for name in names]
        try:
            torch.testing.assert_close(replacement(original, *arguments), original(*arguments))
        except Exception as error:
            raise UnexpectedTarget(f"{original.__module__} has another formula than pydet expects") from error


_COPIES: dict[tuple[str, Replacement], str] = {
    ("MultiScaleDeformableAttention.forward", _layer): (
        "deformable_detr rt_detr lw_detr rf_detr grounding_dino mm_grounding_dino omdet_turbo"
    ),
    ("multi_scale_deformable_attention", _function): "mask2former oneformer",
    ("multi_scale_deformable_attention_v2", _with_level_points): "rt_detr_v2 d_fine deimv2",
}
REPLACEMENTS: dict[str, Replacement] = {
    f"transformers.models.{model}.modeling_{model}:{name}": replacement
    for (name, replacement), models in _COPIES.items()
    for model in models.split()
}
