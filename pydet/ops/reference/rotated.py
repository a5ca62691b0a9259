"""The area that two rotated rectangles share.

In the first box's frame it is [-w, w] x [-h, h]. Clamping the second box's outline into it traces the outline
of the intersection, so by Green's theorem the area is the integral of clamp(x) d clamp(y) around that box.
"""

from torch import Tensor

from pydet.ops._arguments import largest_coordinate


def shared_and_own_areas(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For "cxcywhr" boxes [..., 5] that broadcast: the area in both, and that of each."""
    x1, y1, w, h, cos1, sin1 = _frame(boxes1)
    x2, y2, w2, h2, cos2, sin2 = _frame(boxes2)
    x, y = (x2 - x1) * cos1 - (y2 - y1) * sin1, (x2 - x1) * sin1 + (y2 - y1) * cos1
    sin = sin1 * cos2 - cos1 * sin2
    cos = cos1 * cos2 + sin1 * sin2
    cos = cos + (1 - cos).detach() * (sin == 0)  # exactly 1 for parallel boxes

    corners = [
        (x + (i * w2 * cos - j * h2 * sin), y + (i * w2 * sin + j * h2 * cos))
        for i, j in [(1, -1), (1, 1), (-1, 1), (-1, -1)]
    ]
    edges = [_edge_integral(*corners[k - 1], *corners[k], w, h) for k in range(4)]
    area1, area2 = 4 * w * h, 4 * w2 * h2
    shared = ((edges[1] + edges[2]) + (edges[3] + edges[0])).relu().minimum(area1.minimum(area2))

    # Separate boxes would integrate to rounding noise, not to 0, so look for a gap along all four sides.
    c, s = cos.abs(), sin.abs()
    touching = (x.abs() < w + (w2 * c + h2 * s)) & (y.abs() < h + (w2 * s + h2 * c))
    touching = touching & ((x * cos + y * sin).abs() < w2 + (w * c + h * s))
    touching = touching & ((y * cos - x * sin).abs() < h2 + (w * s + h * c))
    return shared.where(touching, 0), area1, area2


def _frame(boxes: Tensor) -> tuple[Tensor, ...]:
    """The centre, the half sides, and the cosine and sine of an angle of at most 45 degrees either way."""
    boxes = boxes.where(boxes.isfinite().all(-1, keepdim=True), 0)
    limit = largest_coordinate(boxes)
    x, y, width, height = boxes[..., :4].clamp(-limit, limit).unbind(-1)
    # Whole quarter turns come off exactly, so every way of writing a rectangle gives the same numbers.
    degrees = boxes[..., 4].fmod(180)
    quarters = (degrees.detach() / 90 + 0.5).floor()
    radians, sideways = (degrees - 90 * quarters).deg2rad(), quarters.abs() == 1
    width, height = height.where(sideways, width), width.where(sideways, height)
    return x, y, width.relu() / 2, height.relu() / 2, radians.cos(), radians.sin()


def _edge_integral(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, w: Tensor, h: Tensor) -> Tensor:
    """The integral of clamp(x, -w, w) d clamp(y, -h, h) from (x0, y0) to (x1, y1)."""
    ya, yb, rise = _clamp(y0, h), _clamp(y1, h), (y1 - y0).abs()
    xa = x0 + (x1 - x0) * _fraction((ya - y0).abs(), rise)
    xb = x1 - (x1 - x0) * _fraction((y1 - yb).abs(), rise)
    low, high = xa.minimum(xb), xa.maximum(xb)
    left, right = _fraction(-w - low, high - low), _fraction(high - w, high - low)
    middle = (_clamp(low, w) + _clamp(high, w)) / 2
    return (w * (right - left) + middle * (1 - left - right)) * (yb - ya)


def _clamp(value: Tensor, limit: Tensor) -> Tensor:
    return value.maximum(-limit).minimum(limit)  # unlike clamp, these split the gradient evenly at a tie


def _fraction(part: Tensor, whole: Tensor) -> Tensor:
    """part / whole within [0, 1], with no gradient at either end. Parallel sides make `whole` 0."""
    between = (part > 0) & (part < whole)
    return (part / whole.where(between, 1)).where(between, (part > 0).to(part.dtype))
