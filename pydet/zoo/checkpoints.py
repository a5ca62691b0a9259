"""Loads and saves models. docs/training.md describes the checkpoint format."""

import json
import re
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor, nn

from pydet import __version__
from pydet.catalogue import detector_class
from pydet.detectors import Detector
from pydet.detectors.base import as_detector
from pydet.detectors.yolo.darknet import load_darknet
from pydet.errors import InputError
from pydet.files import replacing
from pydet.inference.predictor import Predictor, check_classes
from pydet.media.likeness import LOOK_BYTES
from pydet.nn.weight_files import check_not_blank, read_weights
from pydet.structures.classes import find_classes, listed
from pydet.text import read_class_names
from pydet.zoo import from_yolox
from pydet.zoo.fingerprints import fingerprints_in, pictures_of
from pydet.zoo.hugging_face import load_hugging_face
from pydet.zoo.migrations import FORMAT_VERSION, migrated_header, migrated_tensors
from pydet.zoo.published import MODELS, fetch

_HEADER = "pydet"
_TRAINING = "training/"
_OWN_BACKBONE = "module:"
_STATE_DICT_SUFFIXES = (".pth", ".pt", ".safetensors", "")
_MODEL_SUFFIXES = (".bin", ".cfg", ".ckpt", ".onnx", ".pt", ".pth", ".safetensors", ".weights")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class Checkpoint(NamedTuple):
    """A checkpoint's contents. To resume a run, `training` has tensors and `header["training"]` numbers."""

    header: dict[str, Any]
    weights: dict[str, Tensor]
    training: dict[str, Tensor]

    @property
    def trained_on(self) -> frozenset[bytes] | None:
        return fingerprints_in(self.header["trained_on"])

    @property
    def trained_on_looks(self) -> frozenset[bytes]:
        return fingerprints_in(self.header["trained_on_looks"], LOOK_BYTES) or frozenset()


def load(
    path: str | PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    keep_classes: bool = False,
    weights: str | PathLike[str] | None = None,
    names: str | PathLike[str] | None = None,
    norm_eps: float | None = None,
    backbone: nn.Module | None = None,
) -> Predictor:
    """Loads a model from a file, or downloads a published one. No code from a file is run.

    Args:
        path: A pydet checkpoint, a darknet `.cfg`, an `.onnx` file that pydet exported, a `.pth` of YOLOX
            or of torchvision's Faster R-CNN, or the folder of a Hugging Face model. It can also be a model to
            download: a name that `pydet models` lists, such as "yolox-s", or "owner/name" on Hugging Face.
        classes: New class names, to fine-tune the model on. Classes that the model already has are matched by
            name, and keep their weights. A warning names the model's other classes, which are dropped.
        keep_classes: Keep those other classes too, and add the new ones after them.
        weights: The `.weights` file of a darknet model, if it is not next to the `.cfg`.
        names: A text file with one class name on each line, for a darknet, YOLOX or torchvision model.
        norm_eps: The epsilon of the batch norms in a torchvision model, which its file does not store. By
            default it is 0 for frozen batch norms, and otherwise 1e-5.
        backbone: For a checkpoint that was trained with your own backbone, a new module of the same kind.
            It receives the checkpoint's weights, and becomes part of the model.

    Returns:
        The model, on the CPU and in evaluation mode. It is a `Detector`, which can be trained, unless it
        is an ONNX model.

    Raises:
        InputError: If a file is malformed or unsupported, the files do not belong together, or a
            download fails.
        OSError: If a file cannot be opened.
    """
    with torch.random.fork_rng(devices=[]):
        if backbone is None:
            model: Predictor = _load(
                Path(path), Path(weights) if weights else None, Path(names) if names else None, norm_eps
            )
        elif (weights, names, norm_eps) == (None, None, None) and (checkpoint := read_checkpoint(Path(path))):
            model = _build(checkpoint, Path(path), backbone)
        else:
            raise InputError(
                f"{path}: backbone= needs a pydet checkpoint, and can be combined only with classes="
            )
        return (model if classes is None else _with_classes(model, classes, keep_classes)).eval()


def _with_classes(model: Predictor, classes: Sequence[str], keep: bool) -> Detector:
    detector = as_detector(model, "given other classes")
    check_classes(classes)
    sources = find_classes(model.classes, classes)
    if keep:
        new = [name for name, label in zip(classes, sources, strict=True) if label is None]
        return detector.with_classes([*model.classes, *new])
    if dropped := [name for label, name in enumerate(model.classes) if label not in sources]:
        warnings.warn(
            f"the model loses these classes, which are not among the new ones: {listed(dropped)}. "
            "To keep them, pass --keep-classes or keep_classes=True",
            stacklevel=3,
        )
    return detector.with_classes(classes)


def save(model: Predictor, path: str | PathLike[str]) -> None:
    """Saves a model's weights, settings and class names as a safetensors checkpoint, which `load` reads.

    The write is atomic, so an interruption never leaves a partial file under this name.

    Args:
        model: The model to save.
        path: The file to write, such as "best.safetensors". An existing file is overwritten, and missing
            folders are created.

    Raises:
        InputError: If `path` is a folder, or the model is an optimized or ONNX model.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: a checkpoint needs a file name, but this is a folder")
    checkpoint = Checkpoint(header_of(as_detector(model, "saved")), model.state_dict(), {})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(path, checkpoint)


def header_of(model: Detector) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "version": __version__,
        "detector": model.kind,
        "classes": model.classes,
        "config": _stored_config(model),
        **pictures_of(model),
    }


def _stored_config(model: Detector) -> dict[str, Any]:
    """Code is never stored, so a user's own backbone leaves only the name of its class."""
    backbone = getattr(getattr(model, "settings", None), "backbone", None)
    if isinstance(backbone, nn.Module):
        return asdict(replace(model.settings, backbone=_OWN_BACKBONE + type(backbone).__name__))
    return model.config()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    tensors = checkpoint.weights | {_TRAINING + name: value for name, value in checkpoint.training.items()}
    dense = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    header = checkpoint.header | {"checksum": _checksum(dense)}
    with replacing(path) as partial:
        partial.write_bytes(serialise(dense, {_HEADER: json.dumps(header)}))


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = zlib.crc32(tensors[name].view(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def read_checkpoint(path: Path) -> Checkpoint | None:
    """Reads and checks a checkpoint. Returns None for a file that pydet did not write."""
    with path.open("rb") as file:
        if file.read(9)[8:] != b"{" and path.suffix.lower() != ".safetensors":
            return None
    try:
        with safe_open(path, "pt") as stored:
            if _HEADER not in (stored.metadata() or {}):
                return None
            header = json.loads(stored.metadata()[_HEADER])
            version = header["format"]
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: the checkpoint is damaged or truncated ({error})") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: the checkpoint has format {version!r:.20}, but this version of pydet reads "
            f"up to format {FORMAT_VERSION}; upgrade pydet"
        )
    if "checksum" not in header:
        check_not_blank(tensors, path)
    elif header.pop("checksum") != _checksum(tensors):
        raise InputError(f"{path}: the checkpoint is damaged: its tensors do not match its checksum")
    try:
        header, tensors = migrated_header(header), migrated_tensors(header, tensors)
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a usable checkpoint: {error}") from error
    training = {
        name.removeprefix(_TRAINING): tensors.pop(name) for name in [*tensors] if name.startswith(_TRAINING)
    }
    return Checkpoint(header, tensors, training)


def _load(path: Path, weights: Path | None, names: Path | None, norm_eps: float | None) -> Predictor:
    is_hugging_face = (path / "config.json").is_file() or _is_hub_name(path)
    if str(path) in MODELS and not path.is_file() and not is_hugging_face:
        path, weights, names = fetch(str(path), weights, names)
    if path.suffix.lower() == ".cfg":
        return load_darknet(path, weights, names)
    if weights is not None:
        raise InputError(f"{path}: only a darknet .cfg takes separate weights")
    if is_hugging_face:
        _refuse_names(names, path, "a Hugging Face model")
        return load_hugging_face(path.as_posix())
    if path.suffix.lower() == ".onnx":
        _refuse_names(names, path, "an ONNX model")
        from pydet.zoo.onnx_file import load_onnx  # It brings ONNX Runtime.

        return load_onnx(path)
    if checkpoint := read_checkpoint(path):
        _refuse_names(names, path, "a checkpoint")
        return _build(checkpoint, path)
    if path.suffix.lower() not in _STATE_DICT_SUFFIXES:
        raise InputError(
            f"{path}: not a model that pydet can load; give the .cfg of a darknet model, or a checkpoint"
        )
    state = {name.removeprefix("module."): value for name, value in read_weights(path).items()}
    classes = read_class_names(names) if names else None
    if from_yolox.is_yolox(state):
        return from_yolox.from_weights(state, path, classes)

    from pydet.zoo import from_torchvision  # It brings timm, which the other models do without.

    return from_torchvision.from_weights(state, path, classes, norm_eps)


def _is_hub_name(path: Path) -> bool:
    """Whether it is owner/name. What looks like a mistyped file is never sent to the hub."""
    looks_local = path.parent.exists() or path.suffix.lower() in _MODEL_SUFFIXES
    return _HUB_NAME.fullmatch(path.as_posix()) is not None and not looks_local


def _refuse_names(names: Path | None, path: Path, model: str) -> None:
    if names is not None:
        raise InputError(f"{path}: {model} has its own class names, so you cannot give it a names file")


def _with_backbone(config: Any, backbone: nn.Module | None, path: Path) -> Any:
    name = str(config.get("backbone")) if isinstance(config, dict) else ""
    if not name.startswith(_OWN_BACKBONE):
        if backbone is not None:
            raise InputError(
                f"{path}: the checkpoint has no backbone of your own, so load it without backbone="
            )
        return config
    if not isinstance(backbone, nn.Module):
        raise InputError(
            f"{path}: its backbone is your own module, and a checkpoint stores no code. Load it with "
            f"pydet.load(path, backbone={name.removeprefix(_OWN_BACKBONE):.60}(...)). "
            "To use it with the commands, export it to ONNX"
        )
    return config | {"backbone": backbone}


def _build(checkpoint: Checkpoint, path: Path, backbone: nn.Module | None = None) -> Detector:
    header = checkpoint.header
    config = _with_backbone(header.get("config"), backbone, path)
    try:
        model = detector_class(header["detector"]).from_weights(header["classes"], config, checkpoint.weights)
        model.trained_on, model.trained_on_looks = checkpoint.trained_on, checkpoint.trained_on_looks
    except (ValueError, LookupError, TypeError) as error:
        fault = "not a usable checkpoint" if backbone is None else "it was saved with another backbone"
        raise InputError(f"{path}: {fault}: {error}") from error
    return model
