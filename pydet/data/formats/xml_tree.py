"""Parses XML, and records the line of each element. Entities are an error, and are never expanded."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException, sax

from pydet.data.formats.labels import number
from pydet.errors import InputError
from pydet.text import check_size

MAX_XML_BYTES = 200_000_000
MAX_XML_DEPTH = 100


@dataclass
class Element:
    tag: str
    attributes: dict[str, str]
    place: str
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    def all(self, tag: str) -> list["Element"]:
        """Among its own children, and not theirs."""
        return [child for child in self.children if child.tag == tag]

    def text(self, tag: str) -> str:
        """Of the first such child, or empty."""
        return next(("".join(child.pieces).strip() for child in self.all(tag)), "")

    def number(self, attribute: str, default: float | None = None) -> float:
        return number(self.attributes.get(attribute, default), attribute, self.place)

    def child_number(self, tag: str) -> float:
        return number(self.text(tag), f"<{tag}>", self.place)

    def below(self, *tags: str) -> list["Element"]:
        """The children of the first kind, their children of the second, and so on."""
        children = self.all(tags[0])
        return [found for child in children for found in child.below(*tags[1:])] if tags[1:] else children


class _Builder(ContentHandler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.open = [Element("", {}, str(path))]

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        place = f"{self.path}:{self._locator.getLineNumber()}"  # type: ignore[attr-defined]
        if len(self.open) > MAX_XML_DEPTH:
            raise InputError(f"{place}: the XML is nested deeper than the limit of {MAX_XML_DEPTH} elements")
        element = Element(name.lower(), {key.lower(): value for key, value in attrs.items()}, place)
        self.open[-1].children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self.open.pop()

    def characters(self, content: str) -> None:
        self.open[-1].pieces.append(content)


def read_xml(path: Path) -> Element:
    check_size(path, MAX_XML_BYTES)
    builder = _Builder(path)
    try:
        with path.open("rb") as file:
            sax.parse(file, builder)
    except SAXParseException as error:
        raise InputError(f"{path}:{error.getLineNumber()}: not valid XML: {error.getMessage()}") from None
    except DefusedXmlException:
        raise InputError(
            f"{path}: the file declares XML entities, which pydet does not expand; remove its DOCTYPE"
        ) from None
    except InputError:
        raise
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}: {error}; save the file as UTF-8") from None
    return builder.open[0].children[0]
