"""Gives a JSON, XML or CSV file to the reader of its format, or says why it holds no labels."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pydet.data.finder import Finder
from pydet.data.formats.coco import read_coco
from pydet.data.formats.csv_file import find_layout
from pydet.data.formats.cvat import read_cvat
from pydet.data.formats.imglab import read_imglab
from pydet.data.formats.json_file import read_json
from pydet.data.formats.label_studio import is_label_studio, read_label_studio
from pydet.data.formats.labelme import read_labelme
from pydet.data.formats.labels import Labels, NotLabelsError
from pydet.data.formats.open_images import is_open_images, read_open_images
from pydet.data.formats.table import read_table
from pydet.data.formats.voc import read_voc
from pydet.data.formats.xml_tree import Element, read_xml
from pydet.data.split_names import is_only_a_split, role
from pydet.errors import InputError
from pydet.text import read_start

Parsed = TypeVar("Parsed")

TABLES = (".csv", ".tsv")
SUFFIXES = (".json", ".xml", *TABLES)

_WORDS_OF_LABELS = re.compile(
    r'"(annotations|categories|file_name|shapes|imagePath|original_width)"\s*:|<(annotations?|bndbox|box)[\s>]',
    re.IGNORECASE,
)
_NAME_OF_LABELS = re.compile("annotation|instances|labels$", re.IGNORECASE)
_XML_READERS = {"annotation": read_voc, "annotations": read_cvat, "dataset": read_imglab}
_ONE_PICTURE_A_FILE = ("Pascal VOC", "LabelMe")


def read_label_file(path: Path, tables: Sequence[Path], pictures: Finder) -> Labels:
    """`tables` are the dataset's CSV files, of which one may name the classes of another.

    Raises:
        NotLabelsError: If it is a file of another kind, even a damaged one.
        InputError: If it is a damaged label file.
    """
    suffix = path.suffix.lower()
    if suffix in TABLES:
        labels = _read_csv(path, tables, pictures)
    else:
        labels = (_read_json if suffix == ".json" else _read_xml)(path, pictures)
    if labels.format not in _ONE_PICTURE_A_FILE:
        _assign_splits(labels, path, pictures)
    return labels


def split_of_file(path: Path, pictures: Finder) -> str | None:
    named = re.fullmatch(r"(.+)_labels\.[ct]sv", path.name, re.IGNORECASE)
    return named[1] if named else pictures.split_of_labels(path)


def _parsed(parse: Callable[[Path], Parsed], path: Path, pictures: Finder) -> Parsed:
    try:
        return parse(path)
    except InputError as error:
        if _was_labels(path, pictures):
            raise
        raise NotLabelsError(error, is_close=True) from None


def _was_labels(path: Path, pictures: Finder) -> bool:
    """For a file that does not parse. One with next to no content can be known only by its name."""
    start = read_start(path)
    is_stump = len(start.strip()) < 100 and pictures.has_namesake(path)
    return bool(_WORDS_OF_LABELS.search(start) or _is_named_as_labels(path) or is_stump)


def _is_named_as_labels(path: Path) -> bool:
    return bool(_NAME_OF_LABELS.search(path.stem)) or is_only_a_split(path.stem)


def _read_json(path: Path, pictures: Finder) -> Labels:
    document = _parsed(read_json, path, pictures)
    keys = document.keys() if isinstance(document, dict) else set()
    if keys >= {"images", "categories"}:
        return read_coco(path, document, pictures)
    if keys >= {"shapes", "imagePath"}:
        return read_labelme(path, document, pictures)
    if is_label_studio(document):
        return read_label_studio(path, document, pictures)
    if keys & {"images", "categories"} and "annotations" in keys:
        lacking = "categories" if "images" in keys else "images"
        raise NotLabelsError(f"{path}: the file looks like COCO JSON, but has no {lacking}", is_close=True)
    raise NotLabelsError(f"{path}: the JSON is not in COCO, LabelMe or Label Studio format")


def _read_xml(path: Path, pictures: Finder) -> Labels:
    root = _parsed(read_xml, path, pictures)
    if root.tag not in _XML_READERS or (root.tag != "annotation" and not _lists_pictures(root)):
        raise NotLabelsError(f"{path}: its <{root.tag:.40}> is not in Pascal VOC, CVAT or imglab format")
    return _XML_READERS[root.tag](path, root, pictures)


def _lists_pictures(root: Element) -> bool:
    return any(child.tag in ("image", "images", "track") for child in root.children)


def _read_csv(path: Path, tables: Sequence[Path], pictures: Finder) -> Labels:
    try:
        layout = find_layout(path)
    except NotLabelsError as error:
        if _is_named_as_labels(path) and (error.is_close or not read_start(path).strip()):
            raise InputError(error) from None
        raise
    if is_open_images(layout):
        return read_open_images(path, layout, tables, pictures)
    return read_table(path, layout, pictures)


def _assign_splits(labels: Labels, path: Path, pictures: Finder) -> None:
    """What the file says of a picture counts first, then the file's name, then the picture's folder."""
    split = split_of_file(path, pictures)
    for entry in labels.entries:
        if not entry.splits:
            of_folder = pictures.split_of(entry.image) if entry.image and not role(split or "") else None
            entry.splits = set(filter(None, [split, of_folder]))
