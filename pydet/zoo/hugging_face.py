"""Reads a Hugging Face model: quietly, with no usage reports, and without running code from its files."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from pydet.catalogue import detector_class
from pydet.detectors import Detector
from pydet.detectors.detr.configs import (
    NO_CLASS,
    check_transformers,
    detector_config,
    network_values,
    processor_values,
)
from pydet.errors import InputError, cause_of

# Without it, transformers asks a public service to convert a model that has only pickled weights.
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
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


def load_hugging_face(source: str) -> Detector:
    """From owner/name on the hub, or from a folder that `save_pretrained` wrote."""
    check_transformers()
    try:
        with _quietly(), _privately():
            return from_transformers(*_read(source))
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except Exception as error:  # transformers, the hub and safetensors each have their own types.
        raise InputError(f"{source}: cannot be read as a Hugging Face model: {cause_of(error)}") from error


def from_transformers(network: Any, processor: Any) -> Detector:
    """It is built anew as a checkpoint's model is, so that both predict and train alike."""
    classes, label_of_id = _real_classes(network.config.id2label)
    parts = {"network": network_values(network.config), "processor": processor_values(processor)}
    model = detector_class("detr").from_config(classes, parts | {"label_of_id": label_of_id})
    model.get_submodule("network").load_state_dict(network.state_dict())
    model.trained_on = None
    return model


def _read(source: str) -> tuple[Any, Any]:
    from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    detector_config(config.model_type)
    processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    network, report = AutoModelForObjectDetection.from_pretrained(
        source,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        use_safetensors=True,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:  # transformers would fill them with random numbers.
        raise InputError(f"its weights lack {len(missing)} tensors, such as {min(missing)}")
    return network, processor


def _real_classes(names: Mapping[int, str]) -> tuple[list[str], list[int]]:
    """Each name once, without placeholders such as those in COCO's unused ids; and the label of each id."""
    ids = range(len(names))
    real = {id_: names[id_] for id_ in ids if names.get(id_, "").strip().lower() not in _PLACEHOLDERS}
    if _NEVER_LABELLED_IN_COCO.items() <= real.items():
        real = {id_: name for id_, name in real.items() if id_ not in _NEVER_LABELLED_IN_COCO}
    classes = list(dict.fromkeys(real.values()))
    return classes, [classes.index(real[id_]) if id_ in real else NO_CLASS for id_ in ids]


@contextmanager
def _quietly() -> Iterator[None]:
    """Only a download still shows its progress, and only on a terminal."""
    from huggingface_hub import utils as hub
    from transformers.utils import logging as bars

    with ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if bars.is_progress_bar_enabled():
            hub_had_bars = not hub.are_progress_bars_disabled()
            undo.callback(hub.enable_progress_bars if hub_had_bars else hub.disable_progress_bars)
            undo.callback(bars.enable_progress_bar)
            bars.disable_progress_bar()
            if hub_had_bars and sys.stderr.isatty():
                hub.enable_progress_bars()
        yield


@contextmanager
def _privately() -> Iterator[None]:
    from huggingface_hub import constants

    with ExitStack() as undo:
        # The hub reads its environment variable only once, when it is imported.
        undo.callback(setattr, constants, "HF_HUB_DISABLE_TELEMETRY", constants.HF_HUB_DISABLE_TELEMETRY)
        constants.HF_HUB_DISABLE_TELEMETRY = True
        if _NO_CONVERSION not in os.environ:
            undo.callback(os.environ.pop, _NO_CONVERSION, None)
            os.environ[_NO_CONVERSION] = "1"
        yield
