"""Flickr30K Entities: captions with marked phrases, and an XML file of boxes for each photo."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from ...errors import PamlError
from ..boxes import merge
from ..catalogue import FLICKR30K
from ..source import Row, Source

SPLITS = ("train", "val", "test")
ARCHIVE = "annotations.zip"
MARKED_PHRASE = re.compile(r"\[/EN#(\d+)\S* ([^\]]*)\]")


class Flickr(Source):
    identity = FLICKR30K

    def __init__(self, home: Path) -> None:
        self.home = home

    def splits(self) -> list[str]:
        return [split for split in SPLITS if (self.home / f"{split}.txt").is_file()]

    def rows(self, split: str | None) -> Iterator[Row]:
        listed = (self.home / f"{split}.txt").read_text("utf-8-sig")
        with self._files() as read:
            for photo in listed.split():
                size, boxes = _entities(read(f"Annotations/{photo}.xml"))
                name = f"Sentences/{photo}.txt"
                for number, caption in enumerate(read(name).decode().splitlines(), 1):
                    for entity, phrase in MARKED_PHRASE.findall(caption):
                        if entity in boxes:
                            where = f"{name}, line {number}"
                            yield Row(f"{photo}.jpg", phrase, boxes[entity], where, size)

    @contextmanager
    def _files(self) -> Iterator[Callable[[str], bytes]]:
        with zipfile.ZipFile(self.home / ARCHIVE) as archive:
            yield archive.read


def _entities(xml: bytes) -> tuple[tuple[float, float], dict[str, list[float]]]:
    """The annotated photo's size, and one merged box for each entity that has boxes."""
    root = ElementTree.fromstring(xml)
    size = float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    boxes = defaultdict(list)
    for thing in root.iter("object"):
        if (sides := thing.find("bndbox")) is not None:
            box = [float(sides.findtext(side, "")) for side in ("xmin", "ymin", "xmax", "ymax")]
            for name in thing.iter("name"):
                boxes[(name.text or "").strip()].append(box)
    return size, {entity: merge(several) for entity, several in boxes.items()}
