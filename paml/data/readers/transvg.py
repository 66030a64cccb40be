"""TransVG's .pth files: one list of tuples for each split."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..boxes import as_numbers
from ..catalogue import COCO_FAMILY, COCO_TERMS, FLICKR30K, REFERIT, Identity, custom, named_in
from ..source import Row, SingleFile, Source, rows_or_fault
from .candidate import Candidate, Reader


class TransVg(SingleFile):
    def __init__(self, path: Path, entries: Sequence[Sequence[Any]]) -> None:
        self.entries = entries
        named = named_in(path.name) or named_in(path.parent.name)
        photo = str(entries[0][0])
        identity: Identity
        if len(entries[0]) == 3:
            identity = FLICKR30K
        elif named in COCO_FAMILY or "COCO_" in photo:
            identity = named if named and named in COCO_FAMILY else custom(path.name, COCO_TERMS)
            self.box_format = "xywh"
        elif named is REFERIT or str(entries[0][1]).startswith(f"{Path(photo).stem}_"):
            identity = REFERIT  # its masks are named after their photos: 9739.jpg, 9739_7.pth
        else:
            identity, self.is_own_data, self.may_be_xywh = custom(path.name), True, True
        super().__init__(path, identity)

    def rows(self, split: str | None) -> Iterator[Row]:
        for number, entry in enumerate(self.entries, 1):
            yield from rows_or_fault(f"{self.path.name}, row {number}", _row, entry)


def _row(where: str, entry: Sequence[Any]) -> Iterator[Row]:
    image, box, phrase = entry if len(entry) == 3 else (entry[0], entry[2], entry[3])
    yield Row(str(image), phrase, as_numbers(box), where)


def recognise(candidate: Candidate) -> Source | None:
    entries = candidate.pickled
    if entries and isinstance(entries[0], tuple | list) and len(entries[0]) in (3, 5):
        return TransVg(candidate.path, entries)
    return None


READER = Reader(recognise)
