"""Open Images: a CSV of boxes as fractions, on photos that it names without a suffix."""

import csv
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.errors import PamlError
from ..boxes import check_fractions
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..filetypes.records import Records
from ..filetypes.text import TextFile
from ..layout import files_in
from ..source import Detection, Row, SingleFile, Source, rows_of_table
from .candidate import Candidate, Reader
from .columns import plain

SIDES = ("xmin", "ymin", "xmax", "ymax")
CLASS_ID = re.compile(r"/[mg]/\w+")
CLASS_NAMES = re.compile(r".*class-descriptions.*\.csv|classes\.csv")


class OpenImages(SingleFile, Detection):
    box_format = "xyxy-fraction"

    def __init__(self, records: Records, encoding: str | None) -> None:
        super().__init__(records.origin, custom(records.name))
        self.records, self.encoding = records, encoding

    def objects(self, split: str | None) -> Iterator[Row]:
        return rows_of_table(self.records, self._row)

    def _row(self, where: str, fields: dict[str, Any]) -> Iterator[Row]:
        fields = {plain(name): value for name, value in fields.items()}
        photo, label = str(fields["imageid"]), str(fields["labelname"])
        if str(fields.get("confidence")) in ("0", "0.0"):
            self.ledger.count("row", "left out, as it says that its class is absent", where)
            return
        box = check_fractions([parse_number(fields[side]) for side in SIDES])
        if (name := self._names.get(label) if CLASS_ID.fullmatch(label) else label) is None:
            raise ValueError(f"{self.files[-1].name} has no line {label},NAME")
        is_crowd = str(fields.get("isgroupof")).lower() in ("1", "1.0", "true")
        yield Row(photo, name, box, where, is_background=is_crowd)

    @cached_property
    def _names(self) -> dict[str, str]:
        roots = (self.home, *self.home.parents[:1])
        folders = [folder for root in roots for folder in (root, root / "metadata")]
        paths = [path for folder in folders for path in files_in(folder) if names_classes(path)]
        if not paths:
            raise PamlError(
                f"{self.path.name}: its classes are ids such as /m/01g317. "
                "Put Open Images' class-descriptions-boxable.csv beside it."
            )
        self.files += (paths[0],)
        with TextFile(paths[0], self.encoding).open(newline="") as file:
            return {row[0].strip(): row[1] for row in csv.reader(file) if len(row) > 1}


def names_classes(path: Path) -> bool:
    return bool(CLASS_NAMES.fullmatch(path.name))


def recognise(candidate: Candidate) -> Source | None:
    names = set(map(plain, candidate.fields))
    if candidate.table and {"imageid", "labelname", *SIDES} <= names and not candidate.columns:
        return OpenImages(candidate.table, candidate.encoding)
    return None


READER = Reader(recognise)
