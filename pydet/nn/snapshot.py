"""Tells whether a module has changed, so that nothing derived from it can go stale."""

from collections.abc import Collection
from operator import is_

import torch
from torch import Tensor, nn


class Snapshot:
    """The children, hooks, tensors and named `attributes` of a CPU module and of all that it contains.

    Values are compared byte for byte. Version counters would be cheaper, but they miss writes through
    `.data` or NumPy, which is how weight averages and converters usually write. Everything is kept in
    flat lists, so that the comparison, which precedes every inference, has no Python loop.
    """

    def __init__(self, root: nn.Module, attributes: Collection[str]) -> None:
        self._root = root
        modules = list(root.modules())
        self._lists = [part for m in modules for part in (m._modules, m._forward_hooks, m._forward_pre_hooks)]
        self._lengths = list(map(len, self._lists))

        slots = [(vars(m), name) for m in modules for name in attributes if name in vars(m)]
        for module in modules:
            for table in module._modules, module._parameters, module._buffers:
                slots += [(table, name) for name in table]
        self._tables, self._names = zip(*slots, strict=True)
        self._entries = list(map(dict.get, self._tables, self._names))

        self._tensors = [*root.parameters(), *root.buffers()]
        self._addresses = list(map(Tensor.data_ptr, self._tensors))
        self._kernels = [tensor for tensor in self._tensors if tensor.ndim > 1]
        self._strides = list(map(Tensor.stride, self._kernels))

        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in self._tensors}
        self._memory = [torch.empty(0, dtype=torch.uint8).set_(s).numpy().data for s in storages.values()]
        self._bytes = [bytearray(memory) for memory in self._memory]

    def describes(self, root: nn.Module) -> bool:
        return (
            root is self._root
            and list(map(len, self._lists)) == self._lengths
            and all(map(is_, map(dict.get, self._tables, self._names), self._entries))
            # Addresses come before bytes: the memory of a tensor that has moved may have been freed.
            and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
            and list(map(Tensor.stride, self._kernels)) == self._strides
            and self._bytes == self._memory
        )
