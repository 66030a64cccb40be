"""A folder with one annotation file, or with one for each split or for each photo."""

from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ...core.errors import PamlError
from ..catalogue import is_named_after_corpus
from ..layout import entries, files_below, files_in, split_folders
from ..source import Collection, Source
from ..splits import split_in_name
from . import USUAL_SUFFIXES, open_candidate, other_suffixes
from .candidate import BOTH_UNITS, Candidate, Reader
from .labelme import LabelMe
from .open_images import names_classes
from .per_photo import PerPhoto
from .shards import are_shards, open_shards, split_of_shard
from .unsupported import BY_SUFFIX, refuse
from .voc import Voc
from .yolo_layout import is_label_file

PER_PHOTO: tuple[type[PerPhoto], ...] = (Voc, LabelMe)
NO_BOXES = ("captions_", "person_keypoints_")  # beside COCO's instances


def recognise(candidate: Candidate) -> Source | None:
    if not candidate.is_folder:
        return None
    if not (files := _annotation_files(candidate)):
        return _per_photo(candidate) or _further_in(candidate)
    try:
        return _open_files(files, candidate)
    except PamlError:
        if source := _per_photo(candidate):  # the files were only notes beside it
            return source
        raise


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
        collection = Collection(folder.name, folder, parts)
        return collection.or_its_only_part() if are_shards(files) else collection
    return _as_one(files, candidate)


def _annotation_files(candidate: Candidate) -> list[Path]:
    """The files in a folder, or else in its data/, its annotations/ or its splits' folders."""
    folder = candidate.path
    splits = [path for paths in split_folders(folder).values() for path in paths]
    inside_splits = [path / name for path in splits for name in ("annotations", "labels")]
    for suffixes in (USUAL_SUFFIXES, other_suffixes(candidate.unit)):
        for places in [folder], [folder / "data"], [folder / "annotations"], splits, inside_splits:
            if files := sorted(path for place in places for path in _tables(place, suffixes)):
                return files
    return []


def _tables(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    taken = {kind.suffix for kind in PER_PHOTO if kind.suffix in suffixes and kind.fills(folder)}
    paths = files_in(folder, set(suffixes) - taken)
    paths = [p for p in paths if not p.name.startswith("dataset_info") and p.name != "corpus.pth"]
    return [path for path in paths if not names_classes(path)] or paths


def _per_photo(candidate: Candidate) -> Source | None:
    kinds = PER_PHOTO if candidate.unit == "phrase" else ()
    return next(filter(None, (kind.of_folder(candidate) for kind in kinds)), None)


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
