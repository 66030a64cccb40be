"""CVAT's own XML: one file, with shapes on images, or on the frames of tracks."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from ...core.errors import PamlError
from ..boxes import bounding_box, corners, ellipse_corners, rotated
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..filetypes.xml_trees import numbers_in, read_xml, root_tag, size_in
from ..source import Detection, Row, Source, rows_or_fault
from ..splits import normalise_split, sort_splits, split_in_name
from .candidate import Candidate, Reader


class Cvat(Detection):
    def __init__(self, path: Path, root: Element) -> None:
        self.path, self.home, self.identity, self.root = path, path.parent, custom(path.name), root
        self.declared = [name.text or "" for name in root.iterfind("meta//labels/label/name")]
        self.entries = [entry for entry in root if entry.tag in ("image", "track")]
        self.subsets = sort_splits(set(map(_subset, self.entries)))
        self.subset = self.subsets[0] if len(self.subsets) == 1 else None
        if root.find("track") is not None and len(root.findall("meta//task")) > 1:
            raise PamlError(f"{path.name}: it has tracks of several tasks. Export it as images.")

    def splits(self) -> list[str]:
        if self.subset is None:
            return self.subsets
        split = split_in_name(self.subset) or split_in_name(self.path.name)
        return [split] if split else []

    def objects(self, split: str | None) -> Iterator[Row]:
        frame_size = self.root.find("meta//original_size")
        for entry in self.entries:
            if split and not self.subset and _subset(entry) != split:
                continue
            where = f"{self.path.name}, {entry.tag} {entry.get('id') or entry.get('name')}"
            shapes = [shape for shape in entry if shape.tag not in ("tag", "attribute")]
            if entry.tag == "image" and not shapes:
                yield Row.empty_photo(entry.get("name", ""), where)
            sized = entry if entry.tag == "image" else frame_size
            for number, shape in enumerate(shapes, 1):
                yield from rows_or_fault(
                    f"{where}, shape {number}", self._shape, shape, entry, sized
                )

    def _shape(
        self, where: str, shape: Element, entry: Element, sized: Element | None
    ) -> Iterator[Row]:
        if shape.get("outside") == "1":  # the track has left the frame
            return
        if (box := _box(shape)) is None:
            self.note("shape", "left out, as only boxes, polygons, ellipses and masks count", where)
        elif entry.tag == "image":
            yield Row(entry.attrib["name"], shape.attrib["label"], box, where, size_in(sized))
        else:
            frame = f"frame_{int(shape.attrib['frame']):06d}"
            yield Row(frame, entry.attrib["label"], box, where, size_in(sized))


def _subset(entry: Element) -> str:
    return normalise_split(entry.get("subset") or "default")


def _box(shape: Element) -> list[float] | None:
    degrees = parse_number(shape.get("rotation") or 0)
    if shape.tag == "box":
        return rotated(numbers_in(shape, "xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "polygon":
        points = shape.attrib["points"].strip("; ").split(";")
        return bounding_box([float(value) for value in point.split(",")] for point in points)
    if shape.tag == "ellipse":
        return ellipse_corners(numbers_in(shape, "cx", "cy", "rx", "ry"), degrees)
    if shape.tag == "mask":
        return corners(numbers_in(shape, "left", "top", "width", "height"))
    return None


def recognise(candidate: Candidate) -> Source | None:
    if not candidate.is_file or root_tag(candidate.path) != "annotations":
        return None
    try:
        return Cvat(candidate.path, read_xml(candidate.path, candidate.encoding))
    except ValueError as error:
        raise PamlError(f"{candidate.path.name}: {error}. Mend the file.") from None


READER = Reader(recognise, suffixes=(".xml",))
