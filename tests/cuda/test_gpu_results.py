"""With threads that really run at once, the kernels give the CPU's results, and repeatably."""

import pytest
import torch
from gpu_calls import CALLS, IOU_CALLS, PYRAMID_CALLS, ROI_CALLS, for_each, needs_gpu

pytestmark = needs_gpu


@for_each(CALLS)
def test_equals_the_cpu(call):
    call.assert_equals_cpu(call.function(*call.inputs(0, "cuda")), seed=0)


@for_each(ROI_CALLS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_features_are_summed_in_float32(call, dtype):
    features, rois, gradient = call.inputs(0)
    features, gradient = features.to(dtype), gradient.to(dtype)
    results = call.function(features.cuda(), rois.cuda(), gradient.cuda())
    expected = call.function(features.float(), rois, gradient.float())
    for result, exact in zip(results, expected, strict=True):
        assert result.dtype == dtype
        torch.testing.assert_close(result.float().cpu(), exact, rtol=torch.finfo(dtype).eps, atol=1e-3)


@for_each(IOU_CALLS | ROI_CALLS | PYRAMID_CALLS)
@pytest.mark.usefixtures("deterministic")
def test_deterministic_gradients_repeat_bit_for_bit(call):
    inputs = call.inputs(0, "cuda")
    first = call.function(*inputs)
    call.assert_equals_cpu(first, seed=0)
    for _ in range(5):
        torch.testing.assert_close(call.function(*inputs), first, rtol=0, atol=0)
