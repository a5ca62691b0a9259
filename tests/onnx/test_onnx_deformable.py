"""Deformable attention in ONNX Runtime against the kernel."""

import pytest
import torch
from exporting import EXPORTERS, exported
from torch.testing import assert_close

from pydet import ops
from tests.ops.inputs import INF, NAN, rng
from tests.ops.test_deformable import SHAPES, random_case


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_with_other_images_and_queries_than_it_was_exported_with(exporter):
    def attend(value, locations, weights):
        uneven = locations.flatten(3, 4), weights.flatten(3), [1, 3, 2]
        return [
            ops.deformable_attention(value, SHAPES, locations, weights),
            ops.deformable_attention(value.half(), SHAPES, *uneven),
        ]

    run = exported(exporter, attend, random_case(rng()), [[0], [0, 1], [0, 1]])
    _, locations, _ = case = random_case(rng(1), images=3, queries=7)
    locations[0, :3, :, :, 0, 0] = torch.tensor([NAN, INF, -1e30]).view(3, 1, 1)
    for got, expected in zip(run(*case), attend(*case), strict=True):
        assert_close(got, expected, rtol=0, atol=1e-5 if got.dtype == torch.float32 else 4e-3)
