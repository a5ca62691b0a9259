import pytest
import torch

from pydet.nn.cpu_convolutions import pointwise, winograd


@pytest.mark.parametrize(("prepare", "size"), [(pointwise, 1), (winograd, 3)])
@pytest.mark.parametrize("outputs", [1, 5, 20])
@pytest.mark.parametrize("grid", [(1, 1), (2, 7), (6, 8)])
def test_equals_conv2d_in_any_layout(prepare, size, outputs, grid):
    generator = torch.Generator().manual_seed(0)
    kernel, bias, features = (
        torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in [(outputs, 3, size, size), (outputs,), (2, 6, *grid)]
    )
    convolve = prepare(kernel, bias)
    sliced = features.contiguous(memory_format=torch.channels_last)[:, 3:]
    for layout in features[:, :3].contiguous(), sliced, sliced[1:]:
        torch.testing.assert_close(convolve(layout), torch.conv2d(layout, kernel, bias, padding=size // 2))
