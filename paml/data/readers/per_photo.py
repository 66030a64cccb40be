"""What formats share that keep an annotation file for each photo."""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Self

from ..catalogue import custom
from ..layout import (
    entries,
    export_name,
    files_below,
    files_in,
    name_from,
    photo_suffix,
    split_folders,
)
from ..source import Detection, Row, rows_or_fault
from ..splits import sort_splits
from .candidate import Candidate

USUAL_FOLDERS = {"annotations", "annotation", "labels", "xml", "xmls", "json", "jsons", "images"}
FILES_PROBED = 20


class PerPhoto(Detection):
    suffix: str
    title: str

    def __init__(self, home: Path, paths: dict[str, list[Path]], encoding: str | None) -> None:
        """paths: each split's files, or under "" all of them."""
        self.home, self.paths, self.encoding = home, paths, encoding
        self.identity = custom(export_name(home))
        self.second_names: dict[str, str] = {}
        self.file_of: dict[str, Path] = {}

    @staticmethod
    @abstractmethod
    def resembles(path: Path) -> bool:
        """Whether a file starts as this format does."""

    @classmethod
    def is_mine(cls, path: Path) -> bool:
        return cls.resembles(path)

    @abstractmethod
    def read(self, where: str, path: Path) -> Iterable[Row]:
        """The objects in one file."""

    @classmethod
    def fills(cls, folder: Path) -> bool:
        """Whether a folder's files with this format's suffix are in this format."""
        return any(map(cls.is_mine, files_in(folder, [cls.suffix])[:FILES_PROBED]))

    @classmethod
    def of_file(cls, candidate: Candidate) -> Self:
        return cls(candidate.path.parent, {"": [candidate.path]}, candidate.encoding)

    @classmethod
    def in_folder(cls, candidate: Candidate) -> list[Self]:
        """The files in a folder's splits, or else in the folder, or else in each Annotations/."""
        home = candidate.path
        inner = [p for p in entries(home, only_folders=True) if p.name.lower() in USUAL_FOLDERS]

        def files(*folders: Path) -> list[Path]:
            found = sorted(path for each in folders for path in files_below(each, [cls.suffix]))
            return found if any(map(cls.is_mine, islice(found, FILES_PROBED))) else []

        for root in (home, *inner):
            splits = {split: files(*folders) for split, folders in split_folders(root).items()}
            if paths := {split: each for split, each in splits.items() if each}:
                return [cls(home, paths, candidate.encoding)]
        found = list(filter(None, map(files, inner)))
        if cls.fills(home):  # then the others are part of it, unless they have the same names
            stems = {path.stem for path in files_in(home, [cls.suffix])}
            found = [files(home), *(each for each in found if stems & {p.stem for p in each})]
        return [cls(home, {"": each}, candidate.encoding) for each in found if each]

    @property
    def example(self) -> Path:
        nearest = sorted(chain(*self.paths.values()), key=lambda path: len(path.parts))
        return next(filter(self.is_mine, nearest))

    def splits(self) -> list[str]:
        return sort_splits(filter(None, self.paths))

    def objects(self, split: str | None) -> Iterator[Row]:
        paths = self.paths[split] if split else dict.fromkeys(chain(*self.paths.values()))
        self.files += tuple(paths)
        for path in paths:
            yield from rows_or_fault(name_from(self.home, path), self.read, path)

    def photo_name(self, path: Path, stated: str) -> str:
        """Files are renamed together with their photos, and keep the old name inside."""
        own, photo = name_from(self.home, path.with_suffix("")), stated.replace("\\", "/")
        named = name_from(self.home, Path(os.path.normpath(path.parent / photo))) if photo else own
        stem = PurePosixPath(photo).name.removesuffix(photo_suffix(photo))
        first, second = (named, own) if stem == path.stem else (own, named)
        if stem == path.stem or stem not in self._stems:
            self.second_names[first] = second
        if (other := self.file_of.setdefault(first, path)) != path:
            raise ValueError(f"{name_from(self.home, other)} annotates the same photo")
        return first

    def other_names(self, name: str) -> Iterator[str]:
        if (second := self.second_names.get(name)) and self._second_uses[second] == 1:
            yield second

    @cached_property
    def _stems(self) -> set[str]:
        return {path.stem for paths in self.paths.values() for path in paths}

    @cached_property
    def _second_uses(self) -> Counter[str]:
        return Counter(self.second_names.values())
