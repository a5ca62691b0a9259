"""`InputFormat.fit` in ONNX, for a file that takes a picture of any size.

torch's exporter cannot trace it: it would work the sizes out in float32, and now and then miss by a pixel.
"""

from typing import Any

import numpy as np
import onnx
from onnxscript import GraphBuilder, ir

from pydet.media.images import JPEG_REDUCTIONS, LARGE_JPEG_PIXELS
from pydet.transforms.resizing import LETTERBOX_GREY, LUMA_IN_65536, InputFormat, ShortSideFormat

_TYPES = onnx.TensorProto
_LUMA = (np.reshape(LUMA_IN_65536, (1, 3, 1, 1)) / 65536).astype(np.float32)


def with_resizing(network: onnx.ModelProto, input_format: InputFormat) -> onnx.ModelProto:
    """The input `image`, RGB bytes [H,W,3], takes the place of `images` and `placement`."""
    opsets = {entry.domain: entry.version for entry in network.opset_import}
    builder = GraphBuilder(ir.Graph([], [], nodes=[], opset_imports=opsets, name="resizing"))
    image = builder.input("image", ir.DataType.UINT8, ["image_height", "image_width", 3])
    for name, value in zip(("images", "placement"), _fit(builder.op, image, input_format), strict=True):
        value.name = name
    resizing, graph = ir.serde.serialize_graph(builder.graph), network.graph
    nodes = [*resizing.node, *graph.node]
    inputs = [*resizing.input, *(one for one in graph.input if one.name not in ("images", "placement"))]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.extend(inputs)
    graph.initializer.extend(resizing.initializer)
    return network


def _fit(op: Any, image: ir.Value, input_format: InputFormat) -> tuple[ir.Value, ir.Value]:
    """The network's input [1,C,H,W], and the fields of its `Placement` [3,2]."""
    original_size = op.Cast(op.Shape(image, end=2), to=_TYPES.DOUBLE)
    size, corner, canvas = _place(op, original_size, input_format)

    pixels = op.Cast(image, to=_TYPES.FLOAT)
    if input_format.least_side and not input_format.antialias:  # With antialias it makes no difference.
        pixels = _reduced(op, pixels, input_format.least_side)
    pixels = op.Unsqueeze(op.Transpose(pixels, perm=[2, 0, 1]), [0])
    if input_format.channels == 1:
        pixels = op.Round(op.Conv(pixels, _constant(op, _LUMA)))
    smooth = int(input_format.antialias)
    for axis in 1, 0:  # In this order torch resizes bytes, and it rounds after each axis.
        kept, new = op.Shape(pixels), op.Cast(op.Gather(size, [axis]), to=_TYPES.INT64)
        shape = op.ScatterElements(kept, [2 + axis], new)
        pixels = op.Resize(pixels, None, None, shape, mode="linear", antialias=smooth, exclude_outside=smooth)
        if input_format.resizes_bytes:
            pixels = op.Floor(op.Add(pixels, 0.5))
    pixels = op.Div(pixels, 255.0)
    if input_format.letterbox:
        margins = op.Concat(corner, op.Sub(op.Sub(canvas, size), corner), axis=0)
        pixels = op.Pad(pixels, op.Cast(margins, to=_TYPES.INT64), LETTERBOX_GREY, [2, 3])
    fields = op.Cast(op.Concat(original_size, size, corner, axis=0), to=_TYPES.FLOAT)
    return pixels, op.Gather(op.Reshape(fields, [3, 2]), [1, 0], axis=1)


def _reduced(op: Any, pixels: ir.Value, least_side: int) -> ir.Value:
    """The means of blocks of [H,W,3], as `read_frames` gets them from a large JPEG."""
    sides, factors = op.Shape(pixels, end=2), _constant(op, np.array(JPEG_REDUCTIONS)[:, None])
    fits = op.And(op.Equal(op.Mod(sides, factors), 0), op.GreaterOrEqual(op.Div(sides, factors), least_side))
    fits = op.And(fits, op.Greater(op.ReduceProd(sides), LARGE_JPEG_PIXELS))
    factor = op.ReduceMax(op.ReduceMin(op.Where(fits, factors, 1), [1]), [0], keepdims=0)
    rows, columns = (op.Gather(op.Div(sides, factor), [axis]) for axis in (0, 1))
    blocks = op.Concat(rows, factor, columns, factor, _constant(op, np.array([3])), axis=0)
    by_rows = op.ReduceMean(op.Reshape(pixels, blocks), [1], keepdims=0)
    return op.Round(op.ReduceMean(by_rows, [2], keepdims=0))


def _place(op: Any, original_size: ir.Value, input_format: InputFormat) -> tuple[ir.Value, ...]:
    """`InputFormat.place`: the size, the corner and the padded size, as (height, width) in float64."""
    size = canvas = _constant(op, np.array(input_format.size, np.float64))
    if isinstance(input_format, ShortSideFormat):
        canvas = _constant(op, np.full(2, float(input_format.longest)))
        by_short_side = op.ReduceMax(op.Div(size, original_size))
        scale = op.Min(by_short_side, op.ReduceMin(op.Div(canvas, original_size)))
        return op.Max(op.Floor(op.Mul(original_size, scale)), 1.0), _constant(op, np.zeros(2)), canvas
    if input_format.letterbox:
        scale = op.ReduceMin(op.Div(canvas, original_size))
        size = op.Max(op.Round(op.Mul(original_size, scale)), 1.0)
    return size, op.Floor(op.Div(op.Sub(canvas, size), 2.0)), canvas


def _constant(op: Any, values: np.ndarray) -> ir.Value:
    return op.Constant(value=ir.tensor(values))
