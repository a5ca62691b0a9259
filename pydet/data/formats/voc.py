"""Pascal VOC: an XML file for each picture."""

import math
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.geometry import around, centred, turned
from pydet.data.formats.labels import Entry, Labels, Object, flag, noting, stated_size
from pydet.data.formats.xml_tree import Element
from pydet.errors import InputError


def read_voc(path: Path, root: Element, pictures: Finder) -> Labels:
    entry = Entry(str(path))
    entry.find_namesake(path, root.text("filename"), pictures)
    for size in root.all("size"):
        entry.size = stated_size(size.text("width"), size.text("height"))
    for element in root.all("object"):
        with noting(entry.problems):
            if not _flag(element, "deleted"):
                ignored = _flag(element, "difficult") or _flag(element, "ignore")
                entry.objects.append(_object(element)._replace(difficult=ignored))
    return Labels("Pascal VOC", [entry])


def _flag(element: Element, tag: str) -> bool:
    return flag(element.text(tag), f"<{tag}>", element.place)


def _object(element: Element) -> Object:
    """A <part> has a name and a box too, but is no object."""
    name = element.text("name")
    match element.all("bndbox"), element.all("robndbox"), element.below("polygon", "pt"):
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
