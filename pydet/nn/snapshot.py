"""Tells whether a module has changed, so that nothing derived from it can go stale."""

import operator
from itertools import chain

import torch
from torch import Tensor, nn


class Snapshot:
    """The attributes, children, hooks and values of a CPU module and all that it contains.

    Values are compared byte for byte. Version counters would be cheaper, but they miss writes through
    `.data` or NumPy, which is how weight averages and converters usually write.
    """

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        modules = list(root.modules())
        members = [table for m in modules for table in (m._modules, m._parameters, m._buffers)]
        hooks = [table for m in modules for table in (m._forward_hooks, m._forward_pre_hooks)]
        self._tables = [*map(vars, modules), *members, *hooks]
        self._sizes = list(map(len, self._tables))

        # Parallel lists, so that the comparison, which precedes every inference, has no Python loop.
        watched = [
            (table, key)
            for table in chain(map(vars, modules), members)
            for key in table
            if not key.startswith("_")
        ]
        self._holders, self._keys = zip(*watched, strict=True)
        self._entries = list(map(dict.get, self._holders, self._keys))

        self._tensors = [*root.parameters(), *root.buffers()]
        self._addresses = list(map(Tensor.data_ptr, self._tensors))
        self._matrices = [tensor for tensor in self._tensors if tensor.ndim > 1]
        self._strides = list(map(Tensor.stride, self._matrices))
        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in self._tensors}
        self._memory = [torch.empty(0, dtype=torch.uint8).set_(s).numpy().data for s in storages.values()]
        self._bytes = [bytearray(memory) for memory in self._memory]

    def describes(self, root: nn.Module) -> bool:
        return (
            root is self._root
            and list(map(len, self._tables)) == self._sizes
            and all(map(operator.is_, map(dict.get, self._holders, self._keys), self._entries))
            # Addresses come before bytes: the memory of a tensor that has moved may have been freed.
            and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
            and list(map(Tensor.stride, self._matrices)) == self._strides
            and self._bytes == self._memory
        )
