"""What a reader is shown, and what it says about itself."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import PamlError
from ..filetypes.headers import Headings
from ..filetypes.pickles import is_pickle, load_plain
from ..filetypes.records import Records
from ..filetypes.text import TextFile
from ..options import ColumnNames
from ..source import Source
from .columns import likeness_to_header

BOTH_UNITS = ("phrase", "caption")
PICKLE_SUFFIXES = (".p", ".pkl", ".pickle", ".pth", ".pt")


@dataclass(frozen=True)
class Candidate:
    """A folder, a file, a table found in one of those, or a name that is not on disk.

    Each view of it is read at most once. All but `text` are empty where they do not apply.

    name: as the user typed it.
    unit: what is wanted from it, phrase or caption.
    encoding: of text that is not Unicode.
    columns: what the user says a table's columns hold.
    """

    name: str
    path: Path
    unit: str
    encoding: str | None
    columns: ColumnNames | None = None
    table: Records | None = None

    def with_path(self, path: Path) -> "Candidate":
        return replace(self, name=str(path), path=path, table=None)

    def with_table(self, table: Records) -> "Candidate":
        return replace(self, path=table.origin, table=table)

    @property
    def is_folder(self) -> bool:
        return self.table is None and self.path.is_dir()

    @property
    def is_file(self) -> bool:
        return self.table is None and self.path.is_file()

    @property
    def fields(self) -> dict[str, Any]:
        """A table's first record. A JSON document is a table of one record."""
        return self.table.first.fields if self.table else {}

    @property
    def document(self) -> dict[str, Any]:
        """`fields`, once it is known that the format is one of whole documents."""
        return self.table.document if self.table else {}

    @property
    def headings(self) -> Headings:
        names = self.columns or ColumnNames()
        rate = partial(likeness_to_header, unit=self.unit, renamed=names.renamed)
        return Headings(rate, names.in_order)

    @cached_property
    def head(self) -> bytes:
        """A file's first bytes."""
        if not self.is_file:
            return b""
        with self.path.open("rb") as file:
            head = file.read(1024)
        if not head:
            raise PamlError(f"{self.path.name}: the file is empty. Save or download it again.")
        if head.startswith(b"version https://git-lfs"):
            raise PamlError(
                f"{self.path.name}: this is a Git LFS pointer. "
                "Fetch the file itself with `git lfs pull`."
            )
        return head

    @cached_property
    def archived(self) -> list[str]:
        """The names in a zip file."""
        if not self.head.startswith(b"PK\x03\x04"):
            return []
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        except zipfile.BadZipFile:
            raise PamlError(
                f"{self.path.name}: a truncated or damaged archive. Download it again."
            ) from None

    @property
    def is_pickle(self) -> bool:
        if self.archived:
            return any(name.endswith("data.pkl") for name in self.archived)
        return is_pickle(self.head) or (
            self.is_file and self.path.suffix.lower() in PICKLE_SUFFIXES
        )

    @cached_property
    def pickled(self) -> list[Any]:
        """The list in a pickle or a `torch.save` file."""
        value = load_plain(self.path) if self.is_pickle else None
        return value if isinstance(value, list) else []

    @cached_property
    def text(self) -> TextFile:
        """A file as text. Any other file gives an error or a warning, so look at `head` first."""
        return TextFile(self.path, self.encoding)


class Reader(NamedTuple):
    """A format.

    recognise: gives the candidate's source, or None if it is not in this format.
    units: what the format can give.
    suffixes: of its files, to find them in a folder that has none with a usual suffix.
    """

    recognise: Callable[[Candidate], Source | None]
    units: tuple[str, ...] = ("phrase",)
    suffixes: tuple[str, ...] = ()
