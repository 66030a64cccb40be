"""A table of any file type, as a sequence of named values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import PamlError


class Record(NamedTuple):
    where: str
    fields: dict[str, Any]
    fault: str | None = None


@dataclass
class Records:
    """A table that can be read more than once.

    origin: its path or Hub id.
    decimal_mark: what the file type suggests, for numbers that are written as text.
    left_out: the other parts of its file, such as a workbook's sheets.
    """

    name: str
    origin: Path
    home: Path
    read: Callable[[], Iterator[Record]]
    decimal_mark: str | None = "."
    left_out: tuple[str, ...] = ()

    @classmethod
    def of_file(
        cls, path: Path, read: Callable[[], Iterator[Record]], decimal_mark: str | None = "."
    ) -> "Records":
        return cls(path.name, path, path.parent, read, decimal_mark)

    @property
    def first(self) -> Record:
        """The first sound record, which tells the format."""
        return self._first_two[0]

    @property
    def document(self) -> dict[str, Any]:
        """The record of a format that has only one."""
        first, *others = self._first_two
        if others:
            raise PamlError(
                f"{others[0].where}: a second document, as after joining two files. "
                "Give each a file of its own."
            )
        return first.fields

    @cached_property
    def _first_two(self) -> list[Record]:
        if sound := list(islice((record for record in self.read() if not record.fault), 2)):
            return sound
        for record in self.read():
            raise PamlError(f"{record.where}: {record.fault}. Mend the file.")
        raise PamlError(f"{self.name}: it has no rows. Add a row for each phrase or caption.")
