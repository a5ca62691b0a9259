"""Label assignment and the losses of dense detectors, each beside its best-known peer, on one thread.

python -m benchmarks.assignment [--device cuda]
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import dense_heads, machine, memory, options, report, timing, workloads
from benchmarks.peers import assigners
from pydet import ops

_OBJECTS = (2, 10, 100, 500)
_OBJECTS_FOR_LOSSES = 10
_MOST_OBJECTS_FOR_PEERS = 100  # With 500 they take gigabytes, and minutes.
_PEERS = ("ultralytics", "yolox", "pixeltable-yolox", "mmdet", "scipy")
_QUERIES = 300
_PAIRS = 10_000


class Case(NamedTuple):
    """`peer` prepares the peer's call, and `agreement` gives the share of its result that is pydet's too."""

    name: str
    call: timing.Call
    peer_name: str
    peer: Callable[[], timing.Call] | None
    agreement: Callable[[Any, Any], float]


def _same_positives(ours: Tensor, theirs: Tensor) -> float:
    return float((ours == theirs)[(ours >= 0) | (theirs >= 0)].float().mean())


def _same_values(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    pairs = zip(ours, theirs, strict=True)
    return min(
        float(a.isclose(b, rtol=1e-3, atol=1e-5 * float(b.abs().max())).float().mean()) for a, b in pairs
    )


def assigner_cases(batch: dense_heads.Batch, with_peers: bool) -> Iterator[Case]:
    truth, labels, points, strides, boxes, scores, level_sizes = batch
    anchors = batch.squares()
    rules = {
        "task-aligned": (
            lambda: ops.assign_task_aligned(truth, labels, points, boxes, scores)[0],
            "ultralytics",
            assigners.ultralytics_task_aligned,
        ),
        "task-aligned by CIoU": (
            lambda: ops.assign_task_aligned(
                truth, labels, points, boxes, scores, overlap="ciou", min_side=16
            )[0],
            "ultralytics",
            assigners.ultralytics_task_aligned,
        ),
        "SimOTA": (
            lambda: ops.assign_simota(truth, labels, points, strides, boxes, scores)[0],
            "YOLOX",
            assigners.yolox_simota,
        ),
        "ATSS": (
            lambda: ops.assign_atss(truth, anchors, level_sizes),
            "mmdetection",
            assigners.mmdetection_atss,
        ),
    }
    for name, (call, peer_name, peer) in rules.items():
        yield Case(
            f"{name}, {truth.shape[1]} objects",
            call,
            peer_name,
            partial(peer, batch) if with_peers else None,
            _same_positives,
        )
    fcos = partial(ops.assign_fcos, truth, batch.squares(1), level_sizes)
    yield Case(f"FCOS, {truth.shape[1]} objects", fcos, "", None, _same_positives)


def solver_case(batch: dense_heads.Batch, g: torch.Generator) -> Case:
    """The costs are DETR's: the class, the corners' distance, and generalized IoU."""
    queries = torch.randperm(batch.boxes.shape[1], generator=g)[:_QUERIES]
    boxes, scores = batch.boxes[:, queries], batch.scores[:, queries]
    own_scores = scores.mT.gather(1, batch.labels[..., None].expand(-1, -1, len(queries)))
    distance = torch.cdist(batch.truth, boxes, p=1) / batch.points.max()
    cost = 5 * distance - 2 * ops.generalized_box_iou(batch.truth, boxes) - own_scores

    def scipy() -> timing.Call:
        from scipy.optimize import linear_sum_assignment

        matrices = cost.double()  # From a GPU they must first be copied, as DETR does.
        return lambda: [linear_sum_assignment(matrix) for matrix in matrices.cpu().numpy()]

    def same_totals(index: Tensor, pairs: Sequence[Any]) -> float:
        ours = (cost.double().gather(1, index.clamp(min=0)[:, None])[:, 0] * (index >= 0)).sum(1)
        theirs = torch.stack([matrix.double()[pair].sum() for matrix, pair in zip(cost, pairs, strict=True)])
        return float(ours.isclose(theirs, rtol=1e-12).float().mean())

    return Case(
        f"solver, {cost.shape[1]} x {cost.shape[2]}",
        lambda: ops.linear_assignment(cost),
        "SciPy",
        scipy,
        same_totals,
    )


def _both_ways(loss: Callable[..., Tensor], predicted: Tensor, target: Tensor) -> timing.Call:
    leaf = predicted.detach().requires_grad_()

    def call() -> tuple[Tensor, ...]:
        total = loss(leaf, target, reduction="sum")
        return total.detach(), *torch.autograd.grad(total, leaf)

    return call


def _torchvision(name: str, predicted: Tensor, target: Tensor) -> timing.Call:
    import torchvision

    return _both_ways(getattr(torchvision.ops, name), predicted, target)


def loss_cases(batch: dense_heads.Batch, g: torch.Generator) -> Iterator[Case]:
    index = ops.assign_atss(batch.truth, batch.squares(), batch.level_sizes)
    classes = batch.labels.gather(1, index.clamp(min=0)).where(index >= 0, -1)
    logits, one_hot = (
        batch.scores.logit(1e-6),
        (classes[..., None] == torch.arange(batch.scores.shape[2]).to(classes)).float(),
    )
    for form, targets in ("one-hot targets", one_hot), ("class indices", classes):
        peer = partial(_torchvision, "sigmoid_focal_loss", logits, one_hot)
        yield Case(
            f"focal loss, {form}",
            _both_ways(ops.sigmoid_focal_loss, logits, targets),
            "torchvision",
            peer,
            _same_values,
        )

    target = workloads.objects(_PAIRS, g)
    predicted = target + 0.12 * (target[:, 2:] - target[:, :2]).repeat(1, 2) * torch.randn(
        _PAIRS, 4, generator=g
    ).clamp(-3, 3)
    predicted, target = predicted.to(logits.device), target.to(logits.device)
    for kind in ("generalized", "distance", "complete"):
        name = f"{kind}_box_iou_loss"
        yield Case(
            f"{kind} IoU loss",
            _both_ways(getattr(ops, name), predicted, target),
            "torchvision",
            partial(_torchvision, name, predicted, target),
            _same_values,
        )

    turned = workloads.rotated(target.cpu(), g)
    near = (turned + torch.randn(turned.shape, generator=g) * torch.tensor([4, 4, 2, 2, 10])).to(
        logits.device
    )
    kernel, twin = (
        _both_ways(partial(_rotated_loss, module), near, turned.to(near)) for module in (ops, ops.reference)
    )
    yield Case("rotated IoU loss", kernel, "ops.reference", lambda: twin, _same_values)


def _rotated_loss(module: Any, predicted: Tensor, target: Tensor, reduction: str) -> Tensor:
    return getattr(1 - module.paired_box_iou(predicted, target, fmt="cxcywhr"), reduction)()


def cases(images: int, side: int, trained: bool, device: torch.device) -> Iterator[Case]:
    g = workloads.rng(0)
    for objects in _OBJECTS:
        batch = dense_heads.batch(images, objects, g, side, trained=trained).to(device)
        yield from assigner_cases(batch, device.type == "cpu" and objects <= _MOST_OBJECTS_FOR_PEERS)
        yield solver_case(batch, g)
    yield from loss_cases(
        dense_heads.batch(images, _OBJECTS_FOR_LOSSES, g, side, trained=trained).to(device), g
    )


def measure(case: Case, device: torch.device, budget: float) -> dict[str, Any]:
    calls = [case.call]
    try:
        calls += [case.peer()] if case.peer else []
    except ImportError as error:
        warnings.warn(f"{case.peer_name} is left out: {error}", stacklevel=1)
    results = [call() for call in calls]
    return {
        "case": case.name,
        "peer": case.peer_name if results[1:] else None,
        "agreement": case.agreement(*results) if results[1:] else None,
        "seconds": timing.medians(calls, device, budget),
        "peak_bytes": [memory.peak_bytes(call, device) for call in calls],
    }


def _row(record: dict[str, Any]) -> dict[str, str]:
    (ours, theirs, *_), (our_peak, their_peak, *_) = [*record["seconds"], None], [*record["peak_bytes"], None]
    return {
        "Case": record["case"],
        "pydet, ms": report.milliseconds(ours),
        "Peer": record["peer"] or "-",
        "Peer, ms": report.milliseconds(theirs),
        "Speed-up": report.number(theirs and theirs / ours),
        "pydet, MB": report.megabytes(our_peak),
        "Peer, MB": report.megabytes(their_peak),
        "Agreement": "-" if record["agreement"] is None else f"{record['agreement']:.3f}",
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--images", type=int, default=16, help="in a batch")
    parser.add_argument("--side", type=int, default=640, help="of an image; 640 gives 8,400 points")
    parser.add_argument("--untrained", action="store_true", help="predictions as at the start of training")
    given = parser.parse_args(arguments)
    torch.set_num_threads(1)
    peers = [name for name in _PEERS if any(metadata.distributions(name=name))]
    described, records = machine.describe(given.device, peers), []
    stem = given.out / f"assignment-{given.device.type}"
    for case in cases(given.images, given.side, not given.untrained, given.device):
        if given.only in case.name:
            records.append(measure(case, given.device, given.budget or 0.3))
            shown = [report.heading(described), report.table(list(map(_row, records)))]
            report.save(stem, {"machine": described, "runs": records}, shown)
    if not records:
        parser.error(f"no case has {given.only!r} in its name")
    print(*shown, sep="\n\n")


if __name__ == "__main__":
    main()
