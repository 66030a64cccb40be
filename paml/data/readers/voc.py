"""Pascal VOC: an XML file for each photo, and perhaps lists of the splits in ImageSets/.

The XML of the first LabelMe, which CVAT exports too, differs only in its sizes and shapes.
"""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from ..boxes import bounding_box, centred_corners, rotated
from ..filetypes.numbers import parse_number
from ..filetypes.text import TextFile
from ..filetypes.xml_trees import numbers_in, read_xml, root_tag, size_in
from ..layout import files_in, name_from, photo_suffix
from ..source import Row, Source, rows_or_fault
from ..splits import sort_splits, split_of_folder
from .candidate import Candidate, Reader
from .per_photo import PerPhoto

ROTATION = re.compile(r"(?:^|,)\s*rotation=([^,]+)")  # among the attributes in LabelMe's XML


class Voc(PerPhoto):
    suffix, title = ".xml", "Pascal VOC"

    @staticmethod
    def resembles(path: Path) -> bool:
        return root_tag(path) == "annotation"

    def splits(self) -> list[str]:
        return sort_splits(self._listed) or super().splits()

    def objects(self, split: str | None) -> Iterator[Row]:
        if split and (listed := self._listed.get(split)):
            self.paths[split] = list(dict.fromkeys(filter(None, listed.values())))
            for name in (name for name, path in listed.items() if path is None):
                self.ledger.warn("listed photo", "left out, with no XML file", name)
            used = {path for each in self._listed.values() for path in each.values()}
            self.files += (unlisted := tuple(path for path in self.paths[""] if path not in used))
            for path in unlisted:
                self.ledger.warn("XML file", "left out, in no split's list", path.name)
        yield from super().objects(split)

    def read(self, where: str, path: Path) -> Iterator[Row]:
        root = read_xml(path, self.encoding)
        if root.tag != "annotation":
            self.ledger.warn("XML file", "left out, in another format", where)
            return
        name = self.photo_name(path, root.findtext("filename", "").strip())
        size = size_in(root.find("size")) or size_in(root.find("imagesize"), "ncols", "nrows")
        photo = Row.empty_photo(name, where)._replace(size=size)
        things = [*root.iterfind("object"), *root.iterfind("objects/object")]
        if len(root.findall(".//bndbox")) > sum(len(each.findall(".//bndbox")) for each in things):
            yield Row.bad(where, "it has boxes outside <object>")
            if not things:
                return
        rows = [
            row
            for number, thing in enumerate(things, 1)
            for row in rows_or_fault(f"{where}, object {number}", self._object, thing, photo)
        ]
        yield from self.join_pieces(rows) if rows else [photo]

    def _object(self, where: str, thing: Element, photo: Row) -> Iterator[Row]:
        if thing.findtext("deleted", "").strip() == "1":
            self.ledger.count("object", "left out, as deleted", where)
            return
        if len(thing.findall("bndbox")) > 1:
            raise ValueError("it has several boxes; give each an <object> of its own")
        for _ in thing.iterfind("./*//bndbox"):
            self.ledger.count("part", "of an object, such as its head, left out", where)
        group = thing.findtext("parts/ispartof", "").strip()
        if not group and thing.findtext("parts/hasparts", "").strip():
            group = thing.findtext("id", "").strip()
        row = Row(photo.image, thing.findtext("name", ""), _box(thing), where, photo.size)
        yield row._replace(group=group or None)

    @cached_property
    def _listed(self) -> dict[str, dict[str, Path | None]]:
        """The XML file for each line of the lists, in the splits that have any."""
        paths, sets = self.paths.get("", []), self.home / "ImageSets"
        if not sets.is_dir() or (len(paths) == 1 and paths[0].parent == self.home):
            return {}
        by_name = {path.stem: path for path in paths}
        by_name |= {name_from(self.home, p.with_suffix("")).partition("/")[2]: p for p in paths}
        found = {}
        for file in files_in(sets / "Main", [".txt"]) or files_in(sets, [".txt"]):
            if split := split_of_folder(file.stem):
                lines = filter(
                    None, map(str.strip, TextFile(file, self.encoding).read().split("\n"))
                )
                listed = {line: _look_up(line, by_name) for line in lines}
                if any(listed.values()):
                    found[split] = listed
                else:
                    self.ledger.count("split", "left out, as its photos have no XML files", split)
        return found


def _look_up(line: str, by_name: dict[str, Path]) -> Path | None:
    name = line.replace("\\", "/").removesuffix(photo_suffix(line))
    names = (name, name.split(" ")[0], PurePosixPath(name).name)
    return next((by_name[each] for each in names if each in by_name), None)


def _box(thing: Element) -> list[float]:
    if (sides := thing.find("bndbox")) is not None:
        cvats = thing.findtext("attributes/attribute[name='rotation']/value") or 0
        return rotated(numbers_in(sides, "xmin", "ymin", "xmax", "ymax"), parse_number(cvats))
    if (sides := thing.find("robndbox")) is not None:
        *box, angle = numbers_in(sides, "cx", "cy", "w", "h", "angle")
        return rotated(centred_corners(box), math.degrees(angle))
    if (sides := thing.find("segm/box")) is not None:  # around a mask
        return numbers_in(sides, "xmin", "ymin", "xmax", "ymax")
    if points := thing.findall("polygon/pt"):
        box = bounding_box(numbers_in(point, "x", "y") for point in points)
        turn = ROTATION.search(thing.findtext("attributes", ""))
        is_turned = turn and thing.findtext("type", "").strip() == "bounding_box"
        return rotated(box, parse_number(turn[1])) if turn and is_turned else box
    raise KeyError("bndbox")


def recognise(candidate: Candidate) -> Source | None:
    return Voc.of_file(candidate) if candidate.is_file and Voc.is_mine(candidate.path) else None


READER = Reader(recognise)
