import io

import onnx
import pytest
import torch
from torch import nn

from pydet.inference.onnx_runtime import Graph
from pydet.inference.onnx_widening import widened


class Bottleneck(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.first, self.depthwise = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False)
        self.gate, self.grouped, self.last = (
            nn.Conv2d(4, 1, 1),
            nn.Conv2d(4, 4, 1, groups=2),
            nn.Conv2d(4, 6, 1),
        )
        self.ending = ending

    def forward(self, images):
        narrow = self.first(images).sigmoid()  # The padding is not zero after this.
        return self.ending(self, narrow + self.depthwise(narrow))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("ending", "channels"),
    [
        (lambda net, x: net.last(x), 16),
        (lambda net, x: net.last(x) + net.last(x.relu()), 16),
        (lambda net, x: x, 4),
        (lambda net, x: net.last(x + 1), 4),
        (lambda net, x: net.last(x.softmax(dim=1)), 4),
        (lambda net, x: net.last(x * net.gate(x)), 4),
        (lambda net, x: net.last(net.grouped(x)), 4),
    ],
)
def test_maps_are_padded_only_where_no_result_changes(ending, channels):
    network, images, buffer = Bottleneck(ending), torch.rand(1, 3, 8, 8), io.BytesIO()
    torch.onnx.export(network, (images,), buffer, dynamo=False)
    data = widened(buffer.getvalue(), 16)
    torch.testing.assert_close(Graph(data, threads=1)(images)[0], network(images))
    graph = onnx.load_from_string(data).graph
    first = next(node for node in graph.node if node.op_type == "Conv")
    assert [values.dims[0] for values in graph.initializer if values.name == first.input[1]] == [channels]
