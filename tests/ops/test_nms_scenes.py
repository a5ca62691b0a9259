"""Scenes big and odd enough to reach the CPU's spatial index, and the GPU's merges and later rounds."""

import pytest
import torch

from pydet import ops

from . import inputs
from .greedy import greedy_nms
from .inputs import rng, row_of_boxes


def aerial(n, g):
    return inputs.around(inputs.scattered(n // 3, g, canvas=3000), n, g)


def crowded(n, g):
    return inputs.scattered(n, g, canvas=300, smallest=8, largest=200)


def many_decades(n, g):
    """Sizes from 1e-12 to 1e12, each box about its own size from the origin."""
    scale = 10 ** (24 * torch.rand(n // 3, 1, generator=g) - 12)
    return inputs.around((inputs.scattered(n // 3, g, canvas=20, smallest=1, largest=2) - 10) * scale, n, g)


def small_among_large(n, g):
    return inputs.around(inputs.scattered(n // 2, g, canvas=4000, smallest=0.1, largest=3000), n, g)


def thin(n, g):
    objects = inputs.scattered(n // 2, g, canvas=1000, smallest=0.01, largest=1)
    objects[::2, 2] += 800
    objects[1::2, 3] += 800
    return inputs.around(objects, n, g)


def far_outliers(n, g):
    boxes = aerial(n, g)
    boxes[:12] = inputs.around(torch.tensor([[1e15, 1e15, 2e15, 2e15], [-1e30, -1e30, 1e30, 1e30]]), 12, g)
    return boxes


def distant_clusters(n, g):
    homes = torch.tensor([[0, 0], [1e6, 0], [-3e7, 3e7], [65536, -65536]]).repeat(1, 2)
    return aerial(n, g) + homes[torch.randint(4, (n,), generator=g)]


def coarse_coordinates(n, g):
    """So far from the origin that float32 steps by 8, the size of the boxes themselves."""
    return inputs.scattered(n, g, canvas=800, smallest=4, largest=40) + 1e8


def minute(n, g):
    """Areas around the smallest normal float32."""
    return aerial(n, g) * 2.0**-67


def tiling(n, g):
    """Power-of-two boxes at multiples of half their size: on every cell's edge, and often repeated."""
    sides = 2.0 ** torch.randint(1, 4, (n, 2), generator=g)
    corner = torch.randint(-12, 12, (n, 2), generator=g) * sides / 2
    return torch.cat([corner, corner + sides], 1)


def concentric(n, g):
    half_sides = 1.002 ** torch.randint(6000, (n, 2), generator=g)
    return torch.cat([-half_sides, half_sides], 1)


def partly_degenerate(n, g):
    return inputs.spoil(aerial(n, g), g, [inputs.NAN, inputs.INF, 0.0, -3e38, 3e38], share=0.05)


def sparse(n, g):
    """Most boxes overlap nothing, so the CPU kernel sets them aside."""
    objects = inputs.scattered(n - n // 20, g, canvas=30_000)
    return inputs.spoil(
        torch.cat([objects, inputs.around(objects, n // 20, g)]), g, [inputs.NAN], share=0.001
    )


def sparse_in_one_column(n, g):
    """Too many lie above one another for the CPU kernel's sweep from left to right."""
    boxes = row_of_boxes(n)[:, [1, 0, 3, 2]]
    boxes[1::50] = inputs.around(boxes, len(boxes[1::50]), g)
    return boxes


SCENES = [
    sparse,
    sparse_in_one_column,
    aerial,
    crowded,
    many_decades,
    small_among_large,
    thin,
    far_outliers,
    distant_clusters,
    coarse_coordinates,
    minute,
    tiling,
    concentric,
    partly_degenerate,
]


def assert_greedy(device, boxes, scores, threshold, labels=None):
    on_device = boxes.to(device), scores.to(device)
    if labels is None:
        kept = ops.nms(*on_device, threshold)
    else:
        kept = ops.batched_nms(*on_device, labels.to(device), threshold)
    assert kept.tolist() == greedy_nms(boxes, scores, threshold, labels)


@pytest.mark.large
@pytest.mark.parametrize("threshold", [0, 1e-6, 0.3, 0.5, 0.7, 0.99, 1])
@pytest.mark.parametrize("scene", SCENES)
def test_every_scene_at_every_threshold(device, scene, threshold):
    g = rng()
    assert_greedy(device, scene(3000, g), torch.randint(1000, (3000,), generator=g).float(), threshold)


@pytest.mark.large
@pytest.mark.parametrize("scene", [aerial, sparse, many_decades, thin, tiling, partly_degenerate])
def test_float64_boxes_follow_their_own_iou_matrix(device, scene):
    g = rng()
    boxes, scores = scene(2000, g).double().to(device), torch.arange(2000.0, device=device).flip(0)
    kept = torch.zeros(2000, dtype=torch.bool, device=device).index_fill(0, ops.nms(boxes, scores, 0.4), True)
    suppresses = (ops.box_iou(boxes, boxes) > 0.4).triu(1)
    assert torch.equal(kept, ~suppresses[kept].any(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [255, 257, 1023, 1024, 1025, 2100, 8193])
def test_sizes_around_the_tiles(device, n, dtype):
    g = rng(n)
    boxes = inputs.around(inputs.scattered(40, g), n, g, jitter=0.05)
    assert_greedy(device, boxes, torch.randn(n, generator=g, dtype=dtype).round(decimals=2), 0.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [2100, pytest.param(70_000, marks=pytest.mark.large)])
def test_the_whole_order_when_all_survive(device, n, dtype):
    scores = (torch.randn(n, generator=rng(), dtype=dtype) * 1e3).round()
    kept = ops.nms(row_of_boxes(n).to(device), scores.to(device), 0.5)
    assert torch.equal(kept.cpu(), scores.argsort(descending=True, stable=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scores_that_differ_only_in_their_last_bits(device, dtype):
    """The CPU kernel sorts by the highest bits first, and then the runs that those leave tied."""
    g = rng()
    steps = torch.randint(2**12, (1500,), generator=g) >> torch.randint(12, (1500,), generator=g)
    scales = 10.0 ** torch.randint(-30, 30, (1500,), generator=g).clamp(max=9) * (-1) ** torch.arange(1500)
    scores = scales.to(dtype) * (1 + steps.to(dtype) * torch.finfo(dtype).eps)
    kept = ops.nms(row_of_boxes(1500).to(device), scores.to(device), 0.5)
    assert torch.equal(kept.cpu(), scores.argsort(descending=True, stable=True))


@pytest.mark.parametrize("n", [1100, pytest.param(20_000, marks=pytest.mark.large)])
def test_a_chain_in_which_each_box_decides_the_next(device, n):
    kept = ops.nms(row_of_boxes(n, step=0.25).to(device), -torch.arange(float(n), device=device), 0.5)
    assert kept.tolist() == list(range(0, n, 2))


@pytest.mark.large
def test_kept_boxes_suppress_copies_that_come_much_later(device):
    boxes = row_of_boxes(5000).repeat(3, 1).to(device)
    assert ops.nms(boxes, torch.ones(15_000, device=device), 0.9).tolist() == list(range(5000))


@pytest.mark.parametrize("n", [1500, pytest.param(9000, marks=pytest.mark.large)])
@pytest.mark.parametrize(
    ("groups", "spacing"), [(2, 1), (80, 1), (1000, 1), (3, -(2**61)), (80, 2**32), (700, 2**53 + 1)]
)
def test_few_and_many_groups_with_dense_and_sparse_labels(device, n, groups, spacing):
    g = rng()
    boxes = aerial(n, g) if groups < 10 else inputs.around(inputs.scattered(10, g), n, g)
    labels = torch.randint(groups, (n,), generator=g) * spacing
    assert_greedy(device, boxes, torch.randint(500, (n,), generator=g).float(), 0.4, labels)
