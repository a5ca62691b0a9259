"""A backward pass that walks autograd's graph in Python. torch's engine asks CUDA's driver for streams."""

from collections import defaultdict

import torch
from torch.autograd.function import BackwardCFunction


@torch.no_grad()
def backward(loss):
    pending = defaultdict(dict)  # for each node, the gradients of its outputs so far
    pending[loss.grad_fn][loss.output_nr] = torch.ones_like(loss)
    while pending:
        node = max(pending, key=lambda node: -1 if hasattr(node, "variable") else node._sequence_nr())
        arrived = pending.pop(node)
        if hasattr(node, "variable"):
            node.variable.grad = torch.empty_like(node.variable).copy_(arrived[0])
            continue
        for (parent, place), gradient in _passed_on(node, arrived):
            if parent is not None and gradient is not None:
                wanted = parent._input_metadata[place]
                gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                earlier = pending[parent].get(place)
                pending[parent][place] = gradient if earlier is None else earlier + gradient


def _passed_on(node, arrived):
    gradients = [arrived.get(place) for place in range(len(node._input_metadata))]
    if not isinstance(node, BackwardCFunction):
        return zip(node.next_functions, _as_tuple(node(*gradients)), strict=True)
    results = zip(_as_tuple(node.apply(*gradients)), node.needs_input_grad, strict=False)
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    return zip(edges, [gradient for gradient, is_needed in results if is_needed], strict=True)


def _as_tuple(values):
    return values if isinstance(values, tuple) else (values,)
