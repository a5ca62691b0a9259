"""What tells a box from padding."""

from torch import Tensor


def has_area(boxes: Tensor, least_side: float = 0.0) -> Tensor:
    """For boxes [...,4]. False for padding, which is a box of zeros, and for NaN."""
    return (boxes[..., 2:] - boxes[..., :2] > least_side).all(dim=-1)
