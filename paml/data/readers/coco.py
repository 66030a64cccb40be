"""COCO detection: each object is a row, and its category's name is the phrase."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...core.errors import PamlError
from ..boxes import corners, rotated
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..limits import shorten
from ..source import Detection, Row, SingleFile, Source, reading, rows_or_fault
from .candidate import Candidate, Reader


class Coco(SingleFile, Detection):
    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        super().__init__(path, custom(path.name))
        self.document, self.subset = document, path.stem.removeprefix("instances_")
        with reading(path.name):
            self.images = ById(path.name, "image", document["images"])
            self.categories = ById(path.name, "category", document["categories"])
            self.declared = [str(each["name"]) for each in self.categories.entries.values()]
        if isinstance(info := document.get("info"), dict) and info.get("model_labelled") is True:
            self.note_model_labels(info.get("format_version"))
            if os.path.isdir(photos := path.parent / str(info.get("photo_folder", ""))):
                self.home = photos

    def objects(self, split: str | None) -> Iterator[Row]:
        boxed = set()
        for number, thing in enumerate(self.document["annotations"], 1):
            fields = thing if isinstance(thing, dict) else {}
            boxed.add(as_id(fields.get("image_id")))
            where = f"{self.path.name}, annotation {fields.get('id', number)}"
            yield from rows_or_fault(where, self._object, fields)
        entries = self.images.entries
        self.note_repeats((file_name(image), f"image {key}") for key, image in entries.items())
        for key, image in entries.items():
            if key not in boxed:
                yield Row.empty_photo(file_name(image), f"{self.path.name}, image {key}")

    def _object(self, where: str, thing: dict[str, Any]) -> Iterator[Row]:
        image, category = self.images[thing["image_id"]], self.categories[thing["category_id"]]
        row = Row(file_name(image), category["name"], object_box(thing), where, stated_size(image))
        is_crowd = float(thing.get("iscrowd") or 0) != 0
        if is_crowd and _is_cvats_mask(thing):
            self.ledger.count("mask", "that CVAT marks as a crowd, read as one object", where)
            is_crowd = False
        yield row._replace(is_background=is_crowd, mask=thing.get("segmentation"))


class ById:
    """The entries of a COCO-like list. An id that two of them share would move boxes."""

    def __init__(self, file: str, noun: str, entries: Iterable[dict[str, Any]]) -> None:
        self.noun = noun
        self.entries: dict[str, dict[str, Any]] = {}
        for entry in entries:
            if self.entries.setdefault(number := as_id(entry["id"]), entry) != entry:
                raise PamlError(
                    f"{file}: more than one {noun} has the id {shorten(number)}, "
                    "as after merging two files. Give each an id of its own."
                )

    def __getitem__(self, number: Any) -> dict[str, Any]:
        if (entry := self.entries.get(as_id(number))) is None:
            raise ValueError(f"no {self.noun} has the id {number}")
        return entry


def as_id(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def file_name(image: dict[str, Any]) -> str:
    return str(image.get("file_name") or "")


def object_box(thing: dict[str, Any]) -> list[float]:
    """CVAT gives a turned box as it was before, with the angle among its attributes."""
    if _is_cvats_mask(thing):  # a turned ellipse's mask is turned already
        return corners(thing["bbox"])
    attributes = thing["attributes"] if isinstance(thing.get("attributes"), dict) else {}
    degrees = attributes.get("rotation") or thing.get("rotation") or 0
    return rotated(corners(thing["bbox"]), parse_number(degrees))


def _is_cvats_mask(thing: dict[str, Any]) -> bool:
    """CVAT sets `iscrowd` on every mask. Its rows have `attributes`, which COCO's own lack."""
    attributes = thing.get("attributes")
    if not (isinstance(attributes, dict) and isinstance(thing.get("segmentation"), dict)):
        return False
    marks = (str(attributes.get(name)).lower() for name in ("iscrowd", "is_crowd", "crowd"))
    return not {"true", "1"}.intersection(marks)


def stated_size(
    image: dict[str, Any], width: str = "width", height: str = "height"
) -> tuple[float, float] | None:
    """The size in a COCO-like image entry, where it may be text or absent."""
    if image.get(width) and image.get(height):
        return parse_number(image[width]), parse_number(image[height])
    return None


def is_coco_like(document: dict[str, Any]) -> bool:
    return isinstance(document.get("images"), list) and "annotations" in document


def recognise(candidate: Candidate) -> Source | None:
    return Coco(candidate.path, candidate.document) if is_coco_like(candidate.fields) else None


READER = Reader(recognise)
