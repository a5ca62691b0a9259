"""RoI pooling in ONNX Runtime against the kernels, at other sizes than it was exported with."""

import pytest
import torch
from exporting import EXPORTERS, exported
from torch.testing import assert_close

from pydet import ops
from tests.ops.inputs import INF, NAN, regions, rng, scattered

pytestmark = pytest.mark.parametrize("exporter", EXPORTERS)


def test_roi_align_and_roi_pool(exporter):
    def pooled(features, rois):
        return [
            ops.roi_align(features, rois, (3, 2), 0.5, 2),
            ops.roi_align(features, rois, 2, aligned=True),
            ops.roi_align(features, rois, 2, 1, 3, aligned=True),
            ops.roi_align(features.double(), rois, 2, 1 / 3),
            ops.roi_align(features.half(), [rois[:, 1:]], 2),
            ops.roi_pool(features, rois, (2, 3), 0.5),
            ops.RoIPool(2, 1.0)(features.half(), rois),
        ]

    g = rng()
    example = torch.randn(2, 3, 9, 11, generator=g, requires_grad=True)
    run = exported(exporter, pooled, [example, regions(5, example, g)], [[0, 2, 3], [0]])
    features = torch.randn(3, 3, 14, 8, generator=g)
    odd = torch.tensor([[0, 5, 6, 1, 2], [1, 2, 2, 2, 2], [2, 90, 90, 99, 99], [0, 0.5, 1.5, 2.5, 4.5]])
    for rois in (regions(40, features, g), odd, odd[:1], odd[:0]):
        for got, wanted in zip(run(features, rois), pooled(features, rois), strict=True):
            tolerance = {torch.half: 2e-3, torch.float32: 1e-5, torch.float64: 1e-6}[wanted.dtype]
            assert_close(got, wanted, rtol=0, atol=tolerance)

    bad = torch.tensor(
        [[3, 0, 0, 2, 2], [-1, 0, 0, 2, 2], [0, 0, NAN, 2, 2], [0, 0, 0, INF, 2], [2, 0, 0, 2, 2]]
    )
    aligned, *_, maxima, _ = run(features, bad)
    for result in (aligned, maxima):
        assert result[:4].isnan().all()
        assert result[4].isfinite().all()

    features[0, 0], features[0, 1, ::2] = -INF, NAN
    assert_close(run(features, odd)[5], pooled(features, odd)[5])


@pytest.mark.parametrize("strides", [None, [4, 8, 32]], ids=["inferred", "given, with a gap"])
def test_pyramid_pooler(exporter, strides):
    pooler = ops.MultiScaleRoIAlign(["a", "b", "c"], (2, 3), 2, strides=strides, aligned=bool(strides))

    def pooled(a, b, c, boxes1, boxes2):
        return [pooler({"a": a, "b": b, "c": c}, [boxes1, boxes2], [(a.shape[2] * 4, a.shape[3] * 4)] * 2)]

    def inputs(height, width, counts):
        maps = [torch.randn(2, 3, height // s, width // s, generator=g) for s in strides or [4, 8, 16]]
        return *maps, *(scattered(count, g, largest=500) for count in counts)

    g = rng()
    run = exported(exporter, pooled, inputs(256, 320, [4, 5]), [[2, 3]] * 3 + [[0]] * 2)
    for sizes in [(384, 192, [60, 30]), (256, 320, [1, 0]), (64, 64, [0, 0])]:
        tensors = inputs(*sizes)
        assert_close(run(*tensors), pooled(*tensors), rtol=0, atol=1e-4)
