"""Ultralytics' NDJSON: a line about the dataset, then a line of YOLO rows for each photo."""

from collections.abc import Iterator
from typing import Any

from ...core.errors import PamlError
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..filetypes.records import Records
from ..source import Detection, Row, Source, reading, rows_of_table, rows_or_fault
from ..splits import normalise_split, sort_splits
from .candidate import Candidate, Reader
from .coco import stated_size
from .yolo_rows import Shape, read_shape

SHAPES = ("boxes", "bboxes", "segments", "obb", "pose")
POLYGONS = ("segments", "obb")


class UltralyticsNdjson(Detection):
    box_format = "xyxy-fraction"

    def __init__(self, records: Records) -> None:
        self.records, self.home, self.identity = records, records.home, custom(records.name)
        names = records.first.fields.get("class_names") or {}
        with reading(f"{records.name}, class_names"):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            self.names = {int(number): name for number, name in pairs}
        self.declared = list(map(str, self.names.values()))
        self.urls: dict[str, str] = {}

    def splits(self) -> list[str]:
        return sort_splits(filter(None, (_split(each.fields) for each in self.records.read())))

    def other_names(self, name: str) -> Iterator[str]:
        """A downloaded photo may have the name that its URL ends in."""
        return iter([self.urls[name]] if name in self.urls else [])

    def objects(self, split: str | None) -> Iterator[Row]:
        if not self.names:
            outcome = "with classes that are only numbers; name them in its class_names"
            self.ledger.warn("file", outcome, self.records.name)
        entries: list[tuple[str, str]] = []
        yield from rows_of_table(self.records, self._photo, split, entries)
        self.note_repeats(entries)

    def _photo(
        self, where: str, fields: dict[str, Any], split: str | None, entries: list[tuple[str, str]]
    ) -> Iterator[Row]:
        if fields.get("type") == "dataset":
            if fields.get("class_names") != self.records.first.fields.get("class_names"):
                raise PamlError(f"{where}: a second dataset. Give each a file of its own.")
            return
        if split and _split(fields) != split:
            if _split(fields):
                return
            raise ValueError("its split is empty")
        name = str(fields["file"] or "")
        entries.append((name, where))
        if url := fields.get("url"):
            self.urls[name] = str(url)
        photo = Row.empty_photo(name, where)._replace(size=stated_size(fields))
        kinds = {kind: rows for kind, rows in (fields.get("annotations") or {}).items() if rows}
        # A photo with both boxes and segments has each object twice.
        kind = next((kind for kind in SHAPES if kind in kinds), None)
        for other in kinds.keys() - {kind}:
            self.ledger.warn("photo", f"whose `{other[:30]}` annotations are left out", where)
        if not kinds:
            yield photo
        for number, row in enumerate(kinds[kind] if kind else [], 1):
            yield from rows_or_fault(f"{where}, object {number}", self._object, kind, row, photo)

    def _object(self, where: str, kind: str, row: Any, photo: Row) -> Iterator[Row]:
        if not isinstance(row, list) or not row:
            raise ValueError("it is not a list of a class and numbers")
        number, *values = map(parse_number, row)
        if not (number in self.names if self.names else number.is_integer()):
            raise ValueError(f"class_names has no class {number:g}")
        shape, box = read_shape(values, is_pose=kind not in POLYGONS, has_id=False)
        if kind in POLYGONS and shape is not Shape.POLYGON:
            raise ValueError(f"its {len(values)} numbers are not the corners of a polygon")
        name = self.names.get(int(number), f"class_{number:g}")
        yield Row(photo.image, name, box, where, photo.size)


def _split(fields: dict[str, Any]) -> str:
    return (
        "" if fields.get("type") == "dataset" else normalise_split(str(fields.get("split") or ""))
    )


def recognise(candidate: Candidate) -> Source | None:
    fields = candidate.fields
    is_header = fields.get("type") == "dataset" and fields.keys() & {"class_names", "task"}
    return UltralyticsNdjson(candidate.table) if candidate.table and is_header else None


READER = Reader(recognise)
