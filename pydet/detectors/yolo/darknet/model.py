"""A detector read from darknet's files."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydet.detectors.class_layers import ClassRows
from pydet.detectors.stages import GradientStage, Stage
from pydet.detectors.yolo.darknet.architecture import Architecture, build_architecture, read_architecture
from pydet.detectors.yolo.darknet.cfg import Section, cfg_lines, parse_cfg
from pydet.detectors.yolo.darknet.layers import LayerGraph
from pydet.detectors.yolo.darknet.weights import load_weights
from pydet.detectors.yolo.decoding import Head
from pydet.detectors.yolo.grid_detector import GridDetector
from pydet.errors import InputError
from pydet.nn import ConvBlock
from pydet.nn.modes import without_weights
from pydet.text import read_class_names
from pydet.transforms.augmentation import Augmentation
from pydet.transforms.resizing import InputFormat

_STORED_CFG = Path("the stored cfg")


class DarknetYOLO(GridDetector):
    """YOLOv2, v3 or v4, or a tiny or mobile variant, as its cfg describes it."""

    kind = "darknet"

    def __init__(self, architecture: Architecture, classes: Sequence[str]) -> None:
        image, layers, heads = architecture.image, architecture.layers, architecture.heads
        stride = math.lcm(*(math.ceil(layer.shape.stride) for layer in layers))
        super().__init__(classes, InputFormat(image.grid, image.channels, stride, architecture.letterbox))
        self._cfg = cfg_lines(architecture.sections)
        self._heads, self.diou_exponent = heads, architecture.diou_exponent
        self.network = LayerGraph(
            [layer.module for layer in layers], [layer.sources for layer in layers], outputs=list(heads)
        )

    @property
    def heads(self) -> list[Head]:
        return list(self._heads.values())

    def stages(self) -> list[Stage]:
        examples = Augmentation(self.input_format, self.classes, mosaic=0.5)
        return [GradientStage("network", examples, self.loss_terms, batch=8, lr=1e-3, epochs=50)]

    def config(self) -> dict[str, Any]:
        return {"cfg": self._cfg, "size": list(self.input_format.size)}

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> "DarknetYOLO":
        model = cls(_stored_architecture(config["cfg"]), classes)
        if model.heads[0].class_count != len(classes):
            raise InputError(
                f"the cfg has {model.heads[0].class_count} classes, but {len(classes)} are named"
            )
        model.input_format = model.input_format.resized(config["size"])
        return model

    def class_layers(self) -> dict[str, ClassRows]:
        return {f"network.layers.{index - 1}": head.class_rows for index, head in self._heads.items()}

    def config_for(self, classes: Sequence[str]) -> dict[str, Any]:
        with without_weights():
            sections = sections_with_classes(_stored_architecture(self._cfg), len(classes))
        return self.config() | {"cfg": cfg_lines(sections)}


def _stored_architecture(lines: Sequence[str]) -> Architecture:
    return build_architecture(parse_cfg(lines, _STORED_CFG), _STORED_CFG)


def load_darknet(cfg: Path, weights: Path | None = None, names: Path | None = None) -> DarknetYOLO:
    """Reads a model in evaluation mode. Files that are not given are looked for beside the cfg."""
    # Nothing is allocated until the weights' length has confirmed the sizes in the cfg.
    with without_weights():
        architecture = read_architecture(cfg)

    weights = weights or _beside(cfg, ".weights")
    if weights is None:
        raise InputError(f"{cfg}: no {cfg.stem}.weights beside it; name the file with --weights or weights=")
    load_weights(architecture, weights)

    count = next(iter(architecture.heads.values())).class_count
    names = names or _beside(cfg, ".names")
    classes = read_class_names(names) if names else [str(label) for label in range(count)]
    if len(classes) != count:
        raise InputError(f"{names}: has {len(classes)} names, one a line, but {cfg.name} has {count} classes")

    return DarknetYOLO(architecture, classes).eval()


def _beside(cfg: Path, suffix: str) -> Path | None:
    """The file with the cfg's own stem, or else the only one in its folder that no other cfg claims."""
    if cfg.with_suffix(suffix).exists():
        return cfg.with_suffix(suffix)
    unclaimed = sorted(
        path
        for path in cfg.parent.iterdir()
        if path.suffix.lower() == suffix
        and not path.name.startswith(".")
        and (path.stem == cfg.stem or not path.with_suffix(".cfg").exists())
    )
    if len(unclaimed) > 1:
        listed, option = ", ".join(path.name for path in unclaimed), suffix[1:]
        raise InputError(f"{cfg}: {listed} are all beside it; choose one with --{option} or {option}=")
    return unclaimed[0] if unclaimed else None


def sections_with_classes(architecture: Architecture, count: int) -> list[Section]:
    """The cfg with the two edits that darknet's users make by hand: `classes`, and `filters` before it."""
    sections = deepcopy(architecture.sections)
    layers = sections[1:]
    for index, head in architecture.heads.items():
        predictor = architecture.layers[index - 1].module
        if not (isinstance(predictor, ConvBlock) and predictor.conv.groups == 1):
            raise layers[index].error("must follow a plain convolution for its classes to be changed")
        layers[index].put("classes", count)
        layers[index - 1].put("filters", len(head.anchors) * (5 + count))
    return sections
