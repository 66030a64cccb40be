"""One reader a format."""

import json
from collections.abc import Iterator
from pathlib import Path

from ..catalogue import custom
from ..source import Row, Source
from .flickr import Flickr


class JsonLines(Source):
    is_own_data = True

    def __init__(self, path: Path) -> None:
        self.path, self.home, self.identity = path, path.parent, custom(path.name)

    def rows(self, split: str | None) -> Iterator[Row]:
        for number, line in enumerate(self.path.read_text("utf-8-sig").split("\n"), 1):
            if line.strip():
                row = json.loads(line)
                where = f"{self.path.name}, line {number}"
                yield Row(row["image"], row["phrase"], row["box"], where)


def recognise(data: str | Path) -> Source:
    path = Path(data).absolute()
    return Flickr(path) if path.is_dir() else JsonLines(path)
