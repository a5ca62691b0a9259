"""From pictures to results, for every detector: read, fit, detect, map back, and choose."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any, Protocol

import torch
from torch import Tensor

from pydet import ops
from pydet.errors import InputError
from pydet.inference.limits import cut_to
from pydet.inference.suppression import true_places
from pydet.inference.tiles import lay_scales, merge_scales, merge_tiles
from pydet.media.read_ahead import decoders_for, mapped_ahead
from pydet.media.sources import Picture
from pydet.structures import Detections
from pydet.structures.boxes import has_area
from pydet.transforms.resizing import InputFormat, Placement, as_batch, uploaded


@dataclass(frozen=True)
class Request:
    """What a detector must know of a call to `stream`."""

    thresholds: Mapping[str, float]
    iou: float
    input_format: InputFormat
    batch: int
    read_ahead: bool

    @property
    def conf(self) -> float:
        """The lowest threshold. A detector may use it for all classes, as `Choice` applies the others."""
        return min(self.thresholds.values())


class Find(Protocol):
    def __call__(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]: ...


@dataclass(frozen=True)
class Choice:
    """Which of a picture's detections are reported."""

    thresholds: Mapping[str, float]
    labels: Sequence[int] | None
    agnostic_iou: float | None
    max_det: int | None

    def __call__(self, found: Detections) -> Detections:
        if len(set(self.thresholds.values())) > 1:
            thresholds = [self.thresholds.get(name, 0) for name in found.names]
            found = found[found.scores > found.scores.new_tensor(thresholds)]
        if self.labels is not None:
            found = found[torch.isin(found.labels, found.labels.new_tensor(self.labels))]
        if self.agnostic_iou is not None:
            found = found[ops.nms(found.boxes, found.scores, self.agnostic_iou)]
        return cut_to(self.max_det, found)


def in_tiles(
    find: Find,
    shape: tuple[int, int],
    picture_size: int,
    knows_tiles: bool,
    pictures: Iterable[Picture],
    request: Request,
) -> Iterator[Detections]:
    for picture in pictures:
        if picture.boxes is not None:
            raise InputError("tiles cannot be used with given boxes or proposals")
        layouts = lay_scales(picture.image.shape[1], picture.image.shape[2], shape, picture_size)
        parts = [Picture(tile.of(picture.image)) for tiles in layouts if len(tiles) > 1 for tile in tiles]
        if not parts:
            yield from find([picture], request)
            continue
        views = list(find([picture, *parts], replace(request, read_ahead=True)))
        on_cpu = (found.to("cpu") for found in views)  # Merging is many small steps.
        whole = next(on_cpu)
        by_scale = [
            merge_tiles(
                tiles, list(islice(on_cpu, len(tiles))), whole, request.conf, request.iou, knows_tiles
            )
            if tiles[1:]
            else whole
            for tiles in layouts
        ]
        yield merge_scales(by_scale).to(views[0].boxes.device)


def fitted(
    pictures: Iterable[Picture], request: Request, device: torch.device
) -> Iterator[tuple[Tensor, Placement]]:
    """Each picture as the network's input. One thread could not resize them as fast as a GPU takes them."""
    images = (picture.image for picture in pictures)
    for is_cpu, alike in groupby(images, key=lambda image: image.is_cpu):
        threads = decoders_for(device) if request.read_ahead and is_cpu and device.type != "cpu" else 0
        for pixels, placement in mapped_ahead(request.input_format.prepare, alike, threads, request.batch):
            yield request.input_format.finish(uploaded(pixels, device), placement), placement


def in_batches(
    detect: Callable[..., list[Detections]], fitted: Iterable[tuple[Any, ...]], batch: int
) -> Iterator[Detections]:
    """Runs `detect` on batches of (pixels, placement, further arguments) whose pixels are alike."""
    for _, alike in groupby(fitted, key=lambda fit: (fit[0].shape, fit[0].device)):
        while chunk := list(islice(alike, batch)):
            inputs, *more = zip(*chunk, strict=True)
            yield from detect(stacked(inputs), *more)


def stacked(images: Sequence[Tensor]) -> Tensor:
    """Channels stay last in memory, as decoders leave them and networks want them."""
    if len(images) == 1:
        return as_batch(images[0])
    return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)


def mapped_back(batch: Sequence[Detections], placements: Sequence[Placement]) -> list[Detections]:
    """In the pictures' pixels, without the boxes that lie wholly outside. A GPU is waited for once."""
    batch = list(map(_in_original, batch, placements))
    masks = [has_area(found.boxes) for found in batch]
    counts = torch.stack([mask.sum() for mask in masks]).tolist()
    with torch.inference_mode(False):  # The caller may want to change its results in place.
        return [found[kept] for found, kept in zip(batch, map(true_places, masks, counts), strict=True)]


def _in_original(found: Detections, placement: Placement) -> Detections:
    keypoints = None if found.keypoints is None else placement.points_in_original(found.keypoints)
    return replace(found, boxes=placement.boxes_in_original(found.boxes), keypoints=keypoints)


def in_full_size(found: Detections, picture: Picture) -> Detections:
    """From the pixels of a picture that was reduced to those of its file."""
    if picture.reduction == 1:
        return found
    keypoints = None if found.keypoints is None else found.keypoints * picture.reduction
    return replace(found, boxes=found.boxes * picture.reduction, keypoints=keypoints)
