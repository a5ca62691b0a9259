import pytest
import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import nn
from torch.testing import assert_close

from pydet.nn import ConvBlock
from pydet.nn.cpu_training import FastKernels


def frozen_block(size, **options):
    block = ConvBlock(6, 6, size, **options).eval()
    for values in *block.norm.parameters(), block.norm.running_mean, block.norm.running_var:
        values.detach().uniform_(0.5, 2)
    return block


LAYERS = {
    "pointwise with a frozen norm": lambda: frozen_block(1),
    "3 x 3 with a frozen norm": lambda: frozen_block(3, stride=2, padding=2, dilation=2, groups=6),
    "3 x 3 with a norm that learns": lambda: ConvBlock(6, 4, 3),
    "pointwise": lambda: nn.Conv2d(6, 10, 1),
    "pointwise with stride and groups": lambda: nn.Conv2d(6, 4, 1, stride=2, groups=2),
    "pointwise on one pixel": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(6, 10, 1)),
    "squeeze-and-excitation": lambda: SqueezeExcite(6, 0.5),
    "5 x 5": lambda: nn.Conv2d(6, 6, 5, padding=2, groups=6, bias=False),
    "5 x 5 with stride": lambda: nn.Conv2d(6, 6, 5, stride=2, padding=2, groups=6),
    "3 x 7 with uneven padding": lambda: nn.Conv2d(6, 6, (3, 7), stride=(1, 3), padding=(0, 1), groups=6),
    "dilated": lambda: nn.Conv2d(6, 6, 5, padding=4, dilation=2, groups=6),
    "reflecting": lambda: nn.Conv2d(6, 6, 5, padding=2, groups=6, padding_mode="reflect"),
}


def both_ways(model, maps):
    result = model(maps)
    leaves = [tensor for tensor in (maps, *model.parameters()) if tensor.requires_grad]
    return result, torch.autograd.grad(result.sin().sum(), leaves)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("frozen", ["input", "weight", None])
def test_results_and_gradients_are_the_plain_ones(name, layout, frozen):
    torch.manual_seed(0)
    model = nn.Sequential(LAYERS[name](), nn.SiLU(inplace=True))
    next(model.parameters()).requires_grad_(frozen != "weight")
    maps = torch.randn(2, 6, 9, 12).contiguous(memory_format=layout).requires_grad_(frozen != "input")
    with FastKernels(model):
        fast = both_ways(model, maps)
        is_steered = any("forward" in vars(module) for module in model.modules())
    assert is_steered == (name not in ("dilated", "reflecting") and torch.backends.mkldnn.is_available())
    assert not any("forward" in vars(module) for module in model.modules())
    assert_close(fast, both_ways(model, maps), rtol=1e-4, atol=1e-4)


def test_a_hook_on_a_frozen_norm_still_runs():
    block, calls = frozen_block(1), []
    block.norm.register_forward_hook(lambda *_: calls.append(1))
    with FastKernels(block):
        block(torch.ones(1, 6, 2, 2))
    assert calls == [1]
