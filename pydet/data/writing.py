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

from pydet.data.dataset import Dataset, check_labels, identify
from pydet.data.destination import check_free, move_out, unfinished_folder
from pydet.data.formats.coco import COCO
from pydet.data.formats.output import Detail, Format, Output, OutputPicture, annotations_of, omissions
from pydet.data.formats.table import CSV
from pydet.data.formats.voc import VOC
from pydet.data.formats.yolo.writing import YOLO
from pydet.data.identity import Identity
from pydet.data.split_names import split_in
from pydet.errors import InputError
from pydet.files import UniqueNames, safe_name
from pydet.media.images import IMAGE_SUFFIXES, inspect_image, quiet_about_size, read_image
from pydet.structures import Sample
from pydet.structures.sample import Origin

FORMATS = {"coco": COCO, "yolo": YOLO, "voc": VOC, "csv": CSV}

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
    that is not written, such as the outlines of polygons, or flags that the format cannot store.

    Args:
        samples: A dataset, or any iterable of samples.
        out: A new or empty folder. After a failure or an interruption, nothing is left in it. After
            the process was killed, the same folder can be used again.
        format: The label format: "coco", "yolo", "voc" or "csv".
        classes: The class names that the labels refer to. The default is `samples.classes`.

    Raises:
        InputError: If `out` is not empty, or a sample or a class name cannot be written.
    """
    if classes is None and (classes := getattr(samples, "classes", None)) is None:
        raise InputError("the samples have no class names; pass them as classes=")
    known = samples.known_identities if isinstance(samples, Dataset) else None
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
                writer.add(sample, identity=known[index] if known else None)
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
    with unfinished_folder(out) as folder:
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
    check_free(out)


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

    def add(
        self,
        sample: Sample,
        scores: Tensor | None = None,
        name: str | None = None,
        identity: Identity | None = None,
    ) -> None:
        """Adds a picture and its objects. If that fails, the dataset is as it was before.

        Args:
            scores: [N], one for each box.
            name: The stem of the picture's file. By default its own, or a number for a picture in memory.
            identity: The picture's, if it is known already.
        """
        keypoint_count = self._check(sample, scores)
        file = self._new_file(sample, name)
        try:
            size = _store(sample, self._folder / file)
            sound = annotations_of(sample, size, scores)
            # A crowd that is written without any flag would be learnt as one object.
            has_flags = Detail.DIFFICULT in self._format.holds
            kept = [one for one in sound if has_flags or not one.crowd]
            if self._format.needs_identities and not (identity and identity.look):
                with quiet_about_size():
                    identity = identify(sample, len(self.pictures))
            if kept or len(sample.boxes) == 0:
                origin = sample.origin or Origin()
                self.pictures.append(
                    OutputPicture(file, size, frozenset(sample.splits), kept, origin, identity)
                )
        finally:
            if not self.pictures or self.pictures[-1].file != file:
                (self._folder / file).unlink(missing_ok=True)
        self._keypoint_names = self._keypoint_names or tuple(map(str, range(keypoint_count)))
        self._left_out["crowds"] += len(sound) - len(kept)
        self._left_out["boxes that are empty or outside their picture"] += len(sample.boxes) - len(sound)
        self._left_out["pictures with only such boxes"] += len(sample.boxes) > 0 and not kept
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
        move_out(self._folder, last=self._format.picture_folder)

        left_out = omissions(output, self._format) + self._left_out
        unread = sum((Counter(picture.origin.unread) for picture in pictures), Counter[str]())
        left_out.update({f"membership of the split {split!r}": splits[split] for split in sorted(lost)})
        causes = {
            f"{self._format.name} labels cannot store": left_out,
            "pydet does not keep the source's": unread,
        }
        if said := [f"{cause} {_counted(counts)}" for cause, counts in causes.items() if counts]:
            warnings.warn(f"{out}: {'; '.join(said)}", stacklevel=1)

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


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{what} ({count})" for what, count in counts.items())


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
