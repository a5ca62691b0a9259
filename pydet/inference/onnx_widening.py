"""Pads a graph's narrow maps with channels of zeros, which changes no result.

ONNX Runtime keeps maps in blocks of one vector's channels. It moves a map with fewer channels than that into
another layout and back, at every layer, which takes longer than the convolution of the zeros.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, numpy_helper

_CHANNEL_BY_CHANNEL = ("Add", "HardSwish", "LeakyRelu", "Mul", "Relu", "Sigmoid")

Weights = Mapping[str, onnx.TensorProto]


def widened(data: bytes, block: int) -> bytes:
    """The serialised graph, with `block` channels in the maps between convolutions that had fewer."""
    model = onnx.load_from_string(data)
    graph = model.graph
    weights = {values.name: values for values in graph.initializer}
    narrow = _narrow_maps(graph, weights, block)
    for node in graph.node:
        if _groups(node, weights) and (node.input[0] in narrow or node.output[0] in narrow):
            _pad(
                node,
                graph,
                weights,
                *(block - narrow.get(name, block) for name in (node.input[0], node.output[0])),
            )
    del graph.value_info[:]
    return model.SerializeToString() if narrow else data


def _narrow_maps(graph: GraphProto, weights: Weights, block: int) -> dict[str, int]:
    """The maps that can be padded, with their numbers of channels."""
    narrow: dict[str, int] = {}
    # The maps in each of these sets must all be padded, or none. None stands for one that cannot be.
    ties: list[set[str | None]] = [{None, output.name} for output in graph.output]
    for node in graph.node:
        groups = _groups(node, weights)
        if groups == 1:
            if (channels := weights[node.input[1]].dims[0]) < block:
                narrow[node.output[0]] = channels
            continue
        maps = node.input[:1] if groups else node.input
        ties.append({*maps, *node.output})
        counts = {narrow.get(name) for name in maps}
        if (groups or node.op_type in _CHANNEL_BY_CHANNEL) and len(counts) == 1 and None not in counts:
            narrow[node.output[0]] = narrow[maps[0]]
    while spoilt := {name for tie in ties if not tie <= narrow.keys() for name in tie & narrow.keys()}:
        narrow = {name: channels for name, channels in narrow.items() if name not in spoilt}
    return narrow


def _groups(node: NodeProto, weights: Weights) -> int | None:
    """Of an ordinary or depthwise convolution with fixed weights. None for any other node."""
    if node.op_type != "Conv" or not all(name in weights for name in node.input[1:]):
        return None
    groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
    return groups if groups == 1 or weights[node.input[1]].dims[:2] == [groups, 1] else None


def _pad(conv: NodeProto, graph: GraphProto, weights: Weights, more_inputs: int, more_outputs: int) -> None:
    for attribute in conv.attribute:
        if attribute.name == "group" and attribute.i > 1:
            attribute.i, more_inputs = attribute.i + more_outputs, 0
    for place, name in enumerate(conv.input[1:], start=1):
        values = numpy_helper.to_array(weights[name])
        margins = [(0, more_outputs), (0, more_inputs), *[(0, 0)] * values.ndim][: values.ndim]
        conv.input[place] = f"{conv.output[0]}/{name}"  # Layers may share their weights.
        graph.initializer.append(numpy_helper.from_array(np.pad(values, margins), conv.input[place]))
