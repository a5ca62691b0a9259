"""Pascal VOC: an XML file for each picture."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from pydet.data.finder import Finder
from pydet.data.formats.labels import (
    Entry,
    Labels,
    Object,
    around,
    centred,
    flag,
    stated_size,
    turned,
)
from pydet.data.formats.output import Detail, Format, Output, OutputPicture, new_file
from pydet.data.formats.xml_tree import Element
from pydet.data.split_names import split_in
from pydet.errors import InputError
from pydet.files import safe_name


def read_voc(path: Path, root: Element, pictures: Finder) -> Labels:
    entry = Entry(str(path))
    entry.find_namesake(path, root.text("filename"), pictures)
    for size in root.all("size"):
        entry.size = stated_size(size.text("width"), size.text("height"))
    for element in root.all("object") + root.below("objects", "object"):
        with entry.reading():
            if not _flag(element, "deleted"):
                ignored = _flag(element, "difficult") or _flag(element, "ignore")
                entry.objects.append(_object(element)._replace(difficult=ignored))
                entry.unread.update(_details(element))
    return Labels("Pascal VOC", [entry])


def _flag(element: Element, tag: str) -> bool:
    return flag(element.text(tag), f"<{tag}>", element.place)


def _details(element: Element) -> list[str]:
    said = {element.text(tag).lower() for tag in ("pose", "truncated", "occluded")} - {"", "0", "unspecified"}
    own = (one for one in element.below("attributes", "attribute") if one.text("name") != "rotation")
    return ["attributes"] * (bool(said) or any(own)) + ["parts of objects"] * len(element.all("part"))


def _object(element: Element) -> Object:
    """A <part> has a name and a box too, but is no object."""
    name = element.text("name")
    boxes = element.all("bndbox") or element.below("segm", "box")  # MIT's LabelMe has a box for a mask.
    match boxes, element.all("robndbox"), element.below("polygon", "pt"):
        case [box], _, _ if name:
            x1, y1, x2, y2 = map(box.child_number, ("xmin", "ymin", "xmax", "ymax"))
            return turned(Object(name, (x1, y1, x2, y2), box.place), _rotation(element))
        case [], [box], _ if name:  # roLabelImg
            found = Object(name, centred(*map(box.child_number, ("cx", "cy", "w", "h"))), box.place)
            return turned(found, math.degrees(box.child_number("angle") % math.tau))
        case [], [], outline if name and outline:  # MIT's LabelMe
            return around(
                name, [(pt.child_number("x"), pt.child_number("y")) for pt in outline], element.place
            )
    raise InputError(f"{element.place}: an <object> needs a <name> and one <bndbox>")


def _rotation(element: Element) -> float:
    """CVAT writes the box as it was before it was turned."""
    attributes = element.below("attributes", "attribute")
    return next((one.child_number("value") for one in attributes if one.text("name") == "rotation"), 0)


def write_voc(output: Output, folder: Path) -> None:
    for picture in output.pictures:
        with new_file(folder / "Annotations" / f"{picture.file.stem}.xml") as text:
            print(_document(picture, output.classes), file=text)
    for split, pictures in output.by_split().items():
        if split:
            with new_file(folder / "ImageSets" / "Main" / f"{split}.txt") as text:
                text.writelines(f"{picture.file.stem}\n" for picture in pictures)


def _document(picture: OutputPicture, classes: Sequence[str]) -> str:
    root = ElementTree.Element("annotation")
    _add_values(root, folder=picture.file.parent, filename=picture.file.name)
    width, height = picture.size
    _add_values(ElementTree.SubElement(root, "source"), database="Unknown")
    _add_values(ElementTree.SubElement(root, "size"), width=width, height=height, depth=3)
    _add_values(root, segmented=0)
    for annotation in picture.annotations:
        (x1, x2), (y1, y2) = (_in_whole_pixels(*annotation.box[axis::2]) for axis in (0, 1))
        element = ElementTree.SubElement(root, "object")
        _add_values(
            element,
            name=classes[annotation.label],
            pose="Unspecified",
            truncated=int(0 in (x1, y1, width - x2, height - y2)),
            difficult=int(annotation.difficult or annotation.crowd),
        )
        _add_values(ElementTree.SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _in_whole_pixels(start: float, end: float) -> tuple[int, int]:
    """The nearest, unless nothing would remain between them."""
    return (round(start), round(end)) if round(start) < round(end) else (math.floor(start), math.ceil(end))


def _add_values(parent: ElementTree.Element, **values: object) -> None:
    for tag, value in values.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def _holds_split(split: str) -> bool:
    """A list such as cat_val.txt belongs to one class, and is no split."""
    return safe_name(split) == split and ("_" not in split or split_in(split) == split)


VOC = Format(
    "Pascal VOC",
    picture_folder="JPEGImages",
    write=write_voc,
    holds=frozenset({Detail.DIFFICULT}),
    holds_split=_holds_split,
)
