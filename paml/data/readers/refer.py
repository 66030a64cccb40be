"""The refer toolkit's format, and gRefCOCO's: a list of expressions beside instances.json."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import PamlError
from ..boxes import as_members, merge
from ..catalogue import COCO_TERMS, REFCOCOG, REFCOCOG_UMD, REFERIT, Identity, custom, named_in
from ..filetypes.json_values import read_json
from ..filetypes.text import TextFile
from ..source import Row, Source, reading, rows_or_fault
from ..splits import normalise_split, sort_splits
from . import open_candidate
from .candidate import Candidate, Reader
from .coco import ById, file_name, object_box, stated_size

INSTANCES = "instances.json"
FILE_NAME = re.compile(r"g?refs\((\w+)\)\.(p|json)")
PAPERS_SCHEMES = ("berkeley", "umd", "unc")  # a corpus was split more than once; best first


class Refer(Source):
    def __init__(self, path: Path, refs: Sequence[dict[str, Any]], encoding: str | None) -> None:
        self.path, self.home, self.refs, self.encoding = path, path.parent, refs, encoding
        self.identity = _identify(path, is_generalised="no_target" in refs[0])
        self.files = (self.home / INSTANCES,)

    def splits(self) -> list[str]:
        with reading(self.path.name):
            return sort_splits({ref["split"] for ref in self.refs})

    def rows(self, split: str | None) -> Iterator[Row]:
        images, things = self._instances()

        def read(where: str, ref: dict[str, Any]) -> list[Row]:
            if not ref["sentences"]:
                self.ledger.count("object", "left out, with no phrase", where)
            image = images[ref["image_id"]]
            targets = [object_box(things[target]) for target in _targets(ref)]
            box, size = merge(targets) if targets else None, stated_size(image)
            row = Row(file_name(image), "", box, where, size, members=as_members(targets))
            return [row._replace(phrase=each["sent"]) for each in ref["sentences"]]

        for number, ref in enumerate(self.refs, 1):
            if split in (None, normalise_split(ref["split"])):
                where = f"{self.path.name}, ref {ref.get('ref_id', number)}"
                yield from rows_or_fault(where, read, ref)

    def _instances(self) -> tuple[ById, ById]:
        path = self.home / INSTANCES
        if not path.is_file():
            raise PamlError(f"{self.path.name}: its boxes are in {INSTANCES}. Put that beside it.")
        document = read_json(TextFile(path, self.encoding)).first.fields
        with reading(INSTANCES):
            images = ById(INSTANCES, "image", document["images"])
            return images, ById(INSTANCES, "annotation", document["annotations"])


def _find_refs(folder: Path) -> Path | None:
    """A folder's list of expressions, in the split scheme that papers report."""
    found = {
        name[1]: path
        for path in sorted(folder.iterdir())
        if (name := FILE_NAME.fullmatch(path.name))
    }
    return next((found[scheme] for scheme in (*PAPERS_SCHEMES, *found) if scheme in found), None)


def _targets(ref: dict[str, Any]) -> list[Any]:
    targets = ref["ann_id"] if isinstance(ref["ann_id"], list) else [ref["ann_id"]]
    return [] if ref.get("no_target") else [target for target in targets if target != -1]


def _identify(path: Path, is_generalised: bool) -> Identity:
    if is_generalised:
        return custom("gRefCOCO", COCO_TERMS)
    scheme = name[1] if (name := FILE_NAME.fullmatch(path.name)) else "unknown"
    named = named_in(path.parent.name)
    if scheme == "umd":
        return REFCOCOG_UMD
    if scheme == "berkeley":
        return REFERIT
    if named is None:
        return custom(f"{path.parent.name}/{path.name}")
    if named is REFCOCOG_UMD and scheme == "google":
        return REFCOCOG
    if scheme == "unc" and named is not REFERIT:
        return named
    return custom(f"{named.name} ({scheme} split)", named.terms)  # not the splits that papers use


def recognise(candidate: Candidate) -> Source | None:
    if candidate.is_folder and (path := _find_refs(candidate.path)):
        return open_candidate(candidate.with_path(path))
    refs = candidate.pickled
    if candidate.table and {"sentences", "ann_id"} <= candidate.fields.keys():
        refs = [record.fields for record in candidate.table.read()]
    if refs and all(isinstance(ref, dict) for ref in refs) and "sentences" in refs[0]:
        return Refer(candidate.path, refs, candidate.encoding)
    return None


READER = Reader(recognise)
