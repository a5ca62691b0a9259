import pytest
import torch

from pydet import InputError, Sample
from pydet.data.measurements import measure
from pydet.detectors.yolo.anchors import cluster_anchors, mean_best_iou, shape_iou
from pydet.transforms.resizing import InputFormat


def test_shapes_are_compared_about_one_centre():
    iou = shape_iou(torch.tensor([[2.0, 4]]), torch.tensor([[2.0, 4], [4, 2], [4, 8]]))
    assert iou[0].tolist() == pytest.approx([1, 4 / 12, 8 / 32])


def test_small_shapes_are_told_apart_beside_a_large_one():
    # Euclidean k-means would spend two anchors on the large shape, whose sizes spread most in pixels.
    shapes = torch.tensor([[3.0, 6], [12, 4], [200, 150]])
    noise = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
    anchors = cluster_anchors(shapes.repeat(100, 1) * (0.08 * noise).exp(), 3)
    torch.testing.assert_close(anchors, shapes, rtol=0.03, atol=0)


def test_more_anchors_than_shapes():
    sizes = torch.tensor([[5.0, 7]] * 4)
    anchors = cluster_anchors(sizes, 3)
    assert anchors.shape == (3, 2)
    assert mean_best_iou(sizes, anchors) == pytest.approx(1)


def test_no_objects():
    with pytest.raises(InputError, match="has none"):
        cluster_anchors(torch.empty(0, 2), 3)


def test_sizes_are_in_the_networks_pixels_and_leave_out_crowds():
    sample = Sample(torch.zeros(3, 50, 200), [[10, 10, 30, 20], [0, 0, 99, 9]], [0, 0], crowd=[False, True])
    assert measure([sample]).in_input(InputFormat((100, 100))).tolist() == [[10, 20]]
