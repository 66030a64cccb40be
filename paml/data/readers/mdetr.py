"""MDETR: COCO-like JSON with an image entry for each caption, and phrases as character spans."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..boxes import as_members, corners, merge
from ..catalogue import custom, named_in
from ..source import Row, SingleFile, Source, reading, rows_or_fault
from .candidate import Candidate, Reader
from .coco import ById, as_id, file_name, is_coco_like, stated_size

Spans = tuple[tuple[int, int], ...]


class Mdetr(SingleFile):
    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        with reading(path.name):
            corpora = {str(image.get("dataset_name")) for image in document["images"]}
        known = named_in(corpora.pop()) if len(corpora) == 1 else None
        super().__init__(path, known or custom(path.name))
        self.document = document

    def rows(self, split: str | None) -> Iterator[Row]:
        images = ById(self.path.name, "image", self.document["images"])
        objects: dict[str, list[Any]] = {number: [] for number in images.entries}

        def assign(_: str, thing: dict[str, Any]) -> list[Row]:
            objects[as_id(images[thing["image_id"]]["id"])].append(thing)
            return []

        for number, thing in enumerate(self.document["annotations"], 1):
            yield from rows_or_fault(f"{self.path.name}, annotation {number}", assign, thing)
        for key, image in images.entries.items():
            where = f"{self.path.name}, image {key}"
            if not objects[key]:
                self.ledger.count("caption", "left out, with no box", where)
            yield from rows_or_fault(where, _rows, image, objects[key])


def _rows(where: str, image: dict[str, Any], objects: list[dict[str, Any]]) -> Iterator[Row]:
    caption = image["caption"]
    # In a referring expression the spans mark only the head noun: "man" in "man on the left".
    is_expression = "refcoco" in str(image.get("dataset_name"))
    boxes: dict[Spans, list[list[float]]] = {}
    for thing in objects:
        is_whole = is_expression or thing.get("empty")
        spans = [(0, len(caption))] if is_whole else thing["tokens_positive"]
        found = boxes.setdefault(tuple(sorted((int(start), int(end)) for start, end in spans)), [])
        if not thing.get("empty"):  # gRefCOCO's mark on a phrase with no target
            found.append(corners(thing["bbox"]))
    for spans, found in sorted(boxes.items()):
        phrase = " ".join(caption[start:end] for start, end in spans)
        box, size = merge(found) if found else None, stated_size(image)
        yield Row(file_name(image), phrase, box, where, size, members=as_members(found))


def recognise(candidate: Candidate) -> Source | None:
    images = candidate.fields["images"] if is_coco_like(candidate.fields) else []
    if images and isinstance(images[0], dict) and "caption" in images[0]:
        return Mdetr(candidate.path, candidate.document)
    return None


READER = Reader(recognise)
