"""Hugging Face's detectors as tiny networks with random weights. It skips without transformers."""

import pytest
import torch

hf = pytest.importorskip("transformers")

NAMES = {0: "N/A", 1: "cat", 2: "dog", 3: "N/A", 4: "cat", 5: "bird"}
SHORT_SIDE = {"shortest_edge": 64, "longest_edge": 100}
LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
DETR = {"id2label": NAMES, "d_model": 32, "num_queries": 12, "dropout": 0.0, **LAYERS}
RESNET = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
HYBRID_ENCODER = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
SQUARE = {"height": 64, "width": 64}


def detr(config=hf.DetrConfig, processor=hf.DetrImageProcessor, **options):
    backbone = hf.ResNetConfig(**RESNET, out_features=["stage4"])
    return config(backbone_config=backbone, **DETR), processor(**{"size": SHORT_SIDE} | options)


def yolos():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = hf.YolosConfig(id2label=NAMES, image_size=[64, 96], num_detection_tokens=12, **sizes)
    return config, hf.YolosImageProcessor(size=SHORT_SIDE)


def rt_detr():
    backbone = hf.RTDetrResNetConfig(**RESNET, out_indices=[2, 3, 4])
    config = hf.RTDetrConfig(backbone_config=backbone, **HYBRID_ENCODER, **DETR)
    return config, hf.RTDetrImageProcessor(size={"height": 64, "width": 96})


def d_fine():
    widths = {f"stage_{part}_channels": [8] * 4 for part in ("in", "mid", "out")}
    depths = {"stage_num_blocks": [1] * 4, "stage_numb_of_layers": [1] * 4}
    backbone = hf.HGNetV2Config(
        stem_channels=[3, 8, 8], hidden_sizes=[8] * 4, out_indices=[2, 3, 4], **widths, **depths
    )
    config = hf.DFineConfig(backbone_config=backbone, depth_mult=0.34, **HYBRID_ENCODER, **DETR)
    return config, hf.RTDetrImageProcessor(size=SQUARE)


def rf_detr():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_windows": 2}
    backbone = hf.RfDetrDinov2Config(image_size=64, patch_size=8, out_indices=[1, 2], **sizes)
    config = hf.RfDetrConfig(backbone_config=backbone, group_detr=2, c2f_num_blocks=1, **DETR)
    return config, hf.RfDetrImageProcessor(size=SQUARE)


FAMILIES = {
    "detr": detr,
    "conditional": lambda: detr(hf.ConditionalDetrConfig, hf.ConditionalDetrImageProcessor),
    "yolos": yolos,
    "rt-detr": rt_detr,
    "d-fine": d_fine,
    "rf-detr": rf_detr,
    "padded": lambda: detr(size={"max_height": 96, "max_width": 96}, pad_size={"height": 96, "width": 96}),
}


def published(family):
    torch.manual_seed(0)
    config, processor = FAMILIES[family]()
    network = hf.AutoModelForObjectDetection.from_config(config).eval()
    with torch.no_grad():  # As they are initialised, all queries would give one answer for every picture.
        for name, values in network.named_parameters():
            if values.ndim == 2:
                values.normal_(std=1 if "query_position" in name else values.shape[1] ** -0.5)
            elif values.ndim == 4:
                values.normal_(std=values.shape[1:].numel() ** -0.5)
            elif "class" in name and len(values) in (6, 7):
                values.zero_()[[0, 3]] = -9
    return network, processor


def write_model(folder, family):
    network, processor = published(family)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor
