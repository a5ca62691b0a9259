"""Work goes to the current stream, and the host does not wait for it."""

import pytest
import torch
from gpu_calls import ASYNCHRONOUS_CALLS, CALLS, for_each, needs_gpu

pytestmark = needs_gpu

STALL_CYCLES = 100_000_000


def overwrite(tensors, sources):
    for tensor, source in zip(tensors, sources, strict=True):
        tensor.copy_(source)


def warm_stream(call, inputs):
    """A new stream on which `call` has run. Loading a kernel or growing a pool may make the device wait."""
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        call.function(*inputs)
    torch.cuda.synchronize()
    return stream


@for_each(CALLS)
def test_runs_on_the_current_stream(call):
    inputs, new_inputs = call.inputs(0, "cuda"), call.inputs(1, "cuda")
    with torch.cuda.stream(warm_stream(call, inputs)):
        # A kernel on any other stream would start during the stall, and see the old inputs.
        torch.cuda._sleep(STALL_CYCLES)
        overwrite(inputs, new_inputs)
        call.assert_equals_cpu(call.function(*inputs), seed=1)


@for_each(ASYNCHRONOUS_CALLS)
@pytest.mark.usefixtures("either_backward")
def test_graph_replays_on_new_data(call):
    """Capture also fails at any wait for the device, even one that torch does not know of."""
    inputs = call.inputs(0, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=warm_stream(call, inputs)):
        results = call.function(*inputs)
    for seed in (1, 2):
        overwrite(inputs, call.inputs(seed))
        graph.replay()
        call.assert_equals_cpu(results, seed)


@for_each(ASYNCHRONOUS_CALLS)
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_makes_torch_wait_for_nothing(call):
    inputs = call.inputs(0, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = call.function(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    call.assert_equals_cpu(results, seed=0)
