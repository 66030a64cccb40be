"""LabelMe: a JSON file for each photo, with shapes as lists of points."""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..boxes import as_numbers, bounding_box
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
    suffix, title = ".json", "LabelMe"

    @staticmethod
    def resembles(path: Path) -> bool:
        head = ascii_head(path)
        return head.lstrip().startswith(b"{") and any(mark in head for mark in MARKS)

    @classmethod
    def is_mine(cls, path: Path) -> bool:
        if not cls.resembles(path):
            return False
        with suppress(ValueError):  # latin-1 keeps every byte, and only the keys matter here
            text = path.read_bytes().replace(b"\0", b"").decode("latin-1")
            return is_labelme(parse_json(text[text.index("{") :]))
        return b'"shapes"' in ascii_head(path)

    def read(self, where: str, path: Path) -> Iterator[Row]:
        if not is_labelme(document := self._document(path)):
            self.ledger.warn("JSON file", "left out, in another format", where)
            return
        name = self.photo_name(path, str(document.get("imagePath") or ""))
        photo = Row.empty_photo(name, where)
        photo = photo._replace(size=stated_size(document, "imageWidth", "imageHeight"))
        if not document["shapes"]:
            yield photo
        yield from self.join_pieces(
            row
            for number, shape in enumerate(document["shapes"], 1)
            for row in rows_or_fault(f"{where}, shape {number}", self._shape, shape, photo)
        )

    def other_names(self, name: str) -> Iterator[str]:
        yield from super().other_names(name)
        with suppress(*MALFORMED):  # then the photo counts as missing
            if embedded := base64.b64decode(self._document(self.file_of[name])["imageData"]):
                yield photo_path(embedded)

    def _document(self, path: Path) -> Any:
        return parse_json(TextFile(path, self.encoding).read())

    def _shape(self, where: str, shape: dict[str, Any], photo: Row) -> Iterator[Row]:
        if (kind := shape.get("shape_type")) in NO_AREA:
            self.ledger.warn("shape", "left out, as a point or line has no area", where)
            return
        points = [as_numbers(point, 2, "a point") for point in shape["points"]]
        if kind == "circle":
            (x, y), radius = points[0], math.dist(*points)
            points = [[x - radius, y - radius], [x + radius, y + radius]]
        row = Row(photo.image, shape["label"], bounding_box(points), where, photo.size)
        # The outlines of one group are the visible pieces of one object.
        is_piece = kind in (None, "polygon", "mask") and shape.get("group_id") is not None
        group = str(shape["group_id"]) if is_piece else None
        yield row._replace(is_background=row.phrase == "__ignore__", group=group)


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def recognise(candidate: Candidate) -> Source | None:
    is_mine = is_labelme(candidate.fields) and "imagePath" in candidate.fields
    return LabelMe.of_file(candidate) if is_mine else None


READER = Reader(recognise)
