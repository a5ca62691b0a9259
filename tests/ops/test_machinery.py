"""Every public operator gives its plain, eager result in each of the ways that PyTorch programs are run."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

from pydet import ops

from . import inputs
from .inputs import rng

pytestmark = [
    pytest.mark.large,
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", r"ignore:.*torch\.jit\.\w+.* deprecated"),
]


class EveryOp(nn.Module):
    def __init__(self):
        super().__init__()
        self.align = ops.RoIAlign(2, 1 / 16, 2, memory_format=torch.channels_last)
        self.pool = ops.RoIPool((1, 2), 1)
        self.pyramid = ops.MultiScaleRoIAlign(["fine", "coarse"], 2, 2, canonical_scale=16)
        self.strided = ops.MultiScaleRoIAlign(["fine", "coarse"], [2, 1], 0, strides=[12, 24], aligned=True)
        self.matcher = ops.Matcher(0.6, 0.2, True)
        self.coder = ops.BoxCoder((10.0, 10.0, 5.0, 5.0))

    def forward(self, features: Tensor, boxes: Tensor, turned: Tensor, scores: Tensor, labels: Tensor):
        others, turned_others = boxes.flip(0) * 1.01, turned * 1.01
        index, label, count = ops.nms_padded(boxes[None], scores[None], 0.5, labels=labels[None], max_det=4)
        soft_index, soft_scores = ops.soft_nms(boxes, scores, labels, method="linear")
        merged, merged_scores, merged_index = ops.merge_boxes(boxes, scores, 0.3, labels)
        corners = ops.box_convert(turned, "cxcywhr", "xyxyxyxy")
        levels = {"fine": features, "coarse": features[:, :, ::2, ::2]}
        image_shapes = [(16 * features.shape[2], 16 * features.shape[3])]
        objects, points = (others[None, :2], labels[None, :2]), boxes[:, :2] + 2
        chances = (scores[:, None] * torch.arange(1, 3, device=scores.device) / 2)[None]
        aligned, quality = ops.assign_task_aligned(*objects, points, boxes[None], chances)
        locations = (boxes / 200).view(1, -1, 1, 1, 2, 2).expand(-1, -1, 3, -1, -1, -1)
        return {
            "assign_task_aligned": aligned,
            "assign_task_aligned quality": quality,
            "assign_simota": ops.assign_simota(*objects, points, 40 * scores, boxes[None], chances)[1],
            "assign_atss": ops.assign_atss(objects[0], boxes[-2:], [1, 1]),
            "assign_fcos": ops.assign_fcos(objects[0], boxes[-2:], [2]),
            "linear_assignment": ops.linear_assignment(boxes[None]),
            "linear_assignment with a limit": ops.linear_assignment(boxes, limit=50.0),
            "deformable_attention": ops.deformable_attention(
                features[:, :, :4].permute(0, 2, 1, 3), [(2, 2)], locations, locations[..., 0]
            ),
            "paired_box_iou rotated": ops.paired_box_iou(corners, corners + 1, fmt="xyxyxyxy"),
            "box_iou with out": ops.box_iou(
                boxes, others[:2], out=torch.empty_like(boxes[:, :2], dtype=torch.float32)
            ),
            "paired_box_iou": ops.paired_box_iou(boxes[:, None], others[:2], "first"),
            "sigmoid_focal_loss": ops.sigmoid_focal_loss(boxes / 100, labels - 1, reduction="mean"),
            "sigmoid_focal_loss of targets": ops.sigmoid_focal_loss(turned[:, 0] / 100, scores, gamma=1.5),
            "box_iou": ops.box_iou(boxes, others),
            "box_iou broadcast": ops.box_iou(boxes[None, None], others, "xywh"),
            "box_iou rotated": ops.box_iou(turned, turned_others, "cxcywhr"),
            "box_iou of corners": ops.box_iou(corners, corners + 1, "xyxyxyxy"),
            "generalized_box_iou": ops.generalized_box_iou(boxes, others),
            "distance_box_iou": ops.distance_box_iou(boxes, others),
            "complete_box_iou": ops.complete_box_iou(boxes, others),
            "generalized_box_iou_loss": ops.generalized_box_iou_loss(boxes, others),
            "distance_box_iou_loss": ops.distance_box_iou_loss(boxes, others, "sum"),
            "complete_box_iou_loss": ops.complete_box_iou_loss(boxes, others, "mean"),
            "nms": ops.nms(boxes, scores, 0.5),
            "nms rotated": ops.nms(corners, scores, 0.5, fmt="xyxyxyxy", overlap="smaller"),
            "batched_nms": ops.batched_nms(boxes, scores, labels / 4, 0.3, overlap="diou", exponent=0.6),
            "nms_padded": torch.cat([index[0], label[0], count]),
            "nms_padded by DIoU": ops.nms_padded(
                boxes[None], scores[None], 0.3, overlap="diou", exponent=0.6
            )[0],
            "merge_boxes": merged,
            "merge_boxes scores": merged_scores,
            "merge_boxes index": merged_index,
            "soft_nms": soft_index,
            "soft_nms scores": soft_scores,
            "match_anchors": ops.match_anchors(others[:2], boxes, 0.7, 0.3, True),
            "Matcher": self.matcher(ops.box_iou(others[:2], boxes)),
            "BoxCoder": self.coder.decode(self.coder.encode([others], [boxes])[0], [boxes]),
            "box_area": ops.box_area(boxes),
            "box_area rotated": ops.box_area(corners, "xyxyxyxy"),
            "box_convert": ops.box_convert(boxes, "xyxy", "cxcywh"),
            "clip_boxes_to_image": ops.clip_boxes_to_image(boxes, (100, 120)),
            "remove_small_boxes": ops.remove_small_boxes(boxes, 10.0),
            "roi_align": ops.roi_align(features, [boxes], (2, 1), 1 / 16),
            "roi_pool": ops.roi_pool(features, [boxes], [2, 1], 1 / 16),
            "multiscale_roi_align": ops.multiscale_roi_align([features], [boxes], 2, [16.0]),
            "RoIAlign": self.align(features, [boxes]),
            "RoIPool": self.pool(features, [boxes / 16]),
            "MultiScaleRoIAlign": self.pyramid(levels, [boxes], image_shapes),
            "MultiScaleRoIAlign with strides": self.strided(levels, [boxes], image_shapes),
        }


def arguments(device="cpu", n=9, training=False):
    g = rng(n)
    features = torch.randn(1, 3, n + 4, 16, generator=g)
    leaves = features, inputs.clustered(n, g), inputs.rotated(n, g)
    rest = torch.rand(n, generator=g), torch.randint(2, (n,), generator=g)
    return *(leaf.to(device).requires_grad_(training) for leaf in leaves), *(
        tensor.to(device) for tensor in rest
    )


def with_gradients(model, given):
    results = model(*given)
    loss = sum(result.float().sin().sum() for result in results.values() if result.requires_grad)
    return results, torch.autograd.grad(loss, given[:3])


def assert_trains_as_eager(model, device, n=9):
    given = arguments(device, n, training=True)
    assert_close(with_gradients(model, given), with_gradients(EveryOp(), given), rtol=1e-4, atol=1e-4)


def test_no_public_name_is_left_out():
    assert set(ops.__all__) - set(EveryOp()(*arguments())) == {"reference"}


@pytest.mark.torchscript
def test_script(device):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(EveryOp()), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    for n in (9, 9, 9, 12):  # the first runs are profiled, and later ones optimised
        assert_trains_as_eager(loaded, device, n)


@pytest.mark.torchscript
def test_trace(device):
    traced = torch.jit.trace(EveryOp(), arguments(device), strict=False)
    assert_trains_as_eager(traced, device, n=12)


@pytest.mark.slow
def test_compile_as_one_graph_for_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(EveryOp(), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_trains_as_eager(compiled, device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_as_eager(compiled, device, n=11)


def test_export_for_any_number_of_boxes(device):
    per_box = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(EveryOp(), arguments(device), dynamic_shapes=[None, *[per_box] * 4])
    given = arguments(device)[0], *arguments(device, 12)[1:]
    assert_close(program.module()(*given), EveryOp()(*given))


@pytest.mark.parametrize("autocast_dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(device, autocast_dtype, dtype):
    """Boxes keep their precision, and pooled features their dtype, as with torchvision."""
    given = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in arguments(device)]
    with torch.autocast(device, autocast_dtype):
        results = EveryOp()(*given)
    assert_close(results, EveryOp()(*given), rtol=0, atol=0)
    assert (results["box_iou"].dtype, results["RoIAlign"].dtype) == (torch.float32, dtype)


def test_inference_mode(device):
    expected = EveryOp()(*arguments(device))
    with torch.inference_mode():
        given = arguments(device)
        assert_close(EveryOp()(*given), expected)
    assert_close(EveryOp()(*given), expected)


def test_bounding_boxes_go_in_and_plain_tensors_come_out(device):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    features, boxes, turned, *rest = given = arguments(device)
    boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(200, 200))
    turned = tv_tensors.BoundingBoxes(turned, format="CXCYWHR", canvas_size=(200, 200))
    results = EveryOp()(features, boxes, turned, *rest)
    assert_close(results, EveryOp()(*given))
    assert {type(result) for result in results.values()} == {Tensor}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_of_the_layers(device, duplicate):
    model = EveryOp()
    model(*arguments(device, 20))
    assert_trains_as_eager(duplicate(model), device)
    assert not model.state_dict()


def run_every_op(n):
    return EveryOp()(*arguments(n=n))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers(start_method):
    sizes = [9, 700]  # enough for the parent to have started its threads before it forks
    expected = [run_every_op(n) for n in sizes]
    options = {"num_workers": 1, "multiprocessing_context": start_method, "timeout": 120}
    assert_close(list(DataLoader(sizes, batch_size=None, collate_fn=run_every_op, **options)), expected)


def test_threads_may_share_the_layers(device):
    model = EveryOp()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_trains_as_eager(model, device, n), range(5, 17)))
