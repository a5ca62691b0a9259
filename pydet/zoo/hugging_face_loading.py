"""Reads a Hugging Face model: quietly, with no usage reports, and without running code from its files."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from safetensors import SafetensorError

from pydet.errors import InputError, MissingExtraError, cause_of
from pydet.zoo.hugging_face import HuggingFaceDetector

# Without it, transformers asks a public service to convert a model that has only pickled weights.
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_TEXT_DETECTORS = "pp_ocr"


def load_hugging_face(source: str) -> HuggingFaceDetector:
    """From owner/name on the hub, or from a folder that `save_pretrained` wrote."""
    if find_spec("transformers") is None:
        raise MissingExtraError(
            f"{source}: a Hugging Face model needs the `transformers` extra: "
            'run pip install ".[transformers]" in pydet\'s source folder',
            name="transformers",
        )
    try:
        with _quietly(), _privately():
            return HuggingFaceDetector(*_read(source))
    except InputError:
        raise
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{source}: cannot be read as a Hugging Face model: {cause_of(error)}") from error


def _read(source: str) -> tuple[Any, Any]:
    from transformers import (
        MODEL_FOR_OBJECT_DETECTION_MAPPING,
        AutoConfig,
        AutoImageProcessor,
        AutoModelForObjectDetection,
    )

    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    if type(config) not in MODEL_FOR_OBJECT_DETECTION_MAPPING or config.model_type.startswith(
        _TEXT_DETECTORS
    ):
        raise InputError(f"{source}: is a {config.model_type} model, which is not an object detector")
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
        raise InputError(f"{source}: its weights lack {len(missing)} tensors, such as {min(missing)}")
    return network, processor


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
