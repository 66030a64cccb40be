"""A folder with one annotation file, or with one for each split or for each photo."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ...core.errors import PamlError
from ..catalogue import is_named_after_corpus
from ..layout import entries, files_below, files_in, name_from, split_folders
from ..source import Collection, Source
from ..splits import split_in_name
from . import USUAL_SUFFIXES, open_candidate, other_suffixes, try_to_open
from .candidate import BOTH_UNITS, Candidate, Reader
from .labelme import LabelMe
from .open_images import names_classes
from .per_photo import PerPhoto
from .shards import are_shards, open_shards, split_of_shard
from .unsupported import BY_SUFFIX, refuse
from .voc import Voc
from .yolo import open_yolo
from .yolo_layout import is_label_file

PER_PHOTO: tuple[type[PerPhoto], ...] = (Voc, LabelMe)
NO_BOXES = ("captions_", "person_keypoints_")  # beside COCO's instances


def recognise(candidate: Candidate) -> Source | None:
    if not candidate.is_folder:
        return None
    files, *others = list(_annotation_files(candidate)) or [[]]
    if candidate.unit == "phrase":
        exports = _per_photo(candidate)
        if rivals := [*exports, *_sound_ones(others, candidate)]:
            _check_alone([*_sound_ones([files], candidate), *rivals], candidate.path)
        if exports:  # any other files are only notes beside it
            return exports.popitem()[1]
    return _open_files(files, candidate) if files else _further_in(candidate)


def _sound_ones(groups: Iterable[list[Path]], folder: Candidate) -> Iterator[str]:
    """The name of each group's first file that holds the annotations of a whole export."""
    for files in groups:
        for path in files:
            if (source := try_to_open(folder.with_path(path))) and not isinstance(source, PerPhoto):
                yield name_from(folder.path, path)
                break


def _check_alone(exports: list[str], folder: Path) -> None:
    if len(exports) > 1:
        raise PamlError(
            f"{folder}: it holds several exports, {' and '.join(exports)}. "
            "Name the file or folder of one, or move the others away."
        )


def _open_files(files: list[Path], candidate: Candidate) -> Source:
    folder = candidate.path
    if candidate.unit == "caption":
        files = [path for path in files if "caption" in path.name] or files  # not COCO's instances
        if len(files) == 1 and not are_shards(files):
            return _as_one(files, candidate)
    elif any(path.name.startswith("instances_") for path in files):
        files = [path for path in files if not path.name.startswith(NO_BOXES)]
    by_split = defaultdict(list)
    for path in files:
        if split := _split_of(path, folder):
            by_split[split].append(path)
    # Beside one file named for a split, a file that is not may well be the data that is meant.
    if len(by_split) > 1 or sum(map(len, by_split.values())) == len(files):
        parts = {split: partial(_as_one, paths, candidate) for split, paths in by_split.items()}
        return Collection(folder.name, folder, parts).or_its_only_part()
    return _as_one(files, candidate)


def _annotation_files(candidate: Candidate) -> Iterator[list[Path]]:
    """The files in a folder, in its data/, in its annotations/ and in its splits' folders."""
    folder = candidate.path
    splits = [path for paths in split_folders(folder).values() for path in paths]
    inside_splits = [path / name for path in splits for name in ("annotations", "labels")]
    for suffixes in (USUAL_SUFFIXES, other_suffixes(candidate.unit)):
        for places in [folder], [folder / "data"], [folder / "annotations"], splits, inside_splits:
            if files := sorted(path for place in places for path in _tables(place, suffixes)):
                yield files


def _tables(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    paths = files_in(folder, suffixes)
    for kind in (kind for kind in PER_PHOTO if kind.suffix in suffixes and kind.fills(folder)):
        paths = [p for p in paths if p.suffix.lower() != kind.suffix or not kind.resembles(p)]
    paths = [p for p in paths if not p.name.startswith("dataset_info") and p.name != "corpus.pth"]
    return [path for path in paths if not names_classes(path)] or paths


def _per_photo(folder: Candidate) -> dict[str, Source]:
    """The exports that have a file for each photo, by names that tell them apart."""
    exports: dict[str, Source] = {
        f"{name_from(folder.path, source.example)} ({kind.title})": source
        for kind in PER_PHOTO
        for source in kind.in_folder(folder)
    }
    if yolo := open_yolo(folder):
        exports[f"{name_from(folder.path, yolo.manifest.path)} (YOLO)"] = yolo
    return exports


def _further_in(candidate: Candidate) -> Source:
    """An export is often one folder down, as unzipping leaves it."""
    folder = candidate.path
    suffixes = (*USUAL_SUFFIXES, *other_suffixes(candidate.unit), ".yaml", ".names")
    inner = [
        path
        for path in entries(folder, only_folders=True)
        if any(files_below(path, suffixes, depth=2)) or (path / "classes.txt").is_file()
    ]
    is_alone = len(inner) == 1 and not folder.resolve().is_relative_to(inner[0].resolve())
    if is_alone and not is_named_after_corpus(inner[0].name):
        return open_candidate(candidate.with_path(inner[0]))
    if inner:
        names = ", ".join(path.name for path in inner[:12])
        raise PamlError(
            f"{folder}: no annotations in this folder. Name one of its folders: {names}."
        )
    return _name_what_is_there(candidate)


def _name_what_is_there(candidate: Candidate) -> NoReturn:
    folder = candidate.path
    for path in islice(files_below(folder, [".txt", *BY_SUFFIX], depth=2), 20):
        if path.is_file() and path.stat().st_size and not is_label_file(path):
            refuse(candidate.with_path(path))
        elif candidate.unit == "phrase" and is_label_file(path):
            raise PamlError(
                f"{folder}: it has YOLO label files, but nothing names their classes. "
                "Add classes.txt, with one name a line, or data.yaml."
            )
    raise PamlError(f"{folder}: no annotations in this folder. Name the file.")


def _split_of(path: Path, folder: Path) -> str | None:
    return split_of_shard(path, folder) or split_in_name(str(path.relative_to(folder)))


def _as_one(files: list[Path], folder: Candidate) -> Source:
    if are_shards(files):
        return open_shards(files, folder)
    if len(files) > 1:
        names = ", ".join(str(path.relative_to(folder.path)) for path in files[:8])
        raise PamlError(f"{folder.path}: it holds several annotation files ({names}). Name one.")
    return open_candidate(folder.with_path(files[0]))


READER = Reader(recognise, BOTH_UNITS)
