"""The Hub's copies of the RefCOCO family, each of which has columns of its own."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..boxes import as_numbers, corners
from ..catalogue import (
    COCO_FAMILY,
    COCO_TERMS,
    REFCOCO_PLUS,
    custom,
    is_named_after_corpus,
    named_in,
)
from ..filetypes.arrow import photo_path
from ..filetypes.records import Records
from ..source import Row, Source, rows_of_table
from ..splits import split_in_name
from .candidate import Candidate, Reader

logger = logging.getLogger(__name__)

Target = tuple[list[float], list[str]]  # a box as xyxy, and its phrases


class Layout(NamedTuple):
    columns: set[str]
    photo: str
    targets: Callable[[dict[str, Any]], list[Target]]


def _benchmark_targets(fields: dict[str, Any]) -> list[Target]:
    return [
        (corners(ref["ann_info"]["bbox"]), [each["sent"] for each in ref["ref_info"]["sentences"]])
        for ref in fields["ref_list"]
    ]


LMMS_LAB = Layout({"answer", "bbox"}, "image", lambda row: [(corners(row["bbox"]), row["answer"])])
JXU124 = Layout({"captions", "bbox"}, "image_path", lambda row: [(row["bbox"], row["captions"])])
BENCHMARK = Layout({"ref_list"}, "image", _benchmark_targets)


class HubRefCoco(Source):
    def __init__(self, records: Records, layout: Layout) -> None:
        self.records, self.layout, self.home = records, layout, records.home
        self.split = split_in_name(records.origin.name)
        # In a download, the repository's name is up to four folders above the file.
        name = next(filter(is_named_after_corpus, reversed(records.origin.parts[-5:])), "")
        named = corpus if (corpus := named_in(name)) in COCO_FAMILY else None
        self.identity = named or custom(records.name, COCO_TERMS)
        self.differs: str | None = None
        is_papers_split = named is REFCOCO_PLUS or self.split in ("testA", "testB")
        if layout is LMMS_LAB and named and not is_papers_split:
            self.differs = named.name
            self.identity = custom(f"{self.differs} (lmms-lab)", COCO_TERMS)

    def splits(self) -> list[str]:
        return [self.split] if self.split else []

    def rows(self, split: str | None) -> Iterator[Row]:
        if self.differs:
            logger.warning(
                "lmms-lab's %s val and test are not the splits that papers report, "
                "so metrics from them do not compare with the papers'.",
                self.differs,
            )
        yield from rows_of_table(self.records, self._rows)

    def _rows(self, where: str, fields: dict[str, Any]) -> Iterator[Row]:
        photo = photo_path(fields[self.layout.photo])
        if not (targets := self.layout.targets(fields)):
            self.ledger.count("photo", "left out, with no box", where)
        for box, phrases in targets:
            if phrases == []:
                self.ledger.count("object", "left out, with no phrase", where)
            for phrase in [phrases] if isinstance(phrases, str) else phrases:
                yield Row(photo, phrase, as_numbers(box), where)


def recognise(candidate: Candidate) -> Source | None:
    if candidate.table and "phrase" not in candidate.fields:
        for layout in (LMMS_LAB, JXU124, BENCHMARK):
            if {*layout.columns, layout.photo} <= candidate.fields.keys():
                return HubRefCoco(candidate.table, layout)
    return None


READER = Reader(recognise)
