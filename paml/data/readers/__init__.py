"""The one list of formats. To add a format, write a module with a `READER`, and name it here."""

import os
import re
from importlib import import_module
from pathlib import Path

from ...core.errors import PamlError
from ..options import ColumnNames, ReadOptions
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
    "ultralytics_ndjson",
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
    candidate = candidate_for(data, unit, ReadOptions(encoding=encoding, columns=columns))
    with reading((path := candidate.path).name):
        source = open_candidate(candidate)
    if path.is_dir():
        source.top_folder = path
    if path.is_dir() or TOOLS_FILE_NAME.fullmatch(path.name):
        source.export_folder = path if path.is_dir() else path.parent
    return source


def candidate_for(data: str | Path, unit: str, options: ReadOptions) -> Candidate:
    path = Path(os.path.abspath(os.path.expanduser(data)))
    names = None if options.columns is None else ColumnNames.parse(options.columns)
    return Candidate(Path(data).as_posix(), path, unit, options.encoding, names)


def open_candidate(candidate: Candidate) -> Source:
    """A reader that finds a file or a table inside its candidate hands that back to this."""
    for reader in _readers(candidate.unit):
        if source := reader.recognise(candidate):
            source.files += (candidate.path,) if candidate.is_file or candidate.is_folder else ()
            return source
    raise PamlError(f"{candidate.name}: no such file or folder. Check the path.")


def try_to_open(candidate: Candidate) -> Source | None:
    """The source in a file that the user did not name, and that may hold anything."""
    try:
        with reading(candidate.path.name):
            return open_candidate(candidate) if candidate.is_file else None
    except (PamlError, OSError):
        return None


def other_suffixes(unit: str) -> tuple[str, ...]:
    return tuple(suffix for reader in _readers(unit) for suffix in reader.suffixes)


def _readers(unit: str) -> list[Reader]:
    readers = (import_module(f".{name}", __name__).READER for name in READERS)
    return [reader for reader in readers if unit in reader.units]
