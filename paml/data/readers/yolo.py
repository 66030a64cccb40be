"""YOLO: a text file for each photo, with a class number and fractions on each line."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path

from ...core.errors import PamlError
from ..catalogue import custom
from ..filetypes.numbers import parse_number
from ..filetypes.text import TextFile
from ..layout import PHOTO_SUFFIXES, export_name, files_below, name_from
from ..source import Detection, Row, Source, rows_or_fault
from ..splits import sort_splits
from .candidate import Candidate, Reader
from .class_lists import ONLY_NUMBERS, listed_names, name_list_in
from .yolo_layout import (
    YAML,
    Manifest,
    find_manifest,
    find_places,
    has_labels,
    is_label_file,
    label_file,
    labels_of,
    listed_photos,
)
from .yolo_rows import Shape, are_tracked, may_have_id, read_shape, surely_has_id


class Yolo(Detection):
    box_format = "xyxy-fraction"

    def __init__(self, manifest: Manifest, candidate: Candidate) -> None:
        self.manifest, self.encoding = manifest, candidate.encoding
        self.home = self.top_folder = manifest.home
        self.identity = custom(export_name(manifest.home))
        self.declared = list(manifest.names.values())
        self.places: dict[str, list[Path]] = {}  # each split's photo folders and lists of photos
        for split, places in find_places(manifest, candidate, self.ledger).items():
            if any(has_labels(place, self.home, self.encoding) for place in places):
                self.places[split] = places
            else:
                self.ledger.count("split", "left out, with no labels", split)
        known = [place for each in self.places.values() for place in each]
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
        uses = Counter(filter(None, pairs.values()))
        self.files += (*folders, *uses)
        self._note_names(manifests.values())
        for shared in (path for path, count in uses.items() if count > 1):
            self.ledger.warn("label file", "used for several photos", name_from(self.home, shared))
        is_tracked = cache(partial(are_tracked, self._values(uses)))  # which few splits need
        for photo, labels in sorted(pairs.items()):
            name = name_from(self.home, photo)
            if not labels:
                self.ledger.warn("photo", "with no label file, taken to show no object", name)
                yield Row.empty_photo(name, name)
                continue
            where, manifest = name_from(self.home, labels), manifests[labels.parent]
            if not (lines := self._lines(labels)):
                yield Row.empty_photo(name, where)
            for number, fields in lines:
                place = f"{where}, line {number}"
                yield from rows_or_fault(place, self._row, manifest, name, fields, is_tracked)

    def _row(
        self,
        where: str,
        manifest: Manifest,
        photo: str,
        fields: list[str],
        is_tracked: Callable[[], bool],
    ) -> Iterator[Row]:
        number, *values = map(parse_number, fields)
        if number not in manifest.names:
            raise ValueError(f"{manifest.path.name} has no class {number:g}")
        if not (name := manifest.names[int(number)]):
            raise PamlError(
                f"{manifest.path.name}: class {number:g} is empty, but {where} uses it. "
                "Name it, or remove the empty line if it shifts the classes below."
            )
        has_id = surely_has_id(values) or (may_have_id(values) and is_tracked())
        shape, box = read_shape(values, "kpt_shape" in manifest.settings, has_id)
        if shape is not Shape.BOX:
            self.ledger.count("row", f"read as {shape.value}", where)
        polygon = values[: len(values) // 2 * 2 - 2 * has_id]
        yield Row(photo, name, box, where, mask=[polygon] if shape is Shape.POLYGON else None)

    def _lines(self, labels: Path) -> list[tuple[int, list[str]]]:
        lines = map(_fields, TextFile(labels, self.encoding).read().split("\n"))
        return [(number, fields) for number, fields in enumerate(lines, 1) if fields]

    def _values(self, files: Iterable[Path]) -> Iterator[tuple[list[float], str]]:
        for _, fields in chain.from_iterable(map(self._lines, files)):
            with suppress(ValueError):  # `_row` names it
                yield list(map(parse_number, fields[1:])), fields[-1]

    def _manifest_of(self, folder: Path) -> Manifest:
        """LabelImg keeps a classes.txt in each folder, and their orders can differ."""
        own, is_yaml = self.manifest, self.manifest.path.suffix.lower() in YAML
        if not (path := name_list_in(folder, self.encoding, own.path.name)) or path == own.path:
            return own
        names = listed_names(path, self.encoding)
        if not is_yaml or own.is_numbered:
            return Manifest(path, self.home, names, own.settings)
        if any(own.names.get(number, name) != name for number, name in names.items()):
            outcome = f"left out, which differs from {own.path.name}"
            self.ledger.warn("class list", outcome, name_from(self.home, path))
        return own

    def _note_names(self, manifests: Iterable[Manifest]) -> None:
        for path, manifest in {each.path: each for each in manifests}.items():
            if manifest.is_numbered:
                self.ledger.warn("file", ONLY_NUMBERS, path.name)
            for name in (name for name in manifest.names.values() if name.startswith("# ")):
                self.ledger.warn("line", "read as a class, not a comment", f"{path.name}: {name}")

    def _pairs(self, place: Path) -> dict[Path, Path | None]:
        """Each photo's label file. Labels with no photo name one without a suffix."""
        is_list = place.is_file()
        listed = listed_photos(place, self.home, self.encoding)
        photos = listed if is_list else files_below(place, PHOTO_SUFFIXES)
        pairs = {photo: label_file(photo) for photo in photos}
        taken = {os.path.normcase(labels).lower() for labels in pairs.values() if labels}
        orphans: dict[Path, Path | None] = {}
        for folder in () if is_list else dict.fromkeys([labels_of(place), place]):
            for labels in files_below(folder, [".txt"]):
                if os.path.normcase(labels).lower() not in taken and is_label_file(labels):
                    orphans[place / labels.relative_to(folder).with_suffix("")] = labels
        for photo, own in pairs.items():
            if own and (other := orphans.get(photo.with_suffix(""))):
                names = " and ".join(name_from(self.home, each) for each in (own, other))
                raise PamlError(f"{self.home}: {names} label one photo. Move one export away.")
        return pairs | orphans


def _fields(line: str) -> list[str]:
    fields = line.partition("#")[0].replace(";", " ").strip("\ufeff\x1a").split()
    return fields[0].split(",") if len(fields) == 1 else [each.rstrip(",") for each in fields]


def open_yolo(candidate: Candidate) -> Yolo | None:
    try:
        manifest = find_manifest(candidate)
    except PamlError:
        if candidate.is_file or any(map(is_label_file, files_below(candidate.path, [".txt"]))):
            raise
        return None  # the YAML is another program's
    if not manifest:
        return None
    if (source := Yolo(manifest, candidate)).places:
        return source
    if candidate.is_file:
        raise PamlError(
            f"{manifest.path.name}: found no YOLO label files for it. "
            f"Put them in {manifest.home / 'labels'}, or correct its paths."
        )
    return None


def recognise(candidate: Candidate) -> Source | None:
    """A folder is left to `folders`, since it may hold other exports too."""
    return open_yolo(candidate) if candidate.is_file else None


READER = Reader(recognise)
