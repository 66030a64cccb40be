"""The Hub's shape for detection: a row for each photo, with all its boxes in `objects`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..filetypes.arrow import photo_path
from ..filetypes.json_values import parse_json
from ..filetypes.records import Record, Records
from ..source import MALFORMED, Row, Source, cause_of
from .candidate import Candidate, Reader
from .class_lists import ONLY_NUMBERS, listed_names
from .columns import IMAGE, find_box, find_column
from .own import OwnData

BOX = ("bbox", "bboxes", "box", "boxes")
CLASS = (
    *("categoryname", "labelname", "classname", "name", "names"),
    *("category", "categories", "label", "labels", "class", "classes", "categoryid", "classid"),
)
NAMES_FILE = "classes.txt"


class HubObjects(OwnData):
    """Read as a table with a row for each object."""

    def __init__(self, photos: Records, encoding: str | None) -> None:
        self.photos, self.names = photos, {}
        for path in (folder / NAMES_FILE for folder in (photos.home.parent, photos.home)):
            if path.is_file() and photos.origin.exists():
                self.names, self.files = listed_names(path, encoding), (path,)
        self.is_numbered = False
        super().__init__(replace(photos, read=self._records))

    def objects(self, split: str | None) -> Iterator[Row]:
        yield from super().objects(split)
        if self.is_numbered:
            self.ledger.warn("table", ONLY_NUMBERS, self.photos.name)

    def _records(self) -> Iterator[Record]:
        for where, fields, fault in self.photos.read():
            try:
                if fault:
                    raise ValueError(fault)
                yield from self._records_of(where, fields)
            except MALFORMED as error:
                yield Record(where, {}, cause_of(error))

    def _records_of(self, where: str, fields: dict[str, Any]) -> list[Record]:
        photo: dict[str, Any] = {"image": photo_path(_value(fields, IMAGE))}
        photo |= {f"image_{side}": fields.get(side) for side in ("width", "height")}
        photo |= {"split": fields["split"]} if "split" in fields else {}
        things = [self._columns(thing) for thing in _things(fields["objects"])]
        empty = [Record(where, photo | {"class": None, "xywh": None})]
        return [Record(f"{where}, object {n}", photo | t) for n, t in enumerate(things, 1)] or empty

    def _columns(self, thing: dict[str, Any]) -> dict[str, Any]:
        name = _value(thing, CLASS)
        if type(name) is int:
            self.is_numbered |= not self.names
            name = self.names.get(name) if self.names else name
        box = _value(thing, BOX)
        if box is None and name is None:
            raise ValueError("an object has no bbox and no category")
        return {"class": name, "xywh": box, "iscrowd": thing.get("iscrowd")}


def _things(objects: Any) -> list[dict[str, Any]]:
    """`objects` is a list of dictionaries, or a dictionary of lists."""
    objects = parse_json(objects) if isinstance(objects, str) else objects
    if not isinstance(objects, dict):
        return list(objects or [])
    wanted = [find_column(tuple(objects), names) for names in (BOX, CLASS, ("iscrowd",))]
    if objects and not all(wanted[:2]):
        raise ValueError("its objects need a bbox and a category")
    lists = {name: objects[name] or [] for name in wanted if name}
    if not all(isinstance(each, list) for each in lists.values()):
        raise ValueError("its objects' bbox and category should be lists")
    if len(set(map(len, lists.values()))) > 1:
        raise ValueError("the lists in its objects differ in length")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _value(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return fields.get(find_column(tuple(fields), names) or "")


def recognise(candidate: Candidate) -> Source | None:
    if candidate.table and "objects" in candidate.fields:
        names = tuple(candidate.fields)
        if find_column(names, IMAGE) and not find_box(names)[0]:
            return HubObjects(candidate.table, candidate.encoding)
    return None


READER = Reader(recognise)
