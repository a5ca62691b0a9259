"""transformers' detectors with random weights, built without a download."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

_RESNET_18: dict[str, Any] = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
_PHRASES = [101, 4937, 1012, 3899, 1012, 102]  # "cat. dog." in BERT's tokens


def build(name: str, classes: int) -> nn.Module:
    """DETR, Deformable DETR and RT-DETR have a ResNet-18. The others have their configuration's backbone."""
    import transformers

    settings: dict[str, Any] = {"num_labels": classes, "auxiliary_loss": True}
    if name in ("Detr", "DeformableDetr"):
        stages = [4] if name == "Detr" else [2, 3, 4]
        settings["backbone_config"] = transformers.ResNetConfig(**_RESNET_18, out_indices=stages)
    elif name == "RTDetr":  # the published R18
        settings["backbone_config"] = transformers.RTDetrResNetConfig(**_RESNET_18, out_indices=[2, 3, 4])
        settings |= {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3}
    task = "UniversalSegmentation" if name == "Mask2Former" else "ObjectDetection"
    return getattr(transformers, f"{name}For{task}")(getattr(transformers, f"{name}Config")(**settings))


def infer(model: nn.Module, pixels: Tensor) -> Tensor:
    """The boxes, or the masks."""
    is_grounded = hasattr(model.config, "text_config")
    text = {"input_ids": torch.tensor([_PHRASES] * len(pixels), device=pixels.device)} if is_grounded else {}
    outputs = model(pixel_values=pixels, **text)
    return outputs.pred_boxes if "pred_boxes" in outputs else outputs.masks_queries_logits
