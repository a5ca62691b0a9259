"""A GPU for machines that have none: tensors that claim to be on cuda:0, and hold their values on the CPU.

They refuse what CUDA refuses, take CUDA's paths through Python and autocast, and note each operation for
which a real host would wait. No CUDA kernel runs. `install` changes torch for the rest of the process.
"""

import traceback
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from backward import backward
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import pydet.ops
from pydet.ops import _library

aten = torch.ops.aten
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_ANY_DEVICES = {aten._to_copy, aten.copy_, aten._has_compatible_shallow_copy_type}
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_READING_OPS = {aten.item, aten.is_nonzero, torch.ops.pydet.nms}  # which lack those tags
_waits = []
uploads = []
"""The dtype, the shape and whether it was pinned, of each tensor that was copied to the GPU."""


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    backward = backward

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=GPU, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})

    def __repr__(self):
        return f"OnGpu({self.held})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("a CUDA tensor cannot become an array")
        return self.cpu().numpy(force=True)


class _Factories(TorchDispatchMode):
    """Sees the operations that make a tensor on the GPU out of none."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket is aten.to:
            with self:
                return op.decompose(*args, **kwargs or {})
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    from_gpu = any(isinstance(tensor, OnGpu) for tensor in tensors)
    if op.overloadpacket is aten.copy_:
        to_gpu = isinstance(args[0], OnGpu)
    else:
        to_gpu = from_gpu if kwargs.get("device") is None else kwargs["device"].type == "cuda"
    if not from_gpu and not to_gpu:
        return op(*args, **kwargs)

    _check_devices(op, args, kwargs, tensors)
    if _makes_the_host_wait(op, args, kwargs, to_gpu):
        _waits.append(f"{op} at {_caller()}")
    if op.overloadpacket is aten._to_copy and not from_gpu:
        uploads.append((args[0].dtype, tuple(args[0].shape), hasattr(args[0], "was_pinned")))
    with torch._C._DisableAutocast():
        result = op(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    return _returned(op, args, kwargs, result) if to_gpu else result


def _on_cpu(value):
    return value.held if isinstance(value, OnGpu) else CPU if isinstance(value, torch.device) else value


def _check_devices(op, args, kwargs, tensors):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} on the GPU got a CPU's generator")
    if op.overloadpacket in _INDEXING:
        tensors = [args[0], *args[2:3]]  # The indices may be on the CPU.
    if op.overloadpacket not in _ANY_DEVICES and any(t.ndim and not isinstance(t, OnGpu) for t in tensors):
        raise RuntimeError(f"{op} got tensors of two devices at {_caller()}")


def _makes_the_host_wait(op, args, kwargs, to_gpu):
    if op.overloadpacket in (aten._to_copy, aten.copy_):
        is_copy = op.overloadpacket is aten.copy_
        source, non_blocking = args[is_copy], kwargs.get("non_blocking") or any(args[2:])
        return isinstance(source, OnGpu) != to_gpu and source.numel() > 0 and not non_blocking
    if op.overloadpacket in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(not isinstance(index, OnGpu) or index.dtype == torch.bool for index in indices)
    return op.overloadpacket in _READING_OPS or not _READING.isdisjoint(op.tags)


def _returned(op, args, kwargs, result):
    if torch.Tag.inplace_view in op.tags:
        return return_and_correct_aliasing(op, args, kwargs, OnGpu(result))
    given = {id(leaf.held): leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, OnGpu)}
    if op._schema.is_mutable and id(result) in given:
        return given[id(result)]
    is_plain_view = op.is_view and not args[0].is_inference()
    with torch.inference_mode(False) if is_plain_view else nullcontext():
        return tree_map_only(torch.Tensor, OnGpu, result)


def _caller():
    package = str(Path(pydet.__file__).parent)
    frames = [frame for frame in traceback.extract_stack() if frame.filename.startswith(package)]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "no line of pydet"


@contextmanager
def waits():
    """Gives a list that afterwards holds the operations for which the host waits, and where they are."""
    start, found = len(_waits), []
    yield found
    found += _waits[start:]


def _pinned(tensor):
    copy = tensor.clone()
    copy.was_pinned = True
    return copy


def install():
    torch._C._set_only_lift_cpu_tensors(True)  # so that `torch.tensor(device=...)` is seen to copy
    torch._C._ensureCUDADeviceGuardSet()
    answers = {
        "_lazy_init": None,
        "is_available": True,
        "current_device": 0,
        "device_count": 1,
        "get_device_name": "Stand-in",
        "is_bf16_supported": True,
        "synchronize": None,
        "is_current_stream_capturing": False,
        "get_rng_state": None,
        "set_rng_state": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    _library._verdicts[0] = None
    torch.utils.data.DataLoader.pin_memory = property(lambda _: False, lambda *_: None)  # needs a driver
    torch.Tensor.pin_memory = _pinned
    torch.backends.cudnn.enabled = False
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    _Factories().__enter__()
