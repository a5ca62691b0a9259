"""Pascal VOC: an XML file for each picture."""

from pathlib import Path

from pydet.data.formats.labels import Entry, Labels, Object, flag, noting, number, stated_size
from pydet.data.formats.xml_tree import Element
from pydet.data.tree import Finder
from pydet.errors import InputError


def read_voc(path: Path, root: Element, pictures: Finder) -> Labels:
    """The picture is the file's namesake if there is one, since <filename> is so often out of date."""
    entry, written = Entry(str(path)), root.text("filename")
    with noting(entry.problems):
        entry.image = pictures.with_stem(path.stem, path, written)
        entry.image = entry.image or pictures.named(path.stem, path) or pictures.named(written, path)
        if entry.image is None:
            entry.lacks_picture(written or path.stem)
    if split := pictures.split_of(path) or (entry.image and pictures.split_of(entry.image)):
        entry.splits.add(split)
    for size in root.all("size"):
        entry.size = stated_size(size.text("width"), size.text("height"))
    for element in root.all("object"):
        with noting(entry.problems):
            entry.objects.append(_object(element))
    return Labels("Pascal VOC", [entry])


def _object(element: Element) -> Object:
    """A <part> has a name and a box too, but is no object."""
    name, boxes = element.text("name"), element.all("bndbox")
    if not name or len(boxes) != 1:
        raise InputError(f"{element.place}: an <object> needs a <name> and one <bndbox>")
    box = boxes[0]
    x1, y1, x2, y2 = (
        number(box.text(tag), f"<{tag}>", box.place) for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = flag(element.text("difficult"), "<difficult>", element.place)
    return Object(name, (x1, y1, x2, y2), box.place, difficult=difficult)
