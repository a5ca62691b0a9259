"""Gives a JSON, XML or CSV file to the reader of its format, or says why it holds no labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydet.data.finder import Finder
from pydet.data.formats.coco import COCO_LISTS, read_coco
from pydet.data.formats.csv_file import Layout, find_layout
from pydet.data.formats.cvat import read_cvat
from pydet.data.formats.imglab import read_imglab
from pydet.data.formats.json_file import as_record, read_json
from pydet.data.formats.label_studio import is_label_studio, read_label_studio
from pydet.data.formats.labelme import is_labelme, read_labelme
from pydet.data.formats.labels import Entry, Labels, NotLabelsError
from pydet.data.formats.open_images import is_open_images, read_open_images
from pydet.data.formats.table import read_table
from pydet.data.formats.voc import read_voc
from pydet.data.formats.xml_tree import Element, read_xml
from pydet.data.problems import Problem
from pydet.data.split_names import is_only_a_split, role
from pydet.errors import InputError
from pydet.text import read_start

TABLES = (".csv", ".tsv")
SUFFIXES = (".json", ".xml", *TABLES)
FORMAT_SUFFIXES = {
    "voc": (".xml",),
    "coco": (".json",),
    "yolo": (),
    "csv": TABLES,
    "open-images": TABLES,
    "labelme": (".json",),
    "cvat": (".xml",),
    "label-studio": (".json",),
    "imglab": (".xml",),
}

_READERS: dict[str, Any] = {
    "voc": read_voc,
    "coco": read_coco,
    "csv": read_table,
    "labelme": read_labelme,
    "cvat": read_cvat,
    "label-studio": read_label_studio,
    "imglab": read_imglab,
}
_XML_ROOTS = {"annotation": "voc", "annotations": "cvat", "dataset": "imglab"}
_ONE_PICTURE_A_FILE = ("voc", "labelme")
_WORDS_OF_ONE_PICTURE = re.compile(r'"(shapes|imagePath)"\s*:|<(annotation|bndbox)[\s>]', re.IGNORECASE)
_WORDS_OF_MANY = re.compile(
    r'"(annotations|categories|file_name|original_width)"\s*:|<(annotations|box)[\s>]', re.IGNORECASE
)
_NAME_OF_LABELS = re.compile("annotation|instances|labels$", re.IGNORECASE)


def format_named(name: str) -> str:
    """The key in FORMAT_SUFFIXES for a name such as "Label Studio" or "pascal_voc"."""
    keys = {key.replace("-", ""): key for key in FORMAT_SUFFIXES}
    if (key := re.sub(r"^pascal|[\W_]", "", name.lower())) not in keys:
        raise InputError(f"the format must be one of {', '.join(FORMAT_SUFFIXES)}, got {name!r:.60}")
    return keys[key]


def read_label_file(path: Path, tables: Sequence[Path], pictures: Finder, format: str | None) -> Labels:
    """`tables` are the dataset's CSV files, of which one may name the classes of another.

    Raises:
        NotLabelsError: If it is a file of another kind, even a damaged one, or is not in `format`.
        InputError: If it is a damaged file with the labels of many pictures.
    """
    suffix = path.suffix.lower()
    if format and suffix not in FORMAT_SUFFIXES[format]:
        raise NotLabelsError(f"{path}: {format} labels are not {suffix} files")
    content: Any
    if suffix in TABLES:
        content = _layout(path)
        fitting = ["open-images", "csv"] if is_open_images(content) else ["csv", "open-images"]
    else:
        try:
            content = read_json(path) if suffix == ".json" else read_xml(path)
        except (InputError, OSError) as error:
            return _damaged(path, error, pictures, format)
        fitting = _json_formats(path, content) if suffix == ".json" else [_xml_format(path, content)]
    if format and format not in fitting:
        raise NotLabelsError(f"{path}: its format is {fitting[0]}, and not {format}", is_close=True)

    format = format or fitting[0]
    if format == "open-images":
        labels = read_open_images(path, content, tables, pictures)
    else:
        labels = _READERS[format](path, content, pictures)
    if format not in _ONE_PICTURE_A_FILE:
        _assign_splits(labels, path, pictures)
    return labels


def split_of_file(path: Path, pictures: Finder) -> str | None:
    named = re.fullmatch(r"(.+)_labels\.[ct]sv", path.name, re.IGNORECASE)
    return named[1] if named else pictures.split_of_labels(path)


def _damaged(path: Path, error: InputError | OSError, pictures: Finder, format: str | None) -> Labels:
    """A file for one picture costs that picture. One with next to no content is known only by its name."""
    start = "" if isinstance(error, OSError) else read_start(path)
    is_stump = len(start.strip()) < 100 and pictures.has_namesake(path)
    if (is_stump or _WORDS_OF_ONE_PICTURE.search(start)) and not _WORDS_OF_MANY.search(start):
        if format in (None, *_ONE_PICTURE_A_FILE):
            entry = Entry(str(path), faults=[Problem.of(error).message])
            entry.find_namesake(path, "", pictures)
            return Labels("", [entry])
    elif format not in _ONE_PICTURE_A_FILE and (
        isinstance(error, OSError) or _WORDS_OF_MANY.search(start) or _is_named_as_labels(path)
    ):
        raise error
    raise NotLabelsError(error, is_close=True)


def _is_named_as_labels(path: Path) -> bool:
    return bool(_NAME_OF_LABELS.search(path.stem)) or is_only_a_split(path.stem)


def _json_formats(path: Path, document: Any) -> list[str]:
    lacking = [name for name in COCO_LISTS if name not in as_record(document)]
    fits = {"coco": not lacking, "labelme": is_labelme(document), "label-studio": is_label_studio(document)}
    if any(fits.values()):
        return [format for format in fits if fits[format]]
    if len(lacking) == 1:
        raise NotLabelsError(f"{path}: the file looks like COCO JSON, but has no {lacking[0]}", is_close=True)
    raise NotLabelsError(f"{path}: the JSON is not in COCO, LabelMe or Label Studio format")


def _xml_format(path: Path, root: Element) -> str:
    lists_pictures = any(child.tag in ("image", "images", "track") for child in root.children)
    if root.tag not in _XML_ROOTS or (root.tag != "annotation" and not lists_pictures):
        raise NotLabelsError(f"{path}: its <{root.tag:.40}> is not in Pascal VOC, CVAT or imglab format")
    return _XML_ROOTS[root.tag]


def _layout(path: Path) -> Layout:
    try:
        return find_layout(path)
    except NotLabelsError as error:
        start = read_start(path)
        if "annotation_id" in start and "original_width" in start:
            raise NotLabelsError(
                f"{path}: Label Studio's tables are not read; export JSON", is_close=True
            ) from None
        if _is_named_as_labels(path) and (error.is_close or not start.strip()):
            raise InputError(error) from None
        raise


def _assign_splits(labels: Labels, path: Path, pictures: Finder) -> None:
    """What the file says of a picture counts first, then the file's name, then the picture's folder."""
    split = split_of_file(path, pictures)
    for entry in labels.entries:
        if not entry.splits:
            of_folder = pictures.split_of(entry.image) if entry.image and not role(split or "") else None
            entry.splits = set(filter(None, [split, of_folder]))
