"""The meaning of a darknet .cfg: one function for each kind of section, which checks it and builds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import nn

from pydet.detectors.yolo.darknet.cfg import Section, read_cfg
from pydet.detectors.yolo.darknet.layers import (
    ACTIVATIONS,
    IMAGE,
    Gate,
    MaxPool,
    Reorg,
    Route,
    Shortcut,
    wide_sigmoid,
)
from pydet.detectors.yolo.decoding import Head
from pydet.errors import InputError
from pydet.nn import Activation, ConvBlock
from pydet.transforms.resizing import MAX_INPUT_SIDE

# OpenCV's value, so that results agree with the reader most darknet models are deployed in. AlexeyAB's
# darknet has 1e-5, which moves Yolo-Fastest's raw outputs by up to about 0.01.
_NORM_EPS = 1e-6
_USUAL_DIOU_EXPONENT = 0.6
_MAX_KERNEL_VALUES = 1_000_000_000

# Options that steer only darknet's training, scheduling or tracking. Any other unread option is refused.
_HARMLESS = frozenset(
    """
    absolute assisted_excitation beta_nms bias_match burnin_update class_scale cls_normalizer coord_scale
    counters_per_class delta_normalizer dont_update dropblock dropblock_size_abs dropblock_size_rel
    focal_loss grad_centr ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter
    label_smooth_eps learning_rate mask_scale max max_delta noobject_scale obj_normalizer object_scale
    objectness_smooth onlyforward random rescore resize show_details stopbackward stream thresh
    train_only_bn truth_thresh uc_normalizer wait_stream
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Shape:
    """A feature map at the cfg's input size."""

    channels: int
    height: int
    width: int
    stride: float = field(default=1, compare=False)
    """Input pixels from one cell to the next."""

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"

    @property
    def grid(self) -> tuple[int, int]:
        return self.height, self.width

    def windowed(self, size: int, stride: int, total_padding: int) -> "Shape":
        height, width = ((side + total_padding - size) // stride + 1 for side in self.grid)
        return Shape(self.channels, height, width, self.stride * stride)


@dataclass(frozen=True)
class Layer:
    section: Section
    module: nn.Module
    sources: Sequence[int]
    shape: Shape
    head: Head | None = None


@dataclass
class Architecture:
    """A cfg's layers, numbered as darknet numbers them. While it is read, it holds those seen so far."""

    net: Section
    image: Shape
    letterbox: bool
    layers: list[Layer] = field(default_factory=list)

    @property
    def sections(self) -> list[Section]:
        return [self.net, *(layer.section for layer in self.layers)]

    @property
    def heads(self) -> dict[int, Head]:
        return {index: layer.head for index, layer in enumerate(self.layers) if layer.head}

    @property
    def diou_exponent(self) -> float | None:
        """As in darknet, the last output decides how boxes are suppressed."""
        last = self.layers[max(self.heads)].section
        return _diou_exponent(last) if last.kind == "yolo" else None

    def previous(self, section: Section) -> tuple[int, Shape]:
        """The index and shape of the last layer, which `section` reads by default."""
        index = len(self.layers) - 1
        return (index, self._readable_shape(section, index)) if self.layers else (IMAGE, self.image)

    def named_by(self, section: Section, key: str) -> tuple[list[int], list[Shape]]:
        """The indices and shapes of the layers that an option lists. Negative numbers count back."""
        count = len(self.layers)
        numbers = section.numbers(key, int)
        for number in numbers:
            if not -count <= number < count:
                raise section.error(f"{key}={number} is not among the {count} layers before this one", key)
        indices = [number % count for number in numbers]
        return indices, [self._readable_shape(section, index) for index in indices]

    def _readable_shape(self, reader: Section, index: int) -> Shape:
        layer = self.layers[index]
        if layer.head:
            source = layer.section
            raise reader.error(f"reads the [{source.kind}] at line {source.line}, which is not supported")
        return layer.shape


def read_architecture(path: Path) -> Architecture:
    return build_architecture(read_cfg(path), path)


def build_architecture(sections: list[Section], path: Path) -> Architecture:
    if not sections or sections[0].kind not in ("net", "network"):
        raise InputError(f"{path}:{sections[0].line if sections else 1}: a darknet cfg starts with [net]")
    architecture = _net(sections[0])
    for section in sections[1:]:
        if section.kind not in _BUILDERS:
            raise section.error(f"is not a supported layer; those are {', '.join(_BUILDERS)}")
        layer = _BUILDERS[section.kind](section, architecture)
        section.refuse_unread(_HARMLESS)
        if not all(1 <= side <= 2 * MAX_INPUT_SIDE for side in layer.shape.grid):
            raise section.error(f"would give a feature map of {layer.shape}")
        architecture.layers.append(layer)
    if not architecture.heads:
        raise InputError(f"{path}: not a detector, as it has no [yolo] or [region] layer")
    return architecture


def _net(section: Section) -> Architecture:
    # The other options of [net] are all about training.
    height, width = (section.number(key, int, high=MAX_INPUT_SIDE) for key in ("height", "width"))
    channels = section.number("channels", int)
    if channels not in (1, 3):
        raise section.error(f"channels={channels}: only 1 (grey) and 3 (RGB) are supported", "channels")
    return Architecture(section, Shape(channels, height, width), section.flag("letter_box"))


def _activation(section: Section, default: str) -> Activation:
    name = section.text("activation", default)
    if name not in ACTIVATIONS:
        cause = f"activation={name} is not supported; these are: {', '.join(ACTIVATIONS)}"
        raise section.error(cause, "activation")
    return ACTIVATIONS[name]


def _common_grid(section: Section, shapes: Sequence[Shape]) -> None:
    if len({shape.grid for shape in shapes}) > 1:
        sizes = " and ".join(map(str, shapes))
        raise section.error(f"joins {sizes}; are width and height multiples of the network's stride?")


def _convolutional(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    section.refuse_unless(antialiasing=0, binary=0, coordconv=0, flipped=0, xnor=0)
    filters, size, stride, groups, dilation = (
        section.number(key, int, 1) for key in ("filters", "size", "stride", "groups", "dilation")
    )
    padding = section.number("padding", int, 0, low=0)
    if section.flag("pad"):
        padding = size // 2
    if shape.channels % groups or filters % groups:
        cause = f"groups={groups} must divide its {shape.channels} input channels and {filters} filters"
        raise section.error(cause, "groups")
    if filters * shape.channels // groups * size**2 > _MAX_KERNEL_VALUES:
        raise section.error(f"has more than the limit of {_MAX_KERNEL_VALUES:,} weights")
    if size == 1:
        dilation = 1
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("dilation is supported only with pad=1 and an odd size", "dilation")
    # Cross-iteration batch norm differs from the ordinary kind only in training.
    normalized = section.flag("batch_normalize") | section.flag("cbn")
    block = ConvBlock(
        shape.channels,
        filters,
        size,
        stride=stride,
        padding=padding * dilation,
        dilation=dilation,
        groups=groups,
        norm_eps=_NORM_EPS if normalized else None,
        activation=_activation(section, "logistic"),
    )
    result = replace(shape.windowed(size, stride, 2 * padding), channels=filters)
    return Layer(section, block, [source], result)


def _maxpool(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    section.refuse_unless(antialiasing=0, maxpool_depth=0)
    stride = section.number("stride", int, 1)
    size = section.number("size", int, stride)
    padding = section.number("padding", int, size - 1, low=0, high=size)
    return Layer(section, MaxPool(size, stride, padding), [source], shape.windowed(size, stride, padding))


def _avgpool(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    return Layer(section, nn.AdaptiveAvgPool2d(1), [source], replace(shape, height=1, width=1))


def _upsample(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    section.refuse_unless(scale=1)
    factor = section.number("stride", int, 2)
    result = Shape(shape.channels, shape.height * factor, shape.width * factor, shape.stride / factor)
    return Layer(section, nn.Upsample(scale_factor=factor), [source], result)


def _reorg(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    section.refuse_unless(reverse=0)
    stride = section.number("stride", int, 1)
    if shape.height % stride or shape.width % stride or shape.channels % stride**2:
        raise section.error(f"stride={stride} does not divide its input of {shape}", "stride")
    result = replace(shape.windowed(stride, stride, 0), channels=shape.channels * stride**2)
    return Layer(section, Reorg(stride), [source], result)


def _dropout(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    probability = section.number("probability", float, 0.2, low=0, high=1)
    return Layer(section, nn.Dropout(probability), [source], shape)


def _route(section: Section, before: Architecture) -> Layer:
    sources, shapes = before.named_by(section, "layers")
    _common_grid(section, shapes)
    groups = section.number("groups", int, 1)
    group = section.number("group_id", int, 0, low=0, high=groups - 1)
    for shape in shapes:
        if shape.channels % groups:
            raise section.error(f"groups={groups} does not divide {shape.channels} channels", "groups")
    channels = sum(shape.channels for shape in shapes) // groups
    return Layer(section, Route(groups, group), sources, replace(shapes[0], channels=channels))


def _shortcut(section: Section, before: Architecture) -> Layer:
    source, shape = before.previous(section)
    others, other_shapes = before.named_by(section, "from")
    section.refuse_unless(alpha=1, beta=1)
    if section.text("weights_type", "none") != "none":
        raise section.error(f"weights_type={section.text('weights_type')} is not supported", "weights_type")
    _common_grid(section, [shape, *other_shapes])
    return Layer(section, Shortcut(_activation(section, "linear")), [source, *others], shape)


def _gate(section: Section, before: Architecture) -> Layer:
    source, weights = before.previous(section)
    gated, (features, *surplus) = before.named_by(section, "from")
    if surplus:
        raise section.error("from= must name one layer", "from")
    if section.kind == "sam":
        expected = features
    elif section.flag("scale_wh"):
        expected = replace(features, channels=1)
    else:
        expected = replace(features, height=1, width=1)
    if weights != expected:
        raise section.error(f"needs {expected} from the layer before it, which gives {weights}")
    return Layer(section, Gate(_activation(section, "linear")), [source, *gated], features)


def _yolo(section: Section, before: Architecture) -> Layer:
    anchors = _anchors(section)
    mask = section.numbers("mask", int, ",".join(map(str, range(len(anchors)))))
    if not all(0 <= index < len(anchors) for index in mask):
        raise section.error(f"mask={section.text('mask')} is outside its {len(anchors)} anchors", "mask")
    _diou_exponent(section)  # Its options count as read, and a bad one is refused now.
    head = Head(
        tuple(anchors[index] for index in mask),
        section.number("classes", int, 20),
        centre_range=section.number("scale_x_y", float, 1.0, low=0),
        squashed=section.flag("new_coords"),
    )
    return _output(section, before, head)


def _diou_exponent(section: Section) -> float | None:
    """None for plain IoU, which darknet also takes for a kind that it does not know."""
    kind = section.text("nms_kind", "default")
    if kind == "diounms":
        return section.number("beta_nms", float, _USUAL_DIOU_EXPONENT, low=0.01, high=10)
    return _USUAL_DIOU_EXPONENT if kind == "greedynms" else None


def _region(section: Section, before: Architecture) -> Layer:
    section.refuse_unless(coords=4, classfix=0, background=0, log=0, sqrt=0)
    if not section.flag("softmax"):
        raise section.error("needs softmax=1, as darknet's forks disagree on the scores without", "softmax")
    classes = section.number("classes", int, 20)
    head = Head(_anchors(section), classes, anchors_in_cells=True, exclusive_classes=True)
    return _output(section, before, head)


def _anchors(section: Section) -> tuple[tuple[float, float], ...]:
    count = section.number("num", int, 1)
    sides = section.numbers("anchors", float)
    if len(sides) != 2 * count:
        raise section.error(f"anchors has {len(sides)} numbers, but num={count} needs {2 * count}", "anchors")
    if min(sides) < 0:
        raise section.error(f"anchors has the negative size {min(sides):g}", "anchors")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


def _output(section: Section, before: Architecture, head: Head) -> Layer:
    source, shape = before.previous(section)
    needed = len(head.anchors) * (5 + head.class_count)
    if shape.channels != needed:
        raise section.error(
            f"{len(head.anchors)} anchors and {head.class_count} classes need filters={needed} "
            f"in the layer before, which gives {shape.channels}"
        )
    for earlier in before.heads.values():
        if earlier.class_count != head.class_count:
            cause = f"classes={head.class_count}, but an earlier head has {earlier.class_count}"
            raise section.error(cause, "classes")
    predictor = before.layers[source].module if before.layers else None
    if isinstance(predictor, ConvBlock) and predictor.activation is ACTIVATIONS["logistic"]:
        predictor.activation = wide_sigmoid
    return Layer(section, nn.Identity(), [source], shape, head)


_BUILDERS: dict[str, Callable[[Section, Architecture], Layer]] = {
    "avg": _avgpool,
    "avgpool": _avgpool,
    "conv": _convolutional,
    "convolutional": _convolutional,
    "dropout": _dropout,
    "max": _maxpool,
    "maxpool": _maxpool,
    "region": _region,
    "reorg": _reorg,
    "route": _route,
    "sam": _gate,
    "scale_channels": _gate,
    "shortcut": _shortcut,
    "upsample": _upsample,
    "yolo": _yolo,
}
