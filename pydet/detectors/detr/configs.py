"""transformers' networks and image processors, to and from the values that a checkpoint stores.

Those values are not trusted. A config of transformers can name code, an attention kernel or a backbone on the
hub, so only what describes the layers and the loss is let through.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from pydet.errors import InputError, check_extra

NO_CLASS = -1

_TEXT_DETECTORS = "pp_ocr"
_BACKBONE_OUTPUTS = {"out_features", "out_indices"}
# Tying would overwrite heads that were trained apart, and anchors of one size would fit no other input.
_LEFT_OUT = {"tie_word_embeddings", "anchor_image_size"}
_COUNTS = re.compile("layers|depth|blocks|stages|levels|points|group|eval_idx")
_LARGEST_COUNT = 128
_PROCESSOR_KEYS = (
    *("do_resize", "size", "resample", "do_pad", "pad_size"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
)


def check_transformers() -> None:
    check_extra("a Hugging Face model", "transformers", "transformers")


def detector_config(model_type: Any) -> Any:
    """transformers' class for the config of such a detector."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES as DETECTORS

    if model_type not in DETECTORS or str(model_type).startswith(_TEXT_DETECTORS):
        raise InputError(f"it is a {model_type!s:.60} model, which is not an object detector")
    return CONFIG_MAPPING[model_type]


def network_values(config: Any) -> dict[str, Any]:
    return _architecture(json.loads(json.dumps(config.to_dict())), type(config))


def processor_values(processor: Any) -> dict[str, Any]:
    values = json.loads(processor.to_json_string())
    return {"type": type(processor).__name__} | _only(_PROCESSOR_KEYS, values)


def build_network(values: Mapping[str, Any], names: Sequence[str]) -> Any:
    """With random weights, and an output for each name."""
    from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING

    kind = detector_config(values.get("model_type"))
    config = kind(**_architecture(values, kind), id2label=dict(enumerate(names)), tie_word_embeddings=False)
    network: Any = MODEL_FOR_OBJECT_DETECTION_MAPPING[kind]
    return network(config)


def build_processor(values: Mapping[str, Any]) -> Any:
    import transformers

    name = str(values.get("type"))
    kind: Any = getattr(transformers, name, None) if "ImageProcessor" in name else None
    if not hasattr(kind, "post_process_object_detection"):
        raise InputError(f"{name!r:.60} is not the image processor of an object detector")
    return kind(**_only(_PROCESSOR_KEYS, values))


def _architecture(values: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """The fields that this kind of config adds to those of every config, and the same of its parts."""
    from transformers import PreTrainedConfig

    own = {field.name for field in fields(kind)} - {field.name for field in fields(PreTrainedConfig)}
    kept = _only(sorted((own | _BACKBONE_OUTPUTS) - _LEFT_OUT), values)
    for name, value in kept.items():
        counts = [len(value), *value] if isinstance(value, list) else [value]
        if _COUNTS.search(name) and any(
            isinstance(n, int | float) and abs(n) > _LARGEST_COUNT for n in counts
        ):
            raise InputError(f"its {name} is above {_LARGEST_COUNT}")
    for name, part in kind.sub_configs.items():
        given = kept.get(name) or {}
        kept[name] = _architecture(given, _backbone_config(given) if name == "backbone_config" else part)
    return kept | {"model_type": kind.model_type}


def _backbone_config(values: Mapping[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_BACKBONE_MAPPING_NAMES as BACKBONES

    # timm would fetch a name with a source, such as hf-hub:.
    if values.get("model_type") not in BACKBONES or ":" in str(values.get("backbone")):
        raise InputError("its backbone is not one that transformers or timm can build without a download")
    return CONFIG_MAPPING[values["model_type"]]


def _only(names: Sequence[str], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}
