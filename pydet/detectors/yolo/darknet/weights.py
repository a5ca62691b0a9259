"""A darknet .weights file: a header, then bare float32 values in the order of the cfg's layers."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from pydet.detectors.yolo.darknet.architecture import Architecture
from pydet.detectors.yolo.darknet.cfg import Section
from pydet.errors import InputError
from pydet.nn import ConvBlock

_VERSION = struct.Struct("<3i")
_VALUE = np.dtype("<f4")


def load_weights(architecture: Architecture, path: Path) -> None:
    """Gives every convolution its values. The modules may be on the meta device, and end on the CPU."""
    blocks = [
        (layer.section, layer.module) for layer in architecture.layers if isinstance(layer.module, ConvBlock)
    ]
    with path.open("rb") as file:
        _check_length(path, _skip_header(file, path), blocks, architecture.net.path)
        for section, block in blocks:
            state = {}
            for name, tensor in _stored_tensors(block).items():
                values = np.fromfile(file, _VALUE, tensor.numel()).astype(np.float32, copy=False)
                if not np.isfinite(values).all():
                    raise InputError(f"{path}: NaN or infinity in {_place(section)}; did training diverge?")
                state[name] = torch.from_numpy(values).view(tensor.shape)
            if block.norm is not None and not (state["norm.running_var"].any() or state["conv.weight"].any()):
                raise InputError(f"{path}: has only zeros for {_place(section)}; is its download incomplete?")
            if block.norm is not None:
                state["norm.num_batches_tracked"] = torch.tensor(0)
            block.load_state_dict(state, assign=True)


def _stored_tensors(block: ConvBlock) -> dict[str, Tensor]:
    """A block's tensors in the order of the file."""
    if block.norm is None:
        order = ["conv.bias", "conv.weight"]
    else:
        order = ["norm.bias", "norm.weight", "norm.running_mean", "norm.running_var", "conv.weight"]
    state = block.state_dict()
    return {name: state[name] for name in order}


def _skip_header(file: BinaryIO, path: Path) -> int:
    """Moves past the version and the count of images seen, and gives the position reached."""
    version = file.read(_VERSION.size)
    if len(version) < _VERSION.size:
        raise InputError(f"{path}: has {len(version)} bytes and ends inside the header")
    major, minor, _ = _VERSION.unpack(version)
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise InputError(f"{path}: not darknet weights, as it starts with {version!r} and not a version")
    return file.seek(_VERSION.size + (8 if major * 10 + minor >= 2 else 4))


def _check_length(path: Path, header: int, blocks: list[tuple[Section, ConvBlock]], cfg: Path) -> None:
    """The file has no names or shapes, so its length is the only sign that it belongs to the cfg."""
    length, needed = path.stat().st_size, header
    first_incomplete = None
    for section, block in blocks:
        needed += _VALUE.itemsize * sum(tensor.numel() for tensor in _stored_tensors(block).values())
        if needed > length and first_incomplete is None:
            first_incomplete = section
    if length != needed:
        if first_incomplete:
            place = f"it runs out in {_place(first_incomplete)}"
        else:
            place = f"{length - needed:,} are left after the last layer"
        raise InputError(f"{path}: has {length:,} bytes, but {cfg.name} needs {needed:,}; {place}")


def _place(section: Section) -> str:
    return f"the [{section.kind}] at {section.path.name}:{section.line}"
