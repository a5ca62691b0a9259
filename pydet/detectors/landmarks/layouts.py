"""What the points mean: which are each other's mirror images, and what their error is measured against."""

from collections.abc import Sequence

from torch import Tensor

from pydet import ops
from pydet.transforms.mirroring import twins

# iBUG's 68 points on a face. Each range is its own mirror image when reversed, as are the pairs.
_FACE_POINTS = 68
_FACE_RANGES = ((0, 16), (17, 26), (31, 35), (48, 54), (55, 59), (60, 64), (65, 67))
_FACE_PAIRS = ((36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46))
_OUTER_EYE_CORNERS = 36, 45


def is_face(names: Sequence[str]) -> bool:
    return len(names) == _FACE_POINTS and all(name.isdecimal() for name in names)


def mirror_order(names: Sequence[str]) -> tuple[int, ...]:
    """For each point, the one that takes its place in a mirror; or nothing, if the names do not tell."""
    if is_face(names):
        order = list(range(_FACE_POINTS))
        for first, last in _FACE_RANGES:
            order[first : last + 1] = range(last, first - 1, -1)
        for left, right in _FACE_PAIRS:
            order[left], order[right] = right, left
        return tuple(order)
    order = twins(names)
    return tuple(order) if sorted(order) == list(range(len(names))) != order else ()


def normalised_errors(found: Tensor, truth: Tensor, boxes: Tensor, names: Sequence[str]) -> Tensor:
    """For each object, the mean distance of its labelled points [N,K,2], and NaN if it has none.

    The unit is the distance between the outer eye corners for a face, and else the root of the box's area.
    """
    if is_face(names):
        left, right = _OUTER_EYE_CORNERS
        unit = (truth[:, left] - truth[:, right]).norm(dim=1)
    else:
        unit = ops.box_area(boxes).sqrt()
    return (found - truth).norm(dim=2).nanmean(dim=1) / unit
