"""Where a YOLO export keeps its class names, its splits and its label files."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, product
from pathlib import Path, PureWindowsPath
from typing import Any

from ...core.errors import PamlError
from .. import limits
from ..filetypes.text import TextFile, ascii_head
from ..filetypes.yaml_values import read_yaml
from ..layout import PHOTO_SUFFIXES, entries, files_below, files_in, split_folders
from ..ledger import Ledger
from ..source import reading
from ..splits import split_in_name, split_of_folder
from .candidate import Candidate
from .class_lists import NAME_LISTS, is_name_list, listed_names, name_list_in, names_photos

YAML = (".yaml", ".yml")
USUAL_STEMS = ("data", "dataset")
NAMES_CLASSES = re.compile(rb"names|\bnc\b")
LABEL_LINE = re.compile(rb"\s*\d+(\.0*)?([ \t,;]+[-+]?[\d.][\d.eE+-]*+){4}")
SETTING = re.compile(r"^[ \t]*+(\w++)[ \t]*+=[ \t]*+(.*\S)", re.MULTILINE)  # in Darknet's obj.data


@dataclass(frozen=True)
class Manifest:
    """The file that names the classes, and what else data.yaml or obj.data says."""

    path: Path
    home: Path
    names: dict[int, str]
    settings: dict[str, Any] = field(default_factory=dict)
    is_numbered: bool = False  # it only counts the classes

    def text(self, key: str) -> str:
        return value if isinstance(value := self.settings.get(key), str) else ""


def find_manifest(candidate: Candidate) -> Manifest | None:
    path = candidate.path
    if candidate.is_file:
        if path.suffix.lower() in YAML:
            if manifest := _from_yaml(path, candidate):
                return manifest
            raise PamlError(
                f"{path.name}: it has neither `names` nor `nc`, as YOLO's data.yaml has."
            )
        is_darknet = path.suffix in (".names", ".data") or path.name in NAME_LISTS
        return _in_folder(path.parent, candidate) if is_darknet and is_name_list(path) else None
    if not candidate.is_folder:
        return None
    is_part = path.name.lower() in ("images", "labels") or _split_of(path)
    homes = (path, *path.parents[:2]) if is_part else (path,)
    return next(filter(None, (_in_folder(home, candidate) for home in homes)), None)


def find_places(manifest: Manifest, candidate: Candidate, ledger: Ledger) -> dict[str, list[Path]]:
    """The photo folders or lists of each split. With no splits, they are under ""."""
    home, path = manifest.home, candidate.path
    if candidate.is_folder and path != home:  # a part of the export
        split = _split_of(path) or _split_of(path.parent)
        return {split: [_photos_in(path)]} if split else _on_disk(path.parent, path)
    stated = _stated(manifest, candidate, ledger)
    claimed = [place for places in stated.values() for place in places]
    for root in _roots(manifest, claimed):
        for split, places in _on_disk(root, root).items():
            pairs = product(places, claimed)
            if split and not any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in pairs):
                stated.setdefault(split, places)
    return stated or _on_disk(home, home)


def labels_of(photos: Path) -> Path:
    """The last `images` in a path becomes `labels`."""
    return _swap(photos, "images", "labels")


def label_folders(photos: Path) -> list[Path]:
    """Where the label files of a folder's photos may be, best first."""
    beside = [photos.parent / "labels"] if photos.name == "JPEGImages" else []
    return list(dict.fromkeys([labels_of(photos), photos, photos / "labels", *beside]))


def label_file(photo: Path) -> Path | None:
    folders = label_folders(photo.parent)
    files = (each / f"{photo.stem}{suffix}" for each in folders for suffix in (".txt", ".TXT"))
    return next(filter(os.path.isfile, files), None)


def listed_photos(path: Path, home: Path, encoding: str | None) -> Iterator[Path]:
    """The photos in a list such as train.txt, whose paths may be another machine's."""
    lines = TextFile(path, encoding).read().split("\n")
    for line in (line.strip("\ufeff\x1a").strip() for line in lines):
        if not line or line.startswith("# "):
            continue
        stated = Path(os.path.normpath(path.parent / line.replace("\\", "/")))
        tried = [*(root / tail for tail in _tails(line) for root in (path.parent, home)), stated]
        yield next(chain(filter(os.path.isfile, tried), filter(label_file, tried)), stated)


def is_label_file(path: Path) -> bool:
    return any(map(LABEL_LINE.match, ascii_head(path).splitlines()))


def has_labels(place: Path, home: Path, encoding: str | None) -> bool:
    if place.is_file():
        files = map(label_file, listed_photos(place, home, encoding))
        return any(map(is_label_file, filter(None, files)))
    folders = label_folders(place)
    return any(is_label_file(path) for each in folders for path in files_below(each, [".txt"]))


def _in_folder(home: Path, candidate: Candidate) -> Manifest | None:
    """data.yaml comes first, unless it has no names, or the user chose a list with others."""
    usual = [path for path in files_in(home, YAML) if path.stem.lower() in USUAL_STEMS]
    small = filter(_is_small, files_in(home, YAML))
    others = (path for path in small if NAMES_CLASSES.search(path.read_bytes()))
    found = [each for path in usual or others if (each := _from_yaml(path, candidate))]
    if len(found) > 1:
        names = ", ".join(each.path.name for each in found)
        raise PamlError(f"{home}: it holds several YOLO data files ({names}). Name one.")
    if not found:
        return _from_list(home, candidate)
    if candidate.is_file and candidate.path.suffix != ".data":
        names_there = listed_names(candidate.path, candidate.encoding)
        return Manifest(candidate.path, home, names_there, found[0].settings)
    return found[0]


def _from_list(home: Path, candidate: Candidate) -> Manifest | None:
    inner = [home / "labels", home / "images", home / "data"]
    splits = (p for root in (home, inner[0]) for each in split_folders(root).values() for p in each)
    for folder in (home, *inner, *splits):
        data = list(filter(_is_small, files_in(folder, [".data"])))
        text = TextFile(data[0], candidate.encoding).read() if len(data) == 1 else ""
        settings = dict(SETTING.findall(text))
        is_chosen = candidate.is_file and candidate.path.suffix != ".data"
        preferred = candidate.path.name if is_chosen else settings.get("names", "")
        if path := name_list_in(folder, candidate.encoding, PureWindowsPath(preferred).name):
            root = folder if folder.name == "data" else home
            return Manifest(path, root, listed_names(path, candidate.encoding), settings)
    return None


def _from_yaml(path: Path, candidate: Candidate) -> Manifest | None:
    settings = read_yaml(TextFile(path, candidate.encoding))
    if not isinstance(settings, dict):
        return None
    if not (names := settings.get("names")):
        # A model's YAML has an `nc` too.
        is_data = path.stem.lower() in USUAL_STEMS or any(map(split_of_folder, settings))
        return _without_names(path, settings, candidate) if is_data and "nc" in settings else None
    with reading(f"{path.name}, names"):
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        numbered = {int(number): name for number, name in pairs}
        if isinstance(names, str) or not all(isinstance(n, str) for n in numbered.values()):
            raise ValueError("it should be a list of class names, such as [cat, dog]")
        if int(settings.get("nc") or len(names)) != len(numbered):
            raise ValueError(f"it has {len(numbered)} classes, but `nc` says otherwise")
    return Manifest(path, path.parent, numbered, settings)


def _without_names(path: Path, settings: dict[str, Any], candidate: Candidate) -> Manifest:
    """The names in a list beside it, or else those that Ultralytics makes up."""
    with reading(f"{path.name}, nc"):
        if not 0 < (count := int(settings["nc"])) <= limits.UNNAMED_CLASSES:
            raise ValueError(f"it should be from 1 to {limits.UNNAMED_CLASSES:,}")
        if not (beside := name_list_in(path.parent, candidate.encoding)):
            names = {number: f"class_{number}" for number in range(count)}
        elif len(names := listed_names(beside, candidate.encoding)) != count:
            raise ValueError(f"it is {count}, but {beside.name} has {len(names)} classes")
    return Manifest(path, path.parent, names, settings, is_numbered=not beside)


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= limits.YAML


def _stated(manifest: Manifest, candidate: Candidate, ledger: Ledger) -> dict[str, list[Path]]:
    places: dict[str, list[Path]] = {}
    for key, value in manifest.settings.items():
        split = split_of_folder(key)
        for entry in (value if isinstance(value, list) else [value]) if split else []:
            if not isinstance(entry, str) or entry.lower() in ("", "null", "~", "none"):
                continue
            if place := _locate(entry, manifest, candidate.is_file):
                places.setdefault(split or "", []).append(place)
            else:  # a split that is not here is usual, but a part of one is not
                note = ledger.warn if isinstance(value, list) else ledger.count
                note("path", f"in {manifest.path.name} not found", f"{key}: {entry}")
    # Trainers insist on a val, so exports without one repeat their train.
    train = places.get("train")
    for split in [split for split, each in places.items() if split != "train" and each == train]:
        ledger.count("path", f"in {manifest.path.name} left out, as it repeats train", split)
        del places[split]
    return places


def _roots(manifest: Manifest, stated: Iterable[Path]) -> list[Path]:
    """Where splits may be that the manifest does not name: beside those that it does."""
    roots = [manifest.home]
    for place in stated:
        named = [path for path in (place, place.parent) if split_of_folder(path.stem)]
        roots += [path.parent for path in named if path != manifest.home]
    if (inner := _locate(".", manifest, False)) and inner.is_relative_to(manifest.home):
        roots.append(inner)
    return list(dict.fromkeys(roots))


def _locate(entry: str, manifest: Manifest, was_named: bool) -> Path | None:
    """A copy of an export still names the original's folders, so its own come first."""
    home, written = manifest.home, Path(manifest.text("path"), entry).as_posix().replace("\\", "/")
    stated = Path(os.path.normpath(home / os.path.expanduser(written)))
    local = [home / tail for tail in _tails(written)]
    is_trusted = stated.is_relative_to(home) or (was_named and not entry.startswith(".."))
    tried = [stated, *local] if is_trusted else [*local, stated]
    return next((p for p in tried if os.path.exists(p) or os.path.isdir(labels_of(p))), None)


def _tails(path: str) -> list[Path]:
    """The path without ever more of its first folders, for as long as it still names its split."""
    parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]
    named = [index for index in range(len(parts))[-3:] if split_of_folder(parts[index])]
    starts = range(named[-1] + 1 if named else len(parts))
    return [Path(*parts[start:]) for start in islice(reversed(starts), 8)][::-1]


def _on_disk(home: Path, whole: Path) -> dict[str, list[Path]]:
    places: dict[str, list[Path]] = {}
    for root in (home / "images", home / "labels", home):
        for name, folders in split_folders(root).items():
            places.setdefault(name, list(map(_photos_in, folders)))
    for path in files_in(home, [".txt"]):
        if (split := split_of_folder(path.stem)) and names_photos(path):
            places.setdefault(split, [path])
    for path in entries(home, only_folders=True):
        if split := _split_of(path):
            places.setdefault(split, [path])
    return places or {"": [_photos_in(whole)]}


def _split_of(folder: Path) -> str | None:
    is_cvats = re.fullmatch(r"obj_\w+_data", folder.name)
    return split_in_name(folder.name) if is_cvats else split_of_folder(folder.name)


def _photos_in(folder: Path) -> Path:
    named = folder.parent if split_of_folder(folder.name) else folder
    if (
        named.name == "labels"
        and not files_in(folder, PHOTO_SUFFIXES)
        and not entries(folder / "labels")
    ):
        return _swap(folder, "labels", "images")
    is_apart = (folder / "images").is_dir() or (folder / "labels").is_dir()
    beside = (folder / "labels").is_dir() and files_in(folder, PHOTO_SUFFIXES)
    return folder / "images" if is_apart and not beside else folder


def _swap(path: Path, old: str, new: str) -> Path:
    parts = list(path.parts)
    found = [index for index, part in enumerate(parts) if part.lower() == old]
    if found:
        parts[found[-1]] = new.title() if parts[found[-1]].istitle() else new
    return Path(*parts)
