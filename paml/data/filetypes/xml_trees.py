"""XML files, and the numbers in them."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..options import is_encoding
from .numbers import parse_number
from .text import TextFile, ascii_head

ROOT = re.compile(rb"\s*(?:<[?!][^<>]*>\s*)*+<(?:\w+:)?(\w+)")
DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)


def root_tag(path: Path) -> str:
    """The name of a file's outermost element, or "" if it is not XML."""
    head = re.sub(rb"(?s)<!--.*?-->|\[\s*<!.*?\]", b"", ascii_head(path))
    return found[1].decode() if (found := ROOT.match(head)) else ""


def read_xml(path: Path, encoding: str | None) -> Element:
    """Raises a ValueError that says what is wrong. Tags lose their namespace."""
    if (declared := DECLARED_ENCODING.match(ascii_head(path))) and not encoding:
        encoding = name if is_encoding(name := declared[1].decode()) else None
    text = TextFile(path, encoding).read().strip().rstrip("\x1a")
    if "<!ENTITY" in text:
        raise ValueError("it defines XML entities, which are refused")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise ValueError(f"not valid XML ({error})") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def numbers_in(element: Element, *names: str) -> list[float]:
    """The values of attributes or children."""
    values = [element.get(name) or element.findtext(name) for name in names]
    if None in values:
        raise KeyError(names[values.index(None)])
    return [parse_number(value) for value in values]


def size_in(
    element: Element | None, across: str = "width", down: str = "height"
) -> tuple[float, float] | None:
    """A photo's width and height, which tools leave out, empty or 0 when they do not know."""
    if element is None or not (element.get(across) or element.findtext(across, "")).strip():
        return None
    width, height = numbers_in(element, across, down)
    return width, height
