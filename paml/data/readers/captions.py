"""Captions in one JSON document: COCO's, and Karpathy's split files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..catalogue import COCO_TERMS, FLICKR_TERMS, custom
from ..source import Row, SingleFile, Source, reading, rows_or_fault
from ..splits import normalise_split, sort_splits
from .candidate import Candidate, Reader
from .coco import ById, file_name

TERMS = {"coco": COCO_TERMS, "flickr30k": FLICKR_TERMS}  # by the `dataset` of Karpathy's files


class CocoCaptions(SingleFile):
    unit = "caption"

    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        is_coco = "COCO" in str(document.get("info", ""))
        super().__init__(path, custom(path.name, COCO_TERMS if is_coco else None))
        self.document = document

    def rows(self, split: str | None) -> Iterator[Row]:
        with reading(self.path.name):
            images = ById(self.path.name, "image", self.document["images"])

            def read(where: str, each: dict[str, Any]) -> list[Row]:
                return [caption_row(file_name(images[each["image_id"]]), each["caption"], where)]

            for number, each in enumerate(self.document["annotations"], 1):
                where = f"{self.path.name}, annotation {each.get('id', number)}"
                yield from rows_or_fault(where, read, each)


class Karpathy(Source):
    unit = "caption"

    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        self.identity = custom(path.name, TERMS.get(str(document.get("dataset"))))
        self.home, self.images = path.parent, document["images"]

    def splits(self) -> list[str]:
        with reading(self.identity.name):
            return sort_splits(caption_split(image["split"]) for image in self.images)

    def rows(self, split: str | None) -> Iterator[Row]:
        for number, image in enumerate(self.images, 1):
            with reading(where := f"{self.identity.name}, image {number}"):
                name = "/".join(filter(None, [image.get("filepath"), image["filename"]]))
                captions = [sentence["raw"] for sentence in image["sentences"]] or [""]
                is_wanted = split in (None, caption_split(image["split"]))
            if is_wanted:
                yield from (caption_row(name, caption, where) for caption in captions)


def caption_split(name: str) -> str:
    """Karpathy's `restval` photos are for training, as in the papers that use his splits."""
    return "train" if name == "restval" else normalise_split(name)


def caption_row(image: str, caption: Any, where: str) -> Row:
    if isinstance(caption, str) and any(map(str.isalnum, caption)):
        return Row(image, caption, None, where)
    fault = (
        "the caption has no words" if isinstance(caption, str | None) else "a caption is not text"
    )
    return Row.bad(where, fault)


def recognise(candidate: Candidate) -> Source | None:
    if not isinstance(candidate.fields.get("images"), list):
        return None
    source = CocoCaptions if "annotations" in candidate.fields else Karpathy
    return source(candidate.path, candidate.document)


READER = Reader(recognise, units=("caption",))
