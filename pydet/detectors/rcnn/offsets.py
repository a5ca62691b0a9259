"""Box regression, as the region proposal network and Fast R-CNN's head both do it."""

from torch import Tensor
from torch.nn import functional as F

from pydet import ops


class Offsets:
    """From a region P to a box G, each as centre and sides:

    t = weights * ((Gx - Px) / Pw, (Gy - Py) / Ph, ln(Gw / Pw), ln(Gh / Ph))

    Args:
        beta: Where the loss turns from a square into a line.
    """

    def __init__(self, weights: tuple[float, float, float, float], beta: float) -> None:
        self.coder = ops.BoxCoder(weights)
        self.beta = beta

    def loss(self, predicted: Tensor, regions: Tensor, truth: Tensor, foreground: Tensor) -> Tensor:
        """sum_foreground smoothL1(predicted - t), for tensors [B,S,4] and a mask [B,S].

        smoothL1(x) = x^2 / (2 beta) if |x| < beta, else |x| - beta / 2
        """
        wanted = self.coder.encode_single(truth, regions)
        error = (predicted.float() - wanted).where(foreground.unsqueeze(2), 0)
        return F.smooth_l1_loss(error, error.new_zeros(()).expand_as(error), reduction="sum", beta=self.beta)

    def apply(self, offsets: Tensor, regions: Tensor, image_size: tuple[int, int]) -> Tensor:
        """The boxes, cut to the image, that offsets [B,N,4] or [B,N,C,4] make of regions [B,N,4]."""
        boxes = self.coder.decode_single(offsets.flatten(2).flatten(0, 1), regions.flatten(0, 1))
        return ops.clip_boxes_to_image(boxes.reshape(offsets.shape), image_size)
