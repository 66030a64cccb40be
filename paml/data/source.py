"""What every reader gives: the rows of one source of annotations, before any check."""

import csv
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from ..core.errors import PamlError
from ..core.records import check_version
from .boxes import merge
from .catalogue import Identity, custom
from .filetypes.records import Records
from .ledger import Ledger
from .limits import shorten
from .splits import ORDER, normalise_split, sort_splits, split_in_name

LABELS_VERSION = 1  # of the files that `paml label` writes
MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    SyntaxError,
    ArithmeticError,
    RuntimeError,  # too deep a value, or an archive with a password
    EOFError,
    csv.Error,
    BadZipFile,
    zlib.error,
)


class Row(NamedTuple):
    """One phrase, as annotated.

    image: the photo's name or path.
    box: four numbers in the source's box format, or None for a phrase that has no target.
    source: where a person finds the row, such as "boxes.csv, row 14".
    size: the width and height at which the box was drawn, where the annotations say.
    fault: why the row cannot be used, where the reader can already tell.
    caption: the sentence that the phrase is part of.
    members: the boxes that were merged into `box`, as fractions of it, four numbers each.
    generated: whether a program made the row from other rows.
    is_background: in detection data, a crowd or a photo with no object, and so no target.
    group: what the pieces of one object share, besides their photo and phrase.
    mask: as COCO's `segmentation`, but with a polygon's points in the units of `box`.
    """

    image: str
    phrase: str
    box: Sequence[float] | None
    source: str
    size: tuple[float, float] | None = None
    fault: str | None = None
    caption: str | None = None
    members: list[float] | None = None
    generated: bool = False
    is_background: bool = False
    group: Hashable = None
    mask: Any = None

    @classmethod
    def bad(cls, source: str, fault: str) -> "Row":
        return cls("", "", None, source, fault=fault)

    @classmethod
    def empty_photo(cls, image: str, source: str) -> "Row":
        return cls(image, "nothing", None, source, is_background=True)


class Source(ABC):
    """A file, folder or Hub dataset in one format."""

    identity: Identity
    home: Path  # photos are looked for around this folder
    box_format = "xyxy"
    unit = "phrase"
    is_model_labelled = False  # known once the rows are read
    classes: tuple[str, ...] = ()  # those of which every instance is boxed; known with the rows
    is_own_data = False  # only then can the user choose the box format
    may_be_xywh = False  # nothing in the file says that `box_format` is right
    is_subset = False  # some of its files are known to be absent
    files: tuple[Path, ...] = ()  # the annotation files and folders; all are known with the rows
    subset: str | None = None  # the name of a folder that may hold its photos, besides the split's
    export_folder: Path | None = None  # names detection data, where its file's name says nothing
    top_folder: Path | None = None  # all of whose files belong to it
    given_images: Path | None = None  # where the user says that the photos are

    @cached_property
    def ledger(self) -> Ledger:
        """A reader gives a row for all that it meets, or else accounts for it here."""
        return Ledger()

    def other_names(self, name: str) -> Iterator[str]:
        """What else to try for a photo that is not found."""
        return iter(())

    def splits(self) -> list[str]:
        return []

    @abstractmethod
    def rows(self, split: str | None) -> Iterator[Row]:
        """Yield the rows of one of `splits()`, or with None, all rows."""

    def rows_and_background(self, split: str | None) -> Iterator[Row]:
        """Detection data also holds crowds, and photos with no object."""
        return self.rows(split)

    def note_repeats(self, entries: Iterable[tuple[str, str]]) -> None:
        """entries: each photo's name and place, in a format that should list a photo once."""
        first: dict[str, str] = {}
        for name, where in entries:
            if name and name in first:
                places = f"{name}: {first[name]} and {where}"
                self.ledger.warn("photo", "listed again, with the boxes of both entries", places)
            first.setdefault(name, where)

    def note_model_labels(self, version: object) -> None:
        """The file says that `paml label` wrote it, in this version of its format."""
        self.is_model_labelled = True
        self.check_version(version)

    def check_version(self, version: object) -> None:
        if isinstance(version, int):
            check_version(self.identity.name, version, LABELS_VERSION)

    def narrow(self, split: str | None) -> tuple["Source", str | None]:
        """The source that holds a split, and the split to ask it for."""
        return self, split


class Detection(Source):
    """A format in which every instance of each class has a box."""

    declared: Sequence[str] = ()  # the classes in the file's own order, where it lists them
    is_exhaustive = True  # a format that holds phrases too says when it does

    @abstractmethod
    def objects(self, split: str | None) -> Iterator[Row]:
        """Yield the rows, and among them the background."""

    def rows(self, split: str | None) -> Iterator[Row]:
        return (row for row in self.rows_and_background(split) if not row.is_background)

    def rows_and_background(self, split: str | None) -> Iterator[Row]:
        boxed = set()
        for row in self.objects(split):
            if isinstance(row.phrase, str) and row.box is not None and not row.is_background:
                boxed.add(row.phrase)
            yield row
        if self.is_exhaustive:
            self._set_classes(boxed)

    def join_pieces(self, rows: Iterable[Row]) -> Iterator[Row]:
        """One row for each group of shapes."""
        groups: dict[Hashable, list[Row]] = {}
        for number, row in enumerate(rows):
            key = number if row.group is None else (row.image, str(row.phrase), row.group)
            groups.setdefault(key, []).append(row)
        for first, *others in groups.values():
            for other in others:
                self.ledger.count("shape", "joined to another of its group", other.source)
            boxes = [row.box for row in (first, *others) if row.box]
            yield first._replace(box=merge(boxes)) if others else first

    def _set_classes(self, boxed: set[str]) -> None:
        # A class with no box may be none at all: Roboflow lists one above all others.
        declared = Counter(name for name in self.declared if name in boxed)
        for name in (name for name, ids in declared.items() if ids > 1):
            self.ledger.warn("class name", "with several ids, which become one class", repr(name))
        names = [*declared, *sorted(boxed)]
        self.classes = tuple(filter(None, dict.fromkeys(map(normalise_phrase, names))))
        alike: dict[str, str] = {}
        for name in self.classes:
            key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
            if alike.setdefault(key, name) != name:
                pair = f"{alike[key]!r} and {name!r}"
                self.ledger.warn("class name", "spelt nearly like another", pair)


class SingleFile(Source):
    """A format that keeps each split in a file named after it."""

    def __init__(self, path: Path, identity: Identity) -> None:
        self.path, self.home, self.identity = path, path.parent, identity

    def splits(self) -> list[str]:
        return [split] if (split := split_in_name(self.path.name)) else []


class Collection(Source):
    """A folder or Hub dataset with a source for each split, opened only when it is read."""

    def __init__(self, name: str, home: Path, parts: Mapping[str, Callable[[], Source]]) -> None:
        self.identity, self.home = custom(name), home
        self.parts = {normalise_split(split): cache(part) for split, part in parts.items()}
        if {"test", "testB"} <= self.parts.keys() and "testA" not in self.parts:
            self.parts["testA"] = self.parts.pop("test")  # as jxu124's copies of RefCOCO call it

    def splits(self) -> list[str]:
        return sort_splits(self.parts)

    def rows(self, split: str | None) -> Iterator[Row]:
        return self.narrow(split)[0].rows(None)

    def narrow(self, split: str | None) -> tuple[Source, str | None]:
        return self.parts[split or ""](), None

    def or_its_only_part(self) -> Source:
        """A whole corpus may be filed under one split, with the true ones in a column."""
        if len(self.parts) != 1:
            return self
        part = next(iter(self.parts.values()))()
        return part if part.is_own_data and len({*part.splits()} & {*ORDER}) > 1 else self


def normalise_phrase(phrase: str) -> str:
    """Drop only what nobody can see: outer and no-break spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", phrase.replace("\xa0", " ").strip())


def rows_or_fault(where: str, read: Callable[..., Iterable[Row]], *values: Any) -> list[Row]:
    """`read(where, *values)`, or a bad row, so that one object does not spoil its file."""
    try:
        return list(read(where, *values))
    except PamlError:
        raise
    except MALFORMED as error:
        return [Row.bad(where, cause_of(error))]


def rows_of_table(
    records: Records, read: Callable[..., Iterable[Row]], *values: Any
) -> Iterator[Row]:
    """`read(where, fields, *values)` for each record, so that one does not spoil its table."""
    for where, fields, fault in records.read():
        yield from [Row.bad(where, fault)] if fault else rows_or_fault(where, read, fields, *values)


def cause_of(error: Exception) -> str:
    if isinstance(error, KeyError):
        return shorten(f"it has no {error}")
    return shorten(str(error) if isinstance(error, ValueError) else f"malformed ({error})")


@contextmanager
def reading(where: str) -> Iterator[None]:
    """Name the place at which a published format is not laid out as it should be."""
    try:
        yield
    except PamlError:
        raise
    except MALFORMED as error:
        cause = f"no key or id {error}" if isinstance(error, KeyError) else f"malformed ({error})"
        advice = "Mend the file, or download it again."
        raise PamlError(f"{shorten(where)}: {shorten(cause)}. {advice}") from None
