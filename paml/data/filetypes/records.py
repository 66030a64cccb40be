"""A table of any file type, as a sequence of named values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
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
    """

    name: str
    origin: Path
    home: Path
    read: Callable[[], Iterator[Record]]
    decimal_mark: str | None = "."

    @classmethod
    def of_file(
        cls, path: Path, read: Callable[[], Iterator[Record]], decimal_mark: str | None = "."
    ) -> "Records":
        return cls(path.name, path, path.parent, read, decimal_mark)

    @cached_property
    def first(self) -> Record:
        """The first sound record, which tells the format."""
        for record in self.read():
            if not record.fault:
                return record
        for record in self.read():
            raise PamlError(f"{record.where}: {record.fault}. Mend the file.")
        raise PamlError(f"{self.name}: it has no rows. Add a row for each phrase or caption.")
