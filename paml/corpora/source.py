"""What every reader gives: the rows of one source of annotations, before any check."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .catalogue import Identity


class Row(NamedTuple):
    """One phrase, as annotated.

    image: the photo's name or path.
    box: four numbers in the source's box format, or None for a phrase that has no target.
    source: where a person finds the row, such as "boxes.csv, row 14".
    size: the width and height at which the box was drawn, where the annotations say.
    fault: why the row cannot be used, where the reader can already tell.
    """

    image: str
    phrase: str
    box: Sequence[float] | None
    source: str
    size: tuple[float, float] | None = None
    fault: str | None = None


class Source(ABC):
    """A file, folder or Hub dataset in one format."""

    identity: Identity
    home: Path  # photos are looked for around this folder
    box_format = "xyxy"
    is_own_data = False  # only then can the user choose the box format

    def splits(self) -> list[str]:
        return []

    @abstractmethod
    def rows(self, split: str | None) -> Iterator[Row]:
        """Yield the rows of one of `splits()`, or all rows where there are no splits."""

    def part(self, split: str | None) -> "Source":
        """The source that holds a split, which differs from this one only for a folder of files."""
        return self
