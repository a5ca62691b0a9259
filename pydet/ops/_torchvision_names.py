"""Makes `pydet.ops` a complete replacement for `torchvision.ops`.

It adds torchvision's submodule paths and the names for which pydet has no kernel, and makes the RoI layers
pass `isinstance` checks. torchvision is imported only when a program uses something that only it has.
"""

import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from inspect import isfunction
from types import ModuleType

import torch
from torch import nn

# torchvision's submodules, and the names that `torchvision.ops` takes from each.
_SUBMODULES = {
    "_box_convert": "",
    "_utils": "",
    "boxes": "batched_nms box_area box_convert box_iou clip_boxes_to_image complete_box_iou "
    "distance_box_iou generalized_box_iou masks_to_boxes nms remove_small_boxes",
    "ciou_loss": "complete_box_iou_loss",
    "deform_conv": "DeformConv2d deform_conv2d",
    "diou_loss": "distance_box_iou_loss",
    "drop_block": "DropBlock2d DropBlock3d drop_block2d drop_block3d",
    "feature_pyramid_network": "FeaturePyramidNetwork",
    "focal_loss": "sigmoid_focal_loss",
    "giou_loss": "generalized_box_iou_loss",
    "misc": "Conv2dNormActivation Conv3dNormActivation FrozenBatchNorm2d MLP Permute SqueezeExcitation",
    "poolers": "MultiScaleRoIAlign",
    "ps_roi_align": "PSRoIAlign ps_roi_align",
    "ps_roi_pool": "PSRoIPool ps_roi_pool",
    "roi_align": "RoIAlign roi_align",
    "roi_pool": "RoIPool roi_pool",
    "stochastic_depth": "StochasticDepth stochastic_depth",
}
_HOMES = {name: submodule for submodule, names in _SUBMODULES.items() for name in names.split()}


def install() -> None:
    """To be called once `pydet.ops` has all its own names."""
    ops = sys.modules["pydet.ops"]
    vars(ops)["__getattr__"] = _from_package
    _make_fx_leaves(ops)
    for submodule in _SUBMODULES:
        # Python binds a submodule to its package only if it loads it, so `ops.roi_align` stays a function.
        path = f"pydet.ops.{submodule}"
        module = sys.modules.setdefault(path, module_from_spec(ModuleSpec(path, None)))
        vars(module)["__getattr__"] = partial(_from_submodule, submodule)


def _from_package(name: str) -> object:
    if name in _HOMES:
        return _from_torchvision(_HOMES[name], name)
    if name in _SUBMODULES:
        return sys.modules[f"pydet.ops.{name}"]
    raise AttributeError(f"module 'pydet.ops' has no attribute {name!r}")


def _from_submodule(submodule: str, name: str) -> object:
    ops = sys.modules["pydet.ops"]
    if name in ops.__all__:
        return getattr(ops, name)
    if name == "__all__":
        return [
            each for each in _SUBMODULES[submodule].split() if each in ops.__all__ or find_spec("torchvision")
        ]
    if name.startswith("__"):  # tools look for these in every module that is loaded
        raise AttributeError(f"module 'pydet.ops.{submodule}' has no attribute {name!r}")
    return _from_torchvision(submodule, name)


def _from_torchvision(submodule: str, name: str) -> object:
    try:
        module = import_module(f"torchvision.ops.{submodule}")
    except ModuleNotFoundError as error:
        # `from ... import` would hide an AttributeError's message, and `hasattr` lets an ImportError through.
        kind = ImportError if name in _HOMES else AttributeError
        raise kind(
            f"pydet has no {name} and would use torchvision's, but torchvision cannot be imported "
            f"({error}). Run `pip install torchvision`."
        ) from error
    return getattr(module, name)


def _make_fx_leaves(ops: ModuleType) -> None:
    """torch.fx then records `ops.nms(...)` as one call, as torchvision's feature extractor expects."""
    for name in ops.__all__:
        if isfunction(getattr(ops, name)):
            # `wrap` acts on the globals of the code that calls it.
            exec("wrap(name)", vars(ops), {"wrap": torch.fx.wrap, "name": name})


def derive_from_torchvision(layer: type[nn.Module], load: bool = False) -> None:
    """Makes our layer a subclass of torchvision's that inherits nothing, if torchvision is loaded.

    Args:
        load: Import it if it is installed. Its detectors take only its own poolers.
    """
    if load:
        with suppress(Exception):  # It may be built for another torch, and the layer does not need it.
            import_module("torchvision.ops")
    if layer.__bases__ == (nn.Module,) and (theirs := sys.modules.get("torchvision.ops")):
        plain = {"__init__": nn.Module.__init__, "__repr__": nn.Module.__repr__, "__module__": __name__}
        layer.__bases__ = (type(layer.__name__, (getattr(theirs, layer.__name__),), plain),)
