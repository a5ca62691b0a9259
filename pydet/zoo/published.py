"""Darknet models that are known by name. Their files are fetched once, checked, and kept in the cache."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydet.detectors.base import Detector
from pydet.detectors.yolo.darknet import load_darknet
from pydet.errors import InputError, cause_of
from pydet.files import cache_folder


class PublishedFile(NamedTuple):
    url: str
    digest: str
    algorithm: str = "sha256"

    @property
    def path(self) -> Path:
        """Its place in the cache."""
        return cache_folder() / "models" / self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        import pooch  # Its HTTP client would slow the start of every command.

        return pooch.file_hash(str(path), self.algorithm) == self.digest


class PublishedModel(NamedTuple):
    cfg: PublishedFile
    weights: PublishedFile
    names: PublishedFile


_DARKNET = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg"
_DARKNET_RELEASE = "https://github.com/AlexeyAB/darknet/releases/download/yolov4"
_YOLO_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
    "/ModelZoo/yolo-fastest-1.1_coco"
)
_COCO_NAMES = PublishedFile(
    f"{_DARKNET}/coco.names", "634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84"
)

# The SHA-1 digests are those that OpenCV lists for its test models.
MODELS = {
    "yolo-fastest": PublishedModel(
        PublishedFile(
            f"{_YOLO_FASTEST}/yolo-fastest-1.1.cfg",
            "f6df5775c1e862998cf69046eba9265be3ae84dfe8b2caab7529823f0795bf70",
        ),
        PublishedFile(
            f"{_YOLO_FASTEST}/yolo-fastest-1.1.weights",
            "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
        ),
        _COCO_NAMES,
    ),
    "yolov4-tiny": PublishedModel(
        PublishedFile(
            f"{_DARKNET}/yolov4-tiny.cfg", "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e"
        ),
        PublishedFile(
            f"{_DARKNET_RELEASE}/yolov4-tiny.weights", "451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb", "sha1"
        ),
        _COCO_NAMES,
    ),
    "yolov4": PublishedModel(
        PublishedFile(
            f"{_DARKNET}/yolov4.cfg", "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"
        ),
        PublishedFile(
            f"{_DARKNET_RELEASE}/yolov4.weights", "0143deb6c46fcc7f74dd35bf3c14edc3784e99ee", "sha1"
        ),
        _COCO_NAMES,
    ),
}


def load_published(name: str, weights: Path | None = None, names: Path | None = None) -> Detector:
    """A file that is given takes the place of the published one, which is then not fetched."""
    model = MODELS[name]
    _fetch(name, [file for file, given in zip(model, (None, weights, names), strict=True) if given is None])
    return load_darknet(model.cfg.path, weights or model.weights.path, names or model.names.path)


def _fetch(name: str, files: Sequence[PublishedFile]) -> None:
    for file in files:
        if file.path.exists() and not file.matches(file.path):
            raise InputError(
                f"{file.path}: is not the published file, as its {file.algorithm} digest differs; "
                f"delete it, or replace it with {file.url}"
            )
    missing = [file for file in files if not file.path.exists()]
    for done, file in enumerate(missing):
        try:
            _download(file)
        except OSError as error:
            raise InputError(
                f"{name}: the download failed. Get these files in another way, and put them in the folder "
                f"{file.path.parent}: {' '.join(left.url for left in missing[done:])} ({cause_of(error)})"
            ) from error


def _download(file: PublishedFile) -> None:
    import pooch

    digest, path = f"{file.algorithm}:{file.digest}", file.path
    try:
        pooch.retrieve(file.url, digest, path.name, path.parent, progressbar=sys.stderr.isatty())
    except ValueError as error:
        raise InputError(
            f"{file.url}: what arrived is not the published file, as its {file.algorithm} digest "
            "differs, so it was not kept; try again, or on another network"
        ) from error
