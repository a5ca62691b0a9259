"""Writes samples as a dataset: a new folder with copies of the pictures, and their labels in one format."""

import re
import shutil
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from torch import Tensor

from pydet.data.dataset import check_labels
from pydet.data.formats.coco import COCO
from pydet.data.formats.output import Format, Output, OutputPicture, annotations_of, omissions
from pydet.data.formats.table import CSV
from pydet.data.formats.voc import VOC
from pydet.data.formats.yolo import YOLO
from pydet.data.split_names import split_in
from pydet.errors import InputError
from pydet.files import UniqueNames, safe_name
from pydet.media.images import IMAGE_SUFFIXES, inspect_image, quiet_about_size, read_image
from pydet.structures import Sample

FORMATS = {"coco": COCO, "yolo": YOLO, "voc": VOC, "csv": CSV}

_UNFINISHED = ".unfinished"
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def write_dataset(
    samples: Iterable[Sample],
    out: str | PathLike[str],
    format: str = "coco",
    *,
    classes: Sequence[str] | None = None,
) -> None:
    """Writes pictures and their labels as a new dataset, which `read_dataset` can read.

    Picture files are copied unchanged, and pictures in memory are saved as PNG. One warning lists everything
    that the format cannot store.

    Args:
        samples: A dataset, or any iterable of samples.
        out: A new or empty folder. After a failure or an interruption, nothing is left in it.
        format: The label format: "coco", "yolo", "voc" or "csv".
        classes: The class names that the labels refer to. The default is `samples.classes`.

    Raises:
        InputError: If `out` is not empty, or a sample or a class name cannot be written.
    """
    if classes is None and (classes := getattr(samples, "classes", None)) is None:
        raise InputError("the samples have no class names; pass them as classes=")
    with dataset_writer(
        out,
        format,
        classes,
        keypoint_names=getattr(samples, "keypoint_names", ()),
        keypoint_mirror=getattr(samples, "keypoint_mirror", ()),
        finish_if_interrupted=False,
    ) as writer:
        for index, sample in enumerate(samples):
            try:
                writer.add(sample)
            except InputError as error:
                raise InputError(f"sample {index}: {error}") from error
        if not writer.pictures:
            raise InputError(f"{out}: there are no samples to write")


@contextmanager
def dataset_writer(
    out: str | PathLike[str],
    format: str,
    classes: Sequence[str],
    *,
    keypoint_names: Sequence[str] = (),
    keypoint_mirror: Sequence[int] = (),
    finish_if_interrupted: bool = True,
) -> Iterator["DatasetWriter"]:
    """Takes samples one by one. The dataset appears in `out` when the block ends, if it has any picture.

    After Ctrl-C it holds the samples that were added until then. After an error nothing is left.
    """
    out = Path(out)
    check_destination(out, format)
    _check_classes(classes)
    chosen = FORMATS[format.lower()]
    with _hidden_folder(out) as folder:
        writer = DatasetWriter(folder, chosen, classes, keypoint_names, keypoint_mirror)
        try:
            yield writer
        except KeyboardInterrupt:
            if finish_if_interrupted:
                writer.finish(out)
            raise
        writer.finish(out)


def check_destination(out: Path, format: str) -> None:
    """Raises unless `format` is one that pydet writes, and `out` is a new or empty folder."""
    if format.lower() not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}, got {format!r:.60}")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file; choose a new or empty folder")
    if out.is_dir() and (first := next(out.iterdir(), None)):
        raise InputError(f"{out}: the folder already contains {first.name}; choose a new or empty folder")


class DatasetWriter:
    """Copies pictures into `folder` as they come, and keeps their labels until `finish`."""

    def __init__(
        self,
        folder: Path,
        format: Format,
        classes: Sequence[str],
        keypoint_names: Sequence[str],
        keypoint_mirror: Sequence[int],
    ) -> None:
        self.pictures: list[OutputPicture] = []
        self._folder, self._format, self._classes = folder, format, tuple(classes)
        self._keypoint_names, self._keypoint_mirror = tuple(keypoint_names), tuple(keypoint_mirror)
        self._stems = UniqueNames()
        self._left_out = Counter[str]()
        (folder / format.picture_folder).mkdir()

    def add(self, sample: Sample, scores: Tensor | None = None, name: str | None = None) -> None:
        """Adds a picture and its objects. If that fails, the dataset is as it was before.

        Args:
            scores: [N], one for each box.
            name: The stem of the picture's file. By default its own, or a number for a picture in memory.
        """
        keypoint_count = self._check(sample, scores)
        file = self._new_file(sample, name)
        try:
            size = _store(sample, self._folder / file)
            annotations = annotations_of(sample, size, scores)
            self.pictures.append(OutputPicture(file, size, frozenset(sample.splits), annotations))
        except BaseException:
            (self._folder / file).unlink(missing_ok=True)
            raise
        self._keypoint_names = self._keypoint_names or tuple(map(str, range(keypoint_count)))
        self._left_out["boxes that are empty or outside their picture"] += len(sample.boxes) - len(
            annotations
        )
        self._left_out["proposals"] += 0 if sample.proposals is None else len(sample.proposals)

    def finish(self, out: Path) -> None:
        """Writes the label files, moves the dataset to `out`, and warns of what it does not hold."""
        if not self.pictures:
            return
        splits = Counter(split for picture in self.pictures for split in picture.splits)
        # A list of pictures that has the name of a picture would be read as that picture's labels.
        lost = [split for split in splits if not self._format.holds_split(split) or split in self._stems]
        pictures = [picture._replace(splits=picture.splits.difference(lost)) for picture in self.pictures]
        output = Output(pictures, self._classes, self._keypoint_names, self._keypoint_mirror)
        self._format.write(output, self._folder)
        _move_contents(self._folder, out, last=self._format.picture_folder)

        left_out = omissions(output, self._format) + self._left_out
        left_out.update({f"membership of the split {split!r}": splits[split] for split in sorted(lost)})
        if left_out:
            counts = ", ".join(f"{what} ({count})" for what, count in left_out.items())
            warnings.warn(f"{out}: {self._format.name} labels cannot store {counts}", stacklevel=1)

    def _check(self, sample: Sample, scores: Tensor | None) -> int:
        """Gives the number of keypoints that each of its objects has."""
        if not isinstance(sample, Sample):
            raise InputError(f"expected a pydet.Sample, got a {type(sample).__name__}")
        check_labels(sample, len(self._classes))
        if scores is not None and scores.shape != sample.labels.shape:
            raise InputError(f"scores must have shape [{len(sample.labels)}], got {list(scores.shape)}")
        count = sample.keypoints.shape[1] if sample.keypoints is not None and len(sample.boxes) else 0
        if count and self._keypoint_names and count != len(self._keypoint_names):
            raise InputError(
                f"its objects have {count} keypoints each, but the dataset has {len(self._keypoint_names)}"
            )
        return count

    def _new_file(self, sample: Sample, name: str | None) -> Path:
        source = _picture_file(sample)
        stem = safe_name(name or (source.stem if source else f"{len(self.pictures):06d}"))
        # In a list of stems, dog.jpg would mean the picture dog. And train.txt is the list of a split.
        if Path(stem).suffix.lower() in IMAGE_SUFFIXES:
            stem = "_".join(stem.rsplit(".", 1))
        if split_in(stem) == stem:
            stem += "-1"
        return Path(
            self._format.picture_folder, self._stems.take(stem) + (source.suffix if source else ".png")
        )


def _check_classes(classes: Sequence[str]) -> None:
    if isinstance(classes, str) or len(classes) == 0:
        raise InputError(f"classes must be a list of at least one name, got {classes!r:.60}")
    for name in classes:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(f"a class name must be text with no leading or trailing space, got {name!r:.60}")
        if odd := _NOT_TEXT.search(name):
            raise InputError(f"the class {name!r:.60} contains {odd[0]!r}, which label files cannot store")


def _picture_file(sample: Sample) -> Path | None:
    """None for a picture in memory, and for a file that `read_dataset` would not know by its extension."""
    is_file = isinstance(sample.image, str | PathLike) and Path(sample.image).suffix.lower() in IMAGE_SUFFIXES
    return Path(sample.image) if is_file else None


def _store(sample: Sample, target: Path) -> tuple[int, int]:
    """Gives the upright picture's size. A copied file keeps its EXIF tag, so the boxes stay right."""
    if source := _picture_file(sample):
        with quiet_about_size():
            width, height = sample.size or inspect_image(source).size
        shutil.copyfile(source, target)
        return width, height
    image = read_image(sample.image)
    image.save(target)
    return image.size


@contextmanager
def _hidden_folder(out: Path) -> Iterator[Path]:
    """`read_dataset` does not look into it, so a killed process leaves nothing that reads as a dataset."""
    is_new, folder = not out.exists(), out / _UNFINISHED
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
        if is_new and not any(out.iterdir()):
            out.rmdir()


def _move_contents(folder: Path, out: Path, last: str) -> None:
    """The pictures go last, since labels without any picture cannot be read as a dataset."""
    names = sorted((path.name for path in folder.iterdir()), key=lambda name: name == last)
    if taken := [name for name in names if (out / name).exists()]:
        raise InputError(
            f"{out / taken[0]}: this was created while the dataset was being written, and is not overwritten"
        )
    for name in names:
        (folder / name).rename(out / name)
