"""Where a folder's index lives, and `index.json`: which photos it knows, by their digests."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from ...core.digests import value_digest
from ...core.errors import PamlError
from ...core.files import atomic_write, cache_dir, read_json, remove
from ...core.outputs import claim
from ...core.records import MALFORMED, check_fields, check_type, check_version, open_record
from ..label.record import size_and_mtime

FORMAT_VERSION = 1
HOME, CATALOGUE = ".paml-index", "index.json"  # hidden, so that nothing takes it for data
DIGEST = "[0-9a-f]{64}"


class Listed(NamedTuple):
    """digest: None if the photo is unreadable. size_and_mtime: only hint that it has changed."""

    digest: Annotated[str, Meta(pattern=rf"^{DIGEST}\Z")] | None
    size_and_mtime: list[int]

    def seems_current(self, path: Path) -> bool:
        return self.size_and_mtime == size_and_mtime(path)


@dataclass
class Catalogue:
    """photos: by their paths below the folder. models: whose features each subfolder holds."""

    photos: dict[str, Listed]
    models: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> "Catalogue":
        advice = "Run `paml index` on the folder."
        if not (path := home_of(folder) / CATALOGUE).exists():
            raise PamlError(f"{folder}: it has no index. {advice}")
        with open_record(path, FORMAT_VERSION, advice) as record:
            check_fields(found := cls(**record))
            return cls({name: Listed(*own) for name, own in found.photos.items()}, found.models)

    def write(self, home: Path) -> None:
        with atomic_write(home / CATALOGUE) as partial:  # in ASCII, which holds any file's name
            partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **vars(self)}))


def earlier_models(home: Path) -> dict[str, str]:
    """All that an update keeps of a catalogue. So a damaged one is no loss, and is replaced."""
    version, models = FORMAT_VERSION, {}
    with suppress(FileNotFoundError, *MALFORMED):
        version = int((record := read_json(home / CATALOGUE))["format_version"])
        check_type("models", record["models"], dict[str, str])
        models = record["models"]
    check_version(home / CATALOGUE, version, FORMAT_VERSION)
    return models


def check_folder(folder: Path) -> None:
    if not folder.is_dir():
        cause = "this is a file" if folder.exists() else "no such folder"
        raise PamlError(f"{folder}: {cause}. Name a folder of photos.")


def home_of(folder: Path) -> Path:
    """The index to read. There is one in the cache only if the folder was once read-only."""
    inside, cached = _homes(folder)
    return cached if cached.is_dir() else inside


def make_home(folder: Path) -> Path:
    """The index to write."""
    inside, cached = _homes(folder)
    if not os.access(inside if inside.exists() else folder, os.W_OK):
        cached.mkdir(0o700, parents=True, exist_ok=True)  # the folder's own mode is no cover there
    (home := home_of(folder)).mkdir(exist_ok=True)
    with atomic_write(home / ".gitignore") as partial:
        partial.write_text("*\n")
    return home


def remove_index(folder: Path) -> list[Path]:
    """Delete it for all models, also once the folder itself is gone. Return where it was."""
    homes = [home for home in _homes(folder) if home.is_dir()]
    for home in homes:
        with claim([home / CATALOGUE]):
            remove(home)
    return homes


def _homes(folder: Path) -> tuple[Path, Path]:
    return folder / HOME, cache_dir() / "indexes" / value_digest(os.path.realpath(folder))[:16]
