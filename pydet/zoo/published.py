"""The models that are known by name. Their files are fetched once, checked, and kept in a cache."""

import sys
from pathlib import Path
from typing import NamedTuple

from pydet.errors import InputError, cause_of
from pydet.files import cache_folder

_RETRIES = 2


class PublishedFile(NamedTuple):
    url: str
    digest: str
    algorithm: str = "sha256"
    shared_with_torch: bool = False

    @property
    def path(self) -> Path:
        """Its place in the cache."""
        name = self.url.rpartition("/")[2]
        if self.shared_with_torch:
            import torch

            return Path(torch.hub.get_dir(), "checkpoints", name)
        return cache_folder() / "models" / name

    def matches(self, path: Path) -> bool:
        import pooch  # Its HTTP client would slow the start of every command.

        return pooch.file_hash(str(path), self.algorithm) == self.digest


class PublishedModel(NamedTuple):
    """Each finds COCO's 80 classes.

    Attributes:
        files: What `load` takes: the model's file and, for darknet, its weights and class names.
        preprocessing: How a picture becomes the network's input. `load` works that out from the files.
        score: On COCO, in percent, as its authors report it.
    """

    files: tuple[PublishedFile, ...]
    preprocessing: str
    licence: str
    score: str


def _yolox(variant: str, size: int, ap: float, digest: str) -> PublishedModel:
    url = f"https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_{variant}.pth"
    return PublishedModel((PublishedFile(url, digest),), f"letterboxed to {size}", "Apache-2.0", f"AP {ap}")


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
    "yolox-nano": _yolox(
        "nano", 416, 25.8, "cd28f55fbbc1829f99d9ac9b38a16d259a22889739c8728ea877610201feff7b"
    ),
    "yolox-tiny": _yolox(
        "tiny", 416, 32.8, "9de513de589ac98bb92d3bca53b5af7b9acfa9b0bacb831f7999d0f7afaee8f0"
    ),
    "yolox-s": _yolox("s", 640, 40.5, "f55ded7181e1b0c13285c56e7790b8f0e8f8db590fe4edb37f0b7f345c913a30"),
    "yolox-m": _yolox("m", 640, 46.9, "60076992b32da82951c90cfa7bd6ab70eba9eda243e08b940a396f60ac2d19b6"),
    "yolox-l": _yolox("l", 640, 49.7, "1e6b7fa6240375370b2a8a8eab9066b3cdd43fd1d0bfa8d2027fd3a51def2917"),
    "yolox-x": _yolox("x", 640, 51.1, "5652330b6ae860043f091b8f550a60c10e1129f416edfdb65c259be6caf355cf"),
    "yolo-fastest": PublishedModel(
        (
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
        "stretched to 320",
        "public domain",
        "AP50 24.4",
    ),
    "yolov4-tiny": PublishedModel(
        (
            PublishedFile(
                f"{_DARKNET}/yolov4-tiny.cfg",
                "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e",
            ),
            PublishedFile(
                f"{_DARKNET_RELEASE}/yolov4-tiny.weights", "451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb", "sha1"
            ),
            _COCO_NAMES,
        ),
        "stretched to 416",
        "public domain",
        "AP50 40.2",
    ),
    "yolov4": PublishedModel(
        (
            PublishedFile(
                f"{_DARKNET}/yolov4.cfg", "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"
            ),
            PublishedFile(
                f"{_DARKNET_RELEASE}/yolov4.weights", "0143deb6c46fcc7f74dd35bf3c14edc3784e99ee", "sha1"
            ),
            _COCO_NAMES,
        ),
        "stretched to 608",
        "public domain",
        "AP 43.5",
    ),
    "fasterrcnn_resnet50_fpn": PublishedModel(
        (
            PublishedFile(
                "https://download.pytorch.org/models/fasterrcnn_resnet50_fpn_coco-258fb6c6.pth",
                "258fb6c638b15964ddcdd1ae0748c5eef1be9e732750120cc857feed3faac384",
                shared_with_torch=True,
            ),
        ),
        "short side to 800",
        "BSD-3-Clause",
        "AP 37.0",
    ),
}


def fetch(name: str, weights: Path | None, names: Path | None) -> tuple[Path, Path | None, Path | None]:
    """The paths of a model's file, weights and names. One that is given takes the published one's place."""
    paths = [None, weights, names]
    wanted = {place: file for place, file in enumerate(MODELS[name].files) if paths[place] is None}
    for place, file in wanted.items():
        paths[place] = file.path
        if file.path.exists() and not file.matches(file.path):
            raise InputError(
                f"{file.path}: is not the published file, as its {file.algorithm} digest differs; "
                f"delete it, or replace it with {file.url}"
            )
    missing = [file for file in wanted.values() if not file.path.exists()]
    for done, file in enumerate(missing):
        try:
            _download(file)
        except OSError as error:
            raise InputError(
                f"{name}: the download failed. Get these files in another way, and put them in the folder "
                f"{file.path.parent}: {' '.join(left.url for left in missing[done:])} ({cause_of(error)})"
            ) from error
    return wanted[0].path, paths[1], paths[2]


def _download(file: PublishedFile) -> None:
    import pooch

    (folder_url, _, name), digest = file.url.rpartition("/"), f"{file.algorithm}:{file.digest}"
    source = pooch.Pooch(file.path.parent, f"{folder_url}/", {name: digest}, retry_if_failed=_RETRIES)
    try:
        source.fetch(name, progressbar=sys.stderr.isatty())
    except ValueError as error:
        raise InputError(
            f"{file.url}: what arrived is not the published file, as its {file.algorithm} digest "
            "differs, so it was not kept; try again, or on another network"
        ) from error
