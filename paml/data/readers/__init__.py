"""The one list of formats. To add a format, write a module with a `READER`, and name it here."""

import os
import re
from importlib import import_module
from pathlib import Path

from ...core.errors import PamlError
from ..options import ColumnNames
from ..source import Source, reading
from .candidate import Candidate, Reader

# The first to recognise a source reads it.
READERS = [
    # Formats with a mark of their own. A new one goes here.
    "flickr",
    "yolo",
    "transvg",
    "mdetr",
    "coco",
    "voc",
    "cvat",
    "labelme",
    "open_images",
    "odvg",
    "hub_refcoco",
    "refer",  # after the Hub's copies, which have its columns too
    "hub_objects",
    "label_studio",
    "captions",
    "hub",
    "binary_tables",
    # Binary files and other tools' formats that none of those took.
    "unsupported",
    "flickr_tokens",
    # Any other text, table or folder.
    "text_tables",
    "own",
    "folders",
]
USUAL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".pth")
TOOLS_FILE_NAME = re.compile(r"(_annotations.*|annotations|result|metadata|instances_default)\.\w+")


def recognise(
    data: str | Path, unit: str = "phrase", encoding: str | None = None, columns: str | None = None
) -> Source:
    """Open a path or a Hub id, to read phrases or captions from it."""
    path = Path(os.path.abspath(os.path.expanduser(data)))
    names = None if columns is None else ColumnNames.parse(columns)
    with reading(path.name):
        candidate = Candidate(Path(data).as_posix(), path, unit, encoding, names)
        source = open_candidate(candidate)
    source.files += (path,) if path.exists() else ()
    if path.is_dir() or TOOLS_FILE_NAME.fullmatch(path.name):
        source.export_folder = path if path.is_dir() else path.parent
    return source


def open_candidate(candidate: Candidate) -> Source:
    """A reader that finds a file or a table inside its candidate hands that back to this."""
    for reader in _readers(candidate.unit):
        if source := reader.recognise(candidate):
            return source
    raise PamlError(f"{candidate.name}: no such file or folder. Check the path.")


def other_suffixes(unit: str) -> tuple[str, ...]:
    return tuple(suffix for reader in _readers(unit) for suffix in reader.suffixes)


def _readers(unit: str) -> list[Reader]:
    readers = (import_module(f".{name}", __name__).READER for name in READERS)
    return [reader for reader in readers if unit in reader.units]
