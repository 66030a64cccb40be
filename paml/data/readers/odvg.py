"""ODVG, Grounding DINO's format: JSON Lines, with a photo and its regions on each line."""

from collections.abc import Iterator
from typing import Any

from ..boxes import merge
from ..catalogue import custom
from ..filetypes.records import Records
from ..source import Detection, Row, SingleFile, Source, rows_of_table, rows_or_fault
from .candidate import Candidate, Reader
from .coco import stated_size


class Odvg(SingleFile, Detection):
    def __init__(self, records: Records) -> None:
        super().__init__(records.origin, custom(records.name))
        self.records = records
        self.is_exhaustive = not any("grounding" in each.fields for each in records.read())

    def objects(self, split: str | None) -> Iterator[Row]:
        return rows_of_table(self.records, self._rows)

    def _rows(self, where: str, fields: dict[str, Any]) -> Iterator[Row]:
        name, size = str(fields["filename"]), stated_size(fields)
        is_grounding = "grounding" in fields
        regions = (
            fields["grounding"]["regions"] if is_grounding else fields["detection"]["instances"]
        )

        def row(where: str, region: dict[str, Any]) -> Iterator[Row]:
            phrase, boxes = region["phrase" if is_grounding else "category"], region["bbox"]
            box = merge(boxes if boxes and isinstance(boxes[0], list) else [boxes])
            yield Row(name, phrase, box, where, size)

        if is_grounding and fields.get("detection"):
            self.ledger.warn("line", "with both tasks, of which `detection` is left out", where)
        if self.is_exhaustive and not regions:
            yield Row.empty_photo(name, where)
        elif not regions:
            self.ledger.count("line", "left out, with no region", where)
        for number, region in enumerate(regions, 1):
            yield from rows_or_fault(f"{where}, region {number}", row, region)


def recognise(candidate: Candidate) -> Source | None:
    tasks = (candidate.fields.get(task) for task in ("grounding", "detection"))
    if candidate.table and any(isinstance(task, dict) for task in tasks):
        return Odvg(candidate.table)
    return None


READER = Reader(recognise)
