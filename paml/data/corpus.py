"""Checked rows in the one schema, and what can be done with several corpora."""

import logging
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.digests import file_digest
from ..core.errors import PamlError
from ..core.files import write_json_lines
from ..core.progress import plural
from ..core.provenance import CUSTOM, TrainingData
from .ledger import Note
from .schema import SCHEMA, Columns, has_box, select, to_dataset, to_list, to_rows

if TYPE_CHECKING:
    import datasets

logger = logging.getLogger(__name__)

COCO_PHOTO = re.compile(r"(?:COCO_[a-z]+2014_|(?:train|val)2017[/\\])(\d{12})")


@dataclass(frozen=True)
class Findings:
    """What the checks found, one line for each photo or row, and all else that is accounted for."""

    missing_photos: tuple[str, ...] = ()
    unreadable_photos: tuple[str, ...] = ()
    bad_rows: tuple[str, ...] = ()
    clamped_rows: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(eq=False)
class Corpus:
    """Rows of SCHEMA. `box` is pixel xyxy of the upright photo, or None with no target.

    annotated: the rows in the annotations, before any were left out.
    published: the rows in the published whole split, where that is known.
    cut_from_subset: the rows come from a corpus that was a subset already.
    unit: what a row holds, and so the column with its text: phrase or caption.
    classes: in detection data, the phrases of which every instance has a row.
    cut_from: the corpus that was split to give this one.
    background: in detection data, the rows of crowds and of photos with no object.
    files: the annotation files and folders that were read, and the photos that gave no row.
    root: the folder whose files all belong to the data, if there is one.
    file_name: what its file is called, where `name` is its folder's. Older records have this one.
    masks: where they were asked for, COCO's `segmentation` by the photo, the phrase and the box.

    Rows with the same photo and phrase are that phrase's several targets.
    """

    columns: Columns
    name: str
    key: str
    split: str | None
    annotated: int
    terms: str | None = None
    published: int | None = None
    cut_from_subset: bool = False
    findings: Findings = Findings()
    unit: str = "phrase"
    classes: tuple[str, ...] = ()
    cut_from: "Corpus | None" = None
    background: tuple[dict[str, Any], ...] = ()
    files: tuple[Path, ...] = ()
    root: Path | None = None
    file_name: str | None = None
    masks: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    @cached_property
    def rows(self) -> "datasets.Dataset":
        """This alone needs the `train` extra."""
        return to_dataset(self.columns)

    @property
    def num_rows(self) -> int:
        return len(self.columns["box"])

    @property
    def title(self) -> str:
        return f"{self.name} {self.split}" if self.split else self.name

    @property
    def whole(self) -> int:
        return max(self.annotated, self.published or 0)

    @property
    def is_subset(self) -> bool:
        return self.num_rows < self.whole or self.cut_from_subset

    @property
    def photos(self) -> list[str]:
        """Each photo's path once, in order of first use."""
        return list(dict.fromkeys(self.column("image")))

    @property
    def empty_photos(self) -> list[str]:
        """The photos of detection data that have no row, since they show no object."""
        others = dict.fromkeys(row["image"] for row in self.background)
        boxed = set(self.photos if others else ())
        return [path for path in others if path not in boxed]

    @property
    def no_targets(self) -> int:
        """The number of phrases that refer to nothing in their photo."""
        return int((~has_box(self.columns["box"])).sum()) if self.unit == "phrase" else 0

    @property
    def several_targets(self) -> int:
        """The number of phrases that have several boxes in their photo."""
        rows = zip(*map(self.column, ("image", "phrase", "box")), strict=True)
        distinct = {(image, phrase.lower(), *box) for image, phrase, box in rows if box}
        return sum(count > 1 for count in Counter(row[:2] for row in distinct).values())

    def column(self, name: str) -> list[Any]:
        return to_list(self.columns[name])

    def texts_by_photo(self) -> dict[str, list[str]]:
        """Each photo's phrases or captions."""
        texts: dict[str, list[str]] = {}
        for path, text in zip(self.column("image"), self.column(self.unit), strict=True):
            texts.setdefault(path, []).append(text)
        return texts

    def describe(self) -> str:
        count = plural(self.num_rows, self.unit)
        if self.num_rows < self.whole:
            count = f"{self.num_rows:,} of {self.whole:,} {self.unit}s"
        subset = ", a subset" if self.is_subset else ""
        return f"{self.title}{subset}: {count} on {plural(len(self.photos), 'photo')}"

    def as_training_data(self) -> TrainingData:
        whole = self.cut_from or self
        return TrainingData(self.key, self.describe(), self.terms, whole.title, len(whole.photos))


def mix(corpora: Sequence[Corpus]) -> Corpus:
    """One corpus with the rows of several, in order."""
    if not corpora:
        raise PamlError("no data to read. Name at least one file, folder or Hub dataset.")
    if len(corpora) == 1:
        return corpora[0]
    keys, splits = {corpus.key for corpus in corpora}, {corpus.split for corpus in corpora}
    terms = dict.fromkeys(corpus.terms for corpus in corpora if corpus.terms)
    findings = zip(*(vars(corpus.findings).values() for corpus in corpora), strict=True)
    return Corpus(
        columns={name: np.concatenate([each.columns[name] for each in corpora]) for name in SCHEMA},
        name=" and ".join(dict.fromkeys(corpus.name for corpus in corpora)),
        key=keys.pop() if len(keys) == 1 else CUSTOM,
        split=splits.pop() if len(splits) == 1 else None,
        annotated=sum(corpus.annotated for corpus in corpora),
        terms=" ".join(terms) or None,
        published=sum(corpus.whole for corpus in corpora),
        cut_from_subset=any(corpus.cut_from_subset for corpus in corpora),
        findings=Findings(*(sum(lines, ()) for lines in findings)),
        unit=corpora[0].unit,
        background=tuple(row for corpus in corpora for row in corpus.background),
        files=tuple(dict.fromkeys(path for corpus in corpora for path in corpus.files)),
    )


def split_by_photo(corpus: Corpus, fraction: float, seed: int) -> tuple[Corpus, Corpus]:
    """Hold out a fraction of the photos. Copies of a photo stay on the same side."""
    return split_together([corpus], fraction, seed)[0]


def split_together(
    corpora: Sequence[Corpus], fraction: float, seed: int
) -> list[tuple[Corpus, Corpus]]:
    """Split each corpus, with a photo on the same side in all of them."""
    if not 0 < fraction < 1:
        raise PamlError(f"the fraction to hold out must lie between 0 and 1, not {fraction}.")
    identities = _identify([path for corpus in corpora for path in corpus.photos])
    photos = list(dict.fromkeys(identities.values()))
    if len(photos) < 2:
        raise PamlError(
            f"{corpora[0].name}: one photo cannot be split into training and validation. "
            "Add photos."
        )
    count = min(max(1, round(fraction * len(photos))), len(photos) - 1)
    held_out = set(random.Random(seed).sample(photos, count))

    others = dict.fromkeys(row["image"] for corpus in corpora for row in corpus.background)
    empty = [path for path in others if path not in identities]
    held_out |= set(random.Random(seed).sample(empty, round(fraction * len(empty))))

    def is_aside(path: str) -> bool:
        return identities.get(path, path) in held_out

    def side(corpus: Corpus, is_held_out: bool) -> Corpus:
        chosen = [is_aside(path) == is_held_out for path in corpus.column("image")]
        columns = select(corpus.columns, np.array(chosen, bool))
        name = "(held-out part)" if is_held_out else "(training part)"
        split = f"{corpus.split} {name}" if corpus.split else name
        whole: dict[str, Any] = {"annotated": sum(chosen), "published": None}
        whole |= {"findings": Findings(), "cut_from": corpus, "cut_from_subset": corpus.is_subset}
        background = (row for row in corpus.background if is_aside(row["image"]) == is_held_out)
        whole["background"] = tuple(background)
        return replace(corpus, columns=columns, split=split, **whole)

    return [(side(corpus, False), side(corpus, True)) for corpus in corpora]


def count_shared_photos(known: Sequence[str], others: Sequence[str]) -> int:
    """The number of `others` that are among the `known` photos, under any name."""
    identities = _identify([*known, *others])

    def marks(path: str) -> set[str]:
        """A COCO photo keeps its number when it is compressed again or resized."""
        return {identities[path], *COCO_PHOTO.findall(path)}

    seen = {mark for path in known for mark in marks(path)}
    return sum(not seen.isdisjoint(marks(path)) for path in others)


def warn_of_shared_photos(train: Corpus, other: Corpus) -> int:
    """Return the number of the photos of `other` that `train` has too."""
    if shared := count_shared_photos(train.photos, other.photos):
        logger.warning(
            "%s of the %s of %s are also in the training data (%s), "
            "so its accuracy will be too high.",
            f"{shared:,}",
            plural(len(other.photos), "photo"),
            other.title,
            train.name,
        )
    return shared


def write_corpus(corpus: Corpus, path: Path) -> None:
    """As JSON Lines that the readers take back. Photos are named relative to the file."""
    records = (
        {
            "image": Path(os.path.relpath(row["image"], path.resolve().parent)).as_posix(),
            "phrase": row["phrase"],
            "box": row["box"],
            "no_target": row["box"] is None,
            "generated": row["generated"],
        }
        for row in to_rows(corpus.columns)
    )
    write_json_lines(path, records)


def _identify(paths: Sequence[str]) -> Mapping[str, str]:
    """Map paths to values that are equal for copies of a photo.

    Only files of equal length can be copies, so few are read.
    """
    by_length = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_length[os.path.getsize(path)].append(path)
    return {
        path: file_digest(path) if len(group) > 1 else path
        for group in by_length.values()
        for path in group
    }
