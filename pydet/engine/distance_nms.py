"""NMS by distance IoU as a loop that can be exported. ONNX's own NMS knows only plain IoU."""

import torch
from torch import Tensor

from pydet import ops


def distance_nms(boxes: Tensor, scores: Tensor, conf: float, iou: float, exponent: float) -> Tensor:
    """The scores [B,N,C] of boxes [B,N,4], with 0 for each that does not survive `nms(overlap="diou")`.

    Each turn keeps the best remaining box of every class in every picture.
    """
    by_class = scores.transpose(1, 2).contiguous()
    places = torch.arange(boxes.shape[1])

    def turn(waiting: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        best = waiting.argmax(dim=2, keepdim=True)
        chosen = boxes.gather(1, best.expand(-1, -1, 4))
        overlap = ops.box_iou(chosen, boxes)
        penalty = (overlap - ops.distance_box_iou(chosen, boxes)).clamp(min=0) ** exponent
        is_best = places == best
        return waiting.where(~is_best & (overlap - penalty <= iou), 0), kept + waiting.where(is_best, 0)

    start = by_class.where(by_class > conf, 0), torch.zeros_like(by_class)
    return torch.while_loop(lambda waiting, _: (waiting > 0).any(), turn, start)[1].transpose(1, 2)
