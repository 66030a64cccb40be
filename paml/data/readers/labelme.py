"""LabelMe: a JSON file for each photo, with shapes as lists of points."""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..boxes import as_numbers, bounding_box, merge
from ..filetypes.arrow import photo_path
from ..filetypes.json_values import parse_json
from ..filetypes.text import TextFile, ascii_head
from ..source import MALFORMED, Row, Source, rows_or_fault
from .candidate import Candidate, Reader
from .coco import stated_size
from .per_photo import PerPhoto

NO_AREA = ("point", "points", "line", "linestrip")
MARKS = (b'"shapes"', b'"imageData"', b'"imagePath"')


class LabelMe(PerPhoto):
    suffix = ".json"

    @staticmethod
    def is_mine(path: Path) -> bool:
        head = ascii_head(path)
        if not (head.lstrip().startswith(b"{") and any(mark in head for mark in MARKS)):
            return False
        with suppress(ValueError):  # latin-1 keeps every byte, and only the keys matter here
            text = path.read_bytes().replace(b"\0", b"").decode("latin-1")
            return is_labelme(parse_json(text[text.index("{") :]))
        return b'"shapes"' in head

    def read(self, where: str, path: Path) -> Iterator[Row]:
        if not is_labelme(document := self._document(path)):
            self.note("JSON file", "left out, in another format", where)
            return
        name = self.photo_name(path, str(document.get("imagePath") or ""))
        photo = Row.empty_photo(name, where)
        photo = photo._replace(size=stated_size(document, "imageWidth", "imageHeight"))
        if not document["shapes"]:
            yield photo
        groups: dict[Any, list[Row]] = {}
        for number, shape in enumerate(document["shapes"], 1):
            for row in rows_or_fault(f"{where}, shape {number}", self._shape, shape, photo):
                # The polygons of one group are the visible pieces of one object.
                is_piece = not row.fault and shape.get("shape_type", "polygon") == "polygon"
                group = shape.get("group_id") if is_piece else None
                key = number if group is None else (str(group), str(row.phrase))
                groups.setdefault(key, []).append(row)
        for first, *others in groups.values():
            boxes = [row.box for row in (first, *others) if row.box]
            yield first._replace(box=merge(boxes)) if others else first

    def other_names(self, name: str) -> Iterator[str]:
        yield from super().other_names(name)
        with suppress(*MALFORMED):  # then the photo counts as missing
            if embedded := base64.b64decode(self._document(self.file_of[name])["imageData"]):
                yield photo_path(embedded)

    def _document(self, path: Path) -> Any:
        return parse_json(TextFile(path, self.encoding).read())

    def _shape(self, where: str, shape: dict[str, Any], photo: Row) -> Iterator[Row]:
        if (kind := shape.get("shape_type")) in NO_AREA:
            self.note("shape", "left out, as a point or line has no area", where)
            return
        points = [as_numbers(point, 2, "a point") for point in shape["points"]]
        if kind == "circle":
            (x, y), radius = points[0], math.dist(*points)
            points = [[x - radius, y - radius], [x + radius, y + radius]]
        row = Row(photo.image, shape["label"], bounding_box(points), where, photo.size)
        yield row._replace(is_background=row.phrase == "__ignore__")


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def recognise(candidate: Candidate) -> Source | None:
    is_mine = is_labelme(candidate.fields) and "imagePath" in candidate.fields
    return LabelMe.of_file(candidate) if is_mine else None


READER = Reader(recognise)
