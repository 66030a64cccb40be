"""YOLO: a text file for each photo, with a class number and fractions on each line."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ...core.errors import PamlError
from ..boxes import bounding_box, centred_corners, check_fractions
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..filetypes.text import TextFile
from ..layout import PHOTO_SUFFIXES, export_name, files_below, name_from
from ..source import Detection, Row, Source, rows_or_fault
from ..splits import sort_splits
from .candidate import Candidate, Reader
from .yolo_layout import (
    YAML,
    Manifest,
    find_manifest,
    find_places,
    has_labels,
    is_label_file,
    label_file,
    labels_of,
    listed_names,
    listed_photos,
    name_list_in,
)


class Yolo(Detection):
    box_format = "xyxy-fraction"

    def __init__(
        self, manifest: Manifest, places: dict[str, list[Path]], encoding: str | None
    ) -> None:
        """places: each split's photo folders and lists of photos, or under "" those of all."""
        self.manifest, self.places, self.encoding = manifest, places, encoding
        self.home, self.identity = manifest.home, custom(export_name(manifest.home))
        self.declared = list(manifest.names.values())
        known = [place for each in places.values() for place in each]
        self.files = (manifest.path, *known, *map(labels_of, known))
        if manifest.settings.get("model_labelled") == "true":
            version = manifest.text("format_version")
            self.note_model_labels(int(version[:9]) if version.isdecimal() else None)

    def splits(self) -> list[str]:
        return sort_splits(filter(None, self.places))

    def objects(self, split: str | None) -> Iterator[Row]:
        places = self.places[split] if split else chain(*self.places.values())
        pairs = {photo: labels for each in places for photo, labels in self._pairs(each).items()}
        folders = {labels.parent for labels in pairs.values() if labels}
        manifests = {folder: self._manifest_of(folder) for folder in folders}
        self.files += tuple(folders)
        for photo, labels in sorted(pairs.items()):
            name = name_from(self.home, photo)
            if not labels:
                self.note("photo", "with no label file, taken to show no object", name)
                yield Row.empty_photo(name, name)
                continue
            text, where = TextFile(labels, self.encoding).read(), name_from(self.home, labels)
            lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if _fields(line)]
            if not lines:
                yield Row.empty_photo(name, where)
            for number, line in lines:
                yield from rows_or_fault(
                    f"{where}, line {number}", _row, manifests[labels.parent], name, line
                )

    def _manifest_of(self, folder: Path) -> Manifest:
        """LabelImg keeps a classes.txt in each folder, and their orders can differ."""
        if self.manifest.path.suffix.lower() in YAML or not (path := name_list_in(folder)):
            return self.manifest
        return Manifest(path, self.home, listed_names(path, self.encoding))

    def _pairs(self, place: Path) -> dict[Path, Path | None]:
        """Each photo's label file. Labels with no photo name one without a suffix."""
        is_list = place.is_file()
        listed = listed_photos(place, self.home, self.encoding)
        photos = listed if is_list else files_below(place, PHOTO_SUFFIXES)
        pairs = {photo: label_file(photo) for photo in photos}
        taken = {os.path.normcase(labels).lower() for labels in pairs.values() if labels}
        orphans = {}
        for folder in () if is_list else dict.fromkeys([labels_of(place), place]):
            for labels in files_below(folder, [".txt"]):
                if os.path.normcase(labels).lower() not in taken and is_label_file(labels):
                    orphans[place / labels.relative_to(folder).with_suffix("")] = labels
        # Beside labels that have no photo, a photo with no labels may only have been renamed.
        return {photo: labels for photo, labels in pairs.items() if labels or not orphans} | orphans


def _row(where: str, manifest: Manifest, photo: str, line: str) -> Iterator[Row]:
    number, *values = (parse_number(field) for field in _fields(line))
    if number not in manifest.names:
        raise ValueError(f"{manifest.path.name} has no class {number:g}")
    if len(values) < 4:
        raise ValueError(f"the box should have 4 numbers, but has {len(values)}")
    if len(values) < 6 or "kpt_shape" in manifest.settings or _are_keypoints(values[4:]):
        box = centred_corners(values[:4])
    else:  # a polygon or an oriented box, and perhaps a confidence
        box = bounding_box(zip(values[::2], values[1::2], strict=False))
    yield Row(photo, manifest.names[int(number)], check_fractions(box), where)


def _fields(line: str) -> list[str]:
    fields = line.partition("#")[0].replace(";", " ").strip("\ufeff\x1a").split()
    return fields[0].split(",") if len(fields) == 1 else [each.rstrip(",") for each in fields]


def _are_keypoints(values: list[float]) -> bool:
    """Each has a visibility of 0, 1 or 2 after it, and no polygon has a 2."""
    flags = set(values[2::3])
    is_no_polygon = 2 in flags or not any(values) or len(values) % 2 == 1
    return len(values) % 3 == 0 and flags <= {0, 1, 2} and is_no_polygon


def recognise(candidate: Candidate) -> Source | None:
    try:
        manifest = find_manifest(candidate)
    except PamlError:
        if candidate.is_file or any(map(is_label_file, files_below(candidate.path, [".txt"]))):
            raise
        return None  # the YAML is another program's
    if not manifest:
        return None
    places = {
        split: each
        for split, each in find_places(manifest, candidate).items()
        if any(has_labels(place, manifest.home, candidate.encoding) for place in each)
    }
    if places:
        return Yolo(manifest, places, candidate.encoding)
    if candidate.is_file:
        raise PamlError(
            f"{manifest.path.name}: found no YOLO label files for it. "
            f"Put them in {manifest.home / 'labels'}, or correct its paths."
        )
    return None


READER = Reader(recognise)
