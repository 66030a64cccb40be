"""The photos and annotation files on disk that no reader used, whatever the format."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.progress import progress
from .corpus import Corpus
from .layout import PHOTO_SUFFIXES, files_below, files_in, name_from, photo_suffix
from .ledger import Ledger, Note
from .options import ReadOptions
from .readers import USUAL_SUFFIXES, candidate_for, other_suffixes, try_to_open
from .readers.yolo_layout import is_label_file
from .splits import split_of_folder


def find_unused(corpora: Sequence[Corpus], options: ReadOptions) -> tuple[Note, ...]:
    """Look through each export's folder, and beside the photos. `corpora` has every split."""
    photos = [Path(path) for corpus in corpora for path in (*corpus.photos, *corpus.empty_photos)]
    seen = set(map(_identity, [*photos, *(path for corpus in corpora for path in corpus.files)]))
    splits, ledger = {corpus.split for corpus in corpora}, Ledger()

    def unused(paths: Iterable[Path]) -> Iterable[Path]:
        for path in progress(paths, "Looking for unused files", "files"):
            if (identity := _identity(path)) and identity not in seen:
                seen.add(identity)
                yield path

    def count_photo(name: str) -> None:
        named = [split for folder in Path(name).parent.parts if (split := split_of_folder(folder))]
        is_lost = named and None not in splits and named[-1] not in splits
        cause = f"as no annotations of the split {named[-1]} were read" if is_lost else None
        ledger.count("photo", f"left out, {cause or 'with no usable annotation'}", name)

    for root, unit in dict.fromkeys((each.root, each.unit) for each in corpora if each.root):
        suffixes = {*PHOTO_SUFFIXES, *USUAL_SUFFIXES, *other_suffixes(unit), ".txt"}
        for path in unused(files_below(root, suffixes)):
            name, is_text = name_from(root, path), path.suffix.lower() == ".txt"
            if photo_suffix(name):
                count_photo(name)
            elif (
                is_label_file(path) if is_text else try_to_open(candidate_for(path, unit, options))
            ):
                ledger.warn("annotation file", "left out, in no split that was read", name)
            elif not is_text:
                ledger.count("file", f"left out, with no {unit}s in a known format", name)
    for folder in dict.fromkeys(photo.parent for photo in photos):
        for path in unused(files_in(folder, PHOTO_SUFFIXES)):
            count_photo(name_from(folder.parent, path))
    return ledger.notes


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
