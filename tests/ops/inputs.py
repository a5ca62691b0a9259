"""Seeded inputs for the operators' tests, and the layouts in memory that they can be given."""

import contextlib
import math

import torch
from hypothesis import strategies as st

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
NAN, INF = math.nan, math.inf


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def floats(values, device="cpu"):
    return torch.tensor(values, dtype=torch.float32, device=device)


def row_of_boxes(n, step=2.0):
    """Unit squares along the x axis, `step` apart."""
    x = torch.arange(n) * step
    return torch.stack([x, x * 0, x + 1, x * 0 + 1], 1)


def scattered(n, g, canvas=200.0, smallest=4.0, largest=80.0):
    """Boxes anywhere on a square canvas, each side log-uniform between the two limits."""
    corner = torch.rand(n, 2, generator=g) * canvas
    return torch.cat([corner, corner + smallest * (largest / smallest) ** torch.rand(n, 2, generator=g)], 1)


def around(objects, n, g, jitter=0.15):
    """Boxes near the given ones, as a detector's candidates are."""
    chosen = objects[torch.randint(len(objects), (n,), generator=g)]
    sides = (chosen[:, 2:] - chosen[:, :2]).repeat(1, 2)
    return chosen + jitter * sides * torch.randn(n, 4, generator=g).clamp(-3, 3)


def clustered(n, g):
    return around(scattered(n // 8 + 1, g), n, g)


def on_a_grid(n, g):
    """Small whole numbers, so that equal boxes, shared edges and equal IoUs are common."""
    corner = torch.randint(8, (n, 2), generator=g)
    return torch.cat([corner, corner + torch.randint(1, 5, (n, 2), generator=g)], 1).float()


def degenerate(n, g):
    """Finite boxes of which many are flat, points or inverted."""
    corner = torch.randint(8, (n, 2), generator=g)
    return torch.cat([corner, corner + torch.randint(-2, 5, (n, 2), generator=g)], 1).float()


def spoil(values, g, oddities, share=0.08):
    """A copy in which some elements are replaced with one of `oddities`."""
    odd = torch.tensor(oddities, dtype=values.dtype)[torch.randint(len(oddities), values.shape, generator=g)]
    return torch.where(torch.rand(values.shape, generator=g) < share, odd, values)


def broken(n, g):
    """Boxes with some coordinates that are not finite, huge or minute."""
    return spoil(clustered(n, g), g, [NAN, INF, -INF, 3e38, -3e38, 1e20, 1e-30, -0.0])


def rotated(n, g, objects=None):
    """Clusters of "cxcywhr" boxes, alike in place and angle, on a canvas that grows with their number."""
    objects = objects or n // 8 + 1
    upright = scattered(objects, g, canvas=40 * objects**0.5)
    degrees = 720 * torch.rand(objects, 1, generator=g) - 360
    centres = torch.cat([upright[:, :2], upright[:, 2:] - upright[:, :2], degrees], 1)
    chosen = centres[torch.randint(objects, (n,), generator=g)]
    spread = torch.cat([0.15 * chosen[:, 2:4].repeat(1, 2), torch.full((n, 1), 10.0)], 1)
    return chosen + spread * torch.randn(n, 5, generator=g).clamp(-3, 3)


def rotated_on_a_grid(n, g):
    """Whole numbers and eighths of a turn, so that shared sides, corners and flat boxes are common."""
    centre, sides = torch.randint(6, (n, 2), generator=g), torch.randint(7, (n, 2), generator=g)
    return torch.cat([centre, sides, 45 * torch.randint(-8, 9, (n, 1), generator=g)], 1).float()


def rotated_and_broken(n, g):
    return spoil(rotated(n, g), g, [NAN, INF, -INF, 3e38, -3e38, 1e20, 1e-30, -0.0, -5.0], share=0.04)


def regions(n, features, g, largest=None):
    """RoIs in feature pixels, in no order of image, some of which hang over the edge of the map."""
    images, _, height, width = features.shape
    size = torch.tensor([width, height])
    sides = (0.02 + torch.rand(n, 2, generator=g)) * (size if largest is None else largest)
    centre = (torch.rand(n, 2, generator=g) * 1.2 - 0.1) * size
    return torch.cat([torch.randint(images, (n, 1), generator=g), centre - sides / 2, centre + sides / 2], 1)


def contiguous(tensor):
    return tensor.contiguous()


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def transposed(tensor):
    """The same values, with the first dimension fastest in memory."""
    backwards = list(reversed(range(tensor.dim())))
    return tensor.permute(backwards).contiguous().permute(backwards)


def sliced(tensor):
    """The same values at every other place of a larger tensor, along each dimension."""
    every_other = (slice(1, None, 2),) * tensor.dim()
    return tensor.new_full([2 * size + 1 for size in tensor.shape], 77)[every_other].copy_(tensor)


def misaligned(tensor):
    """The same values and strides, one element past an address that vector loads could use."""
    return (
        tensor.new_full([tensor.numel() + 1], 77).as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)
    )


def misaligned_channels_last(tensor):
    return misaligned(channels_last(tensor))


def cropped_channels_last(tensor):
    """Channels that are neighbours in memory, with gaps between the pixels and between the rows."""
    images, channels, height, width = tensor.shape
    larger = channels_last(tensor.new_full([images, channels + 4, height + 1, width + 1], 77))
    return larger[:, :channels, 1:, 1:].copy_(tensor)


LAYOUTS = [contiguous, transposed, sliced, misaligned]
MAP_LAYOUTS = [*LAYOUTS, channels_last, misaligned_channels_last, cropped_channels_last]

generators = st.integers(0, 2**31).map(rng)
dtypes = st.sampled_from(FLOATS)
layouts = st.sampled_from(LAYOUTS)
map_layouts = st.sampled_from(MAP_LAYOUTS)
box_makers = st.sampled_from([clustered, scattered, on_a_grid, degenerate, broken])
# Either side of the widths of NEON, AVX2 and AVX-512 vectors, of their pairs, and of a warp.
sizes = st.sampled_from([9, 33, 0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 63, 64, 65])


@contextlib.contextmanager
def deterministic(enabled=True):
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)
