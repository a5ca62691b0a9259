"""pydet works when torch has lost any one of the private names that it uses."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pydet
from pydet._private_torch import FOUND

# torch itself still needs its names, so each is gone only while pydet is imported.
EACH_IN_A_CHILD = """
import functools, os, sys, traceback, warnings
import torch, torchvision, torch._dynamo
from torch.autograd import forward_ad
from torch.testing import assert_close

def check(name):
    *path, last = name.split(".")
    owner = functools.reduce(getattr, path, torch)
    value = getattr(owner, last)
    delattr(owner, last)
    from pydet import _private_torch as private
    setattr(owner, last, value)
    assert private.FOUND[name] is None
    import pydet
    from pydet import ops

    boxes = torch.tensor([[0.0, 0, 4, 4], [1, 0, 5, 4], [6, 6, 9, 9]], requires_grad=True)
    others, scores = boxes.detach() + 0.5, torch.tensor([0.9, 0.8, 0.7])
    total = lambda boxes: ops.box_iou(boxes, others).sum()
    (expected,) = torch.autograd.grad(torchvision.ops.box_iou(boxes, others).sum(), boxes)
    assert_close(torch.autograd.grad(total(boxes), boxes)[0], expected)
    assert_close(torch.func.grad(total)(boxes.detach()), expected)
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(total(forward_ad.make_dual(boxes.detach(), expected))).tangent
    assert_close(slope, expected.square().sum())
    turned = torch.cat([others, torch.ones(3, 1)], 1).requires_grad_()
    assert torch.autograd.grad(ops.box_iou(turned, turned + 1, "xywhr").sum(), turned)[0].any()
    if hasattr(torch.jit, "script"):
        assert torch.jit.script(ops.nms)(others, scores, 0.5).tolist() == [0, 2]
        assert_close(torch.jit.script(ops.box_iou)(others, others), torchvision.ops.box_iou(others, others))
    maps = torch.rand(1, 2, 10, 10)
    assert_close(ops.roi_align(maps, [others], 2), torchvision.ops.roi_align(maps, [others], 2))

    def runs_pydet():
        with torch.profiler.profile() as profile:
            torch.ops.torchvision.nms(others, scores, 0.5)
        return "pydet::nms" in {event.name for event in profile.events()}

    with pydet.patch_torchvision():
        assert runs_pydet()
        assert torchvision.ops.nms(others, scores, 0.5).tolist() == [0, 2]
    assert not runs_pydet()

    private.lerp_each_([scores], [torch.zeros(3)], 0.5)
    assert_close(scores, torch.tensor([0.45, 0.4, 0.35]))
    private.assert_on_device(torch.tensor(True), "holds")

warnings.simplefilter("ignore")
torch.set_num_threads(1)
with forward_ad.dual_level():  # The first use takes a while.
    forward_ad.make_dual(torch.ones(1), torch.ones(1))
for name in sys.argv[1:]:
    if os.fork() == 0:
        try:
            check(name)
            print("works without", name, flush=True)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()
"""


def run(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)


@pytest.mark.slow
def test_each_name_may_be_missing():
    pytest.importorskip("torchvision")
    finished = run(EACH_IN_A_CHILD, *FOUND)
    assert re.findall("works without (.*)", finished.stdout) == list(FOUND), finished.stderr


def test_this_torch_has_them_all():
    assert [name for name, value in FOUND.items() if value is None] == []


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"\btorch(\.\w+)*\._[^_]|\._schema\b")
    users = [
        path.name for path in Path(pydet.__file__).parent.rglob("*.py") if private.search(path.read_text())
    ]
    assert users == ["_private_torch.py"]
