"""A detector from Hugging Face's transformers, such as DETR, YOLOS, RT-DETR or D-FINE.

Each predicts a set of objects, with one query for an object, so by default there is no NMS.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from pydet import ops
from pydet.errors import InputError, cause_of
from pydet.inference.optimized import Optimized
from pydet.inference.predictor import Predictor
from pydet.structures import Detections
from pydet.transforms.resizing import InputFormat, Placement

_SIZE_KEYS = ("height", "width", "max_height", "max_width", "shortest_edge", "longest_edge")
_PYRAMID_STRIDE = 32


@dataclass(frozen=True)
class ProcessorFormat(InputFormat):
    """The processor resizes, so that the network sees the very pixels that it sees in transformers.

    Attributes:
        rule: The processor's `size`: a height and a width, limits for both, or the short and the long side.
        letterbox: Pad to `size`, at the right and below, with the colour that is normalised to zero.
    """

    processor: Any = field(default=None, repr=False, compare=False)
    rule: Mapping[str, int] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, processor: Any) -> "ProcessorFormat":
        rule = {key: side for key in _SIZE_KEYS if (side := processor.size.get(key))}
        pad_size = getattr(processor, "pad_size", None) if getattr(processor, "do_pad", False) else None
        if pad_size:
            size = pad_size["height"], pad_size["width"]
        elif "shortest_edge" in rule:
            size = rule["shortest_edge"], rule["shortest_edge"]
        else:
            size = rule.get("height") or rule["max_height"], rule.get("width") or rule["max_width"]
        stride = _PYRAMID_STRIDE if "height" in rule and not any(s % _PYRAMID_STRIDE for s in size) else 1
        return cls(size, stride=stride, letterbox=bool(pad_size), processor=processor, rule=rule)

    def resized(self, size: int | tuple[int, int]) -> InputFormat:
        """One side takes the place of the short side, if the model has that rule."""
        height, width = super().resized(size).size
        if self.letterbox or "max_height" in self.rule:
            rule = {"max_height": height, "max_width": width}
        elif "shortest_edge" in self.rule and isinstance(size, int):
            rule = {key: round(side * size / self.size[0]) for key, side in self.rule.items()}
        else:
            rule = {"height": height, "width": width}
        return replace(self, size=(height, width), rule=rule)

    def place(self, original_size: tuple[int, int]) -> Placement:
        shape_only = torch.empty(3, *original_size[::-1], dtype=torch.uint8, device="meta")
        return Placement(original_size, _size_of(self._scaled(shape_only)), (0, 0))

    def prepare(self, pixels: Tensor) -> tuple[Tensor, Placement]:
        scaled = self._scaled(pixels)
        return scaled, Placement(_size_of(pixels), _size_of(scaled), (0, 0))

    def _scaled(self, pixels: Tensor) -> Tensor:
        only_resize = {"do_rescale": False, "do_normalize": False, "do_pad": False, "size": dict(self.rule)}
        try:
            scaled = self.processor(
                images=[pixels], input_data_format="channels_first", return_tensors="pt", **only_resize
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"the model's image processor cannot resize a picture of {pixels.shape[2]} x "
                f"{pixels.shape[1]} pixels: {cause_of(error)}"
            ) from error
        return scaled["pixel_values"][0]

    def finish(self, pixels: Tensor, placement: Placement) -> Tensor:
        pixels = pixels / 255
        if not self.letterbox:
            return pixels
        mean, _ = mean_and_std(self.processor)
        padded = mean.to(pixels).repeat(1, *self.size)
        padded[:, : pixels.shape[1], : pixels.shape[2]] = pixels
        return padded


def _size_of(pixels: Tensor) -> tuple[int, int]:
    return pixels.shape[2], pixels.shape[1]


def mean_and_std(processor: Any) -> tuple[Tensor, Tensor]:
    """Each [3,1,1], such that (pixels - mean) / std is the processor's result for pixels in 0 to 1."""
    white = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    stated = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = ((torch.ones(3) * torch.tensor(values) / white).view(3, 1, 1) for values in stated)
    return mean, std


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
    default_iou = 1.0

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
        post_process = self.processor.post_process_object_detection
        # Some processors keep only the best 100 unless they are told otherwise.
        all_of_them = (
            {"top_k": outputs.logits[0].numel()} if "top_k" in signature(post_process).parameters else {}
        )
        results = post_process(
            outputs, threshold=conf, target_sizes=[(height, width)] * len(images), **all_of_them
        )
        return [self._best_first(result, iou)[:max_det] for result in results]

    def _best_first(self, result: Mapping[str, Tensor], iou: float) -> Detections:
        labels = self.label_of_id[result["labels"]]
        found = Detections(result["boxes"], result["scores"], labels, self.classes)[labels != _NO_CLASS]
        if iou < 1:
            return found[ops.batched_nms(found.boxes, found.scores, found.labels, iou)]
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
