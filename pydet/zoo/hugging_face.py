"""A detector from Hugging Face's transformers, such as DETR, YOLOS, RT-DETR or D-FINE.

Each predicts a set of objects, with one query for an object, so there is no NMS.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pydet.errors import InputError, cause_of
from pydet.inference.optimized import Optimized
from pydet.inference.predictor import Predictor
from pydet.structures import Detections
from pydet.zoo.hugging_face_input import ProcessorFormat, mean_and_std

_PLACEHOLDERS = ("", "n/a")
_NEVER_LABELLED_IN_COCO = {
    12: "street sign",
    26: "hat",
    29: "shoe",
    30: "eye glasses",
    45: "plate",
    66: "mirror",
    68: "window",
    69: "desk",
    71: "door",
    83: "blender",
}
_NO_CLASS = -1


class HuggingFaceDetector(Predictor):
    """`network` and `processor` are transformers' own objects. It predicts and is scored, but not trained."""

    kind = "hugging-face"
    trained_on = None

    mean: Tensor
    std: Tensor
    label_of_id: Tensor

    def __init__(self, network: Any, processor: Any) -> None:
        classes, label_of_id = _real_classes(network.config.id2label)
        input_format = ProcessorFormat.of(processor)
        super().__init__(classes, input_format)
        self.network: nn.Module = network
        self.processor = processor
        self.is_padded = input_format.letterbox
        mean, std = mean_and_std(processor)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)
        self.register_buffer("label_of_id", label_of_id, persistent=False)

    def forward(self, images: Tensor) -> Any:
        """The network's own output, for a batch [B,3,H,W] in 0 to 1."""
        pixels = ((images - self.mean) / self.std).contiguous()
        if self.is_padded and "pixel_mask" in self.processor.model_input_names:
            return self.network(pixel_values=pixels, pixel_mask=_picture_mask(pixels))
        return self.network(pixel_values=pixels)

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        height, width = images.shape[-2:]
        try:
            outputs = self(images)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:  # No config states which sizes its network can take.
            raise InputError(
                f"the model failed on an input of {width} x {height} pixels: {cause_of(error)}"
            ) from error
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        results = self.processor.post_process_object_detection(
            outputs, threshold=conf, target_sizes=[(height, width)] * len(images)
        )
        return [self._best_first(result)[:max_det] for result in results]

    def _best_first(self, result: Mapping[str, Tensor]) -> Detections:
        labels = self.label_of_id[result["labels"]]
        found = Detections(result["boxes"], result["scores"], labels, self.classes)[labels != _NO_CLASS]
        return found[found.scores.argsort(descending=True, stable=True)]

    def optimize(self, *, cache: bool = False) -> Predictor:
        return Optimized(self, cache)


def _real_classes(names: Mapping[int, str]) -> tuple[list[str], Tensor]:
    """Each name once, without placeholders such as those in COCO's unused ids; and the label of each id."""
    real = {id_: name for id_, name in sorted(names.items()) if name.strip().lower() not in _PLACEHOLDERS}
    if _NEVER_LABELLED_IN_COCO.items() <= real.items():
        real = {id_: name for id_, name in real.items() if id_ not in _NEVER_LABELLED_IN_COCO}
    classes = list(dict.fromkeys(real.values()))
    # One more, as some networks have an output beyond their last name.
    label_of_id = torch.full((max(names) + 2,), _NO_CLASS)
    for id_, name in real.items():
        label_of_id[id_] = classes.index(name)
    return classes, label_of_id


def _picture_mask(pixels: Tensor) -> Tensor:
    """[B,H,W], with 0 in the rows and columns of padding, which normalising has turned to zeros."""
    filled = pixels.ne(0).any(1)
    return (filled.any(2, keepdim=True) & filled.any(1, keepdim=True)).long()
