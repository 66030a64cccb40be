"""The run: list the photos, ground those that are not done, and write the output."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from tqdm import tqdm

from ...core.batching import batched, prefetch
from ...core.digests import value_digest
from ...core.downloads import public_name
from ...core.errors import PamlError, show
from ...core.ranks import Ranks
from ...grounding.grounder import Grounder, Wanted
from ...grounding.screening import choose_floor
from ...processing.photos import load_photo
from ...processing.phrases import PhraseWarning
from ...processing.tiles import Crops
from ..crops import write_crops
from ..search.catalogue import home_of
from ..search.feature_store import FeatureStore, IndexedPhoto
from ..shots import Shot
from .labels import Labels
from .mask_record import MaskRecord
from .record import Done, Entry, Job, Progress
from .sources import check_name
from .summary import Summary
from .writers import WRITERS

logger = logging.getLogger(__name__)

DECODING_THREADS = 2

Decoded = tuple[Entry, Crops | IndexedPhoto | None]
Shots = Generator[Shot, None, None]
ShotsOf = Callable[[str], Shots]  # goes through a run's output, under a bar of this title


@dataclass
class Labeller:
    """source: a folder of photos, or the file or folder of a `VideoLabeller`.
    subjects: further phrases, whose boxes are recorded for the tracker to follow.
    least_score: the output makes no use of weaker boxes.
    """

    ground: Grounder
    source: Path
    phrases: list[str]
    out: Path
    ranks: Ranks
    all_instances: bool = False
    subjects: Sequence[str] = ()
    with_masks: bool = False
    least_score: float = 0.0

    def __post_init__(self) -> None:
        self.ground.tokenize(self.phrases)  # an empty phrase is refused before anything is written
        warnings.filterwarnings("ignore", category=PhraseWarning)  # and an odd one is told of once
        model, precision = value_digest(self.ground.identify()), self.ground.precision
        folder = _path_from(self.out, self.source)
        job = Job(folder, self.phrases, model, precision, self.all_instances, [*self.subjects])
        self.progress = Progress(self.out, job, self.least_score)
        # A record of all boxes serves any later threshold, but a floor skips absent names.
        num_prompts = len(self.ground.named.prompts(job.asked))
        self.floor = choose_floor(self.ground.resize_and_pad, num_prompts, self.least_score)
        self.masks = MaskRecord(self.progress, self.ground.segmenter) if self.with_masks else None
        self.store: FeatureStore | None = None
        self.home = home_of(self.source)

    def begin(self) -> dict[str, Done]:
        """Every process must call this. It returns what earlier runs have done."""
        with self.ranks.stopping_together():
            if self.ranks.is_main:
                self.progress.begin(self.source)
        done = self.progress.index(self.source)
        self.ranks.gather([])  # none adds to the record until all have read it
        return done

    def label(self, names: Sequence[str], batch_size: int) -> None:
        """Every process must call this. It returns once all are done."""
        batches = _batches(names, self.begin(), batch_size)
        already = len(names) - sum(map(len, batches))
        log_resumed(already, len(names), "photos")
        self.store = self._open_index() if batches else None
        num_indexed = 0
        with progress_bar("Labelling", "photos", len(names), already, self.ranks.is_main) as bar:
            own_batches = self.ranks.share(batches)
            for batch, decoded in prefetch(self._decode, own_batches, DECODING_THREADS):
                self.add(decoded)
                num_indexed += sum(isinstance(photo, IndexedPhoto) for _, photo in decoded)
                bar.update(min(len(batch) * self.ranks.count, len(names) - bar.n))
            num_indexed = sum(self.ranks.gather([num_indexed]))
            bar.update(len(names) - bar.n)
        if self.store:
            counts = f"{num_indexed:,} of {len(names) - already:,}"
            logger.info("%s photos were read from the index in %s", counts, self.home)

    def add(self, decoded: Sequence[Decoded]) -> None:
        """Ground a batch, and record its boxes."""
        phrases, wanted = self.progress.job.asked, Wanted(self.floor, self.all_instances)
        asked = [(photo, phrases) for _, photo in decoded if isinstance(photo, Crops)]
        answers = self.ground.each(asked, len(decoded), *wanted, split_lists=False)
        indexed = [photo for _, photo in decoded if isinstance(photo, IndexedPhoto)]
        from_index = self.store.find(indexed, phrases, wanted) if self.store else answers
        numbers, entries = {phrase: number for number, phrase in enumerate(phrases)}, []
        for entry, photo in decoded:
            rows = next(answers if isinstance(photo, Crops) else from_index) if photo else []
            found = [[*row["box"], round(row["score"], 6), numbers[row["phrase"]]] for row in rows]
            entries.append(entry._replace(found=found, floor=self.floor))
        self.progress.add(entries)

    def labels(self, done: Sequence[Done], thresholds: Mapping[str, float]) -> Labels:
        model, job = public_name(self.ground.name), self.progress.job
        return Labels(done, job.asked, thresholds, model, self.source, job.folder, self.masks)

    def shots(self, names: Sequence[str], thresholds: Mapping[str, float], title: str) -> Shots:
        labels, done = self.labels([], thresholds), self._all_done(names)
        with progress_bar(title, "photos", len(names), is_shown=self.ranks.is_main) as bar:
            for name in names:
                if not (entry := done[name].read()).fault:
                    load = partial(load_photo, self.source / name)
                    yield Shot(name, entry.digest, list(labels.rows(entry)), load)
                bar.update()

    def segment(self, shots: ShotsOf) -> None:
        """Every process must call this, once the boxes are recorded."""
        if self.masks:
            with closing(shots("Segmenting")) as each:
                self.masks.complete(each, self.ranks)

    def save_crops(self, shots: ShotsOf, folder: Path) -> int:
        with closing(shots("Cropping")) as each:
            masked = map(self.masks.add, each) if self.masks else each
            return write_crops(masked, self.phrases, folder)

    def write(
        self, names: Sequence[str], layout: str, thresholds: Mapping[str, float], val_share: float
    ) -> Summary:
        done = self._all_done(names)
        readable = [done[name] for name in names if not done[name].fault]
        for fault in filter(None, (done[name].fault for name in names)):
            logger.warning("unreadable: %s", fault)
        if not readable:
            raise PamlError(f"{self.source}: none of its photos can be read")

        labels = replace(self.labels(readable, thresholds), val_share=val_share)
        writer = WRITERS[layout]
        with self.progress.publishing(writer.makes_folder) as staged:
            writer.write(labels, staged)
        if writer.write_beside:
            writer.write_beside(labels, self.out)
        summary = Summary.of(self.phrases, unreadable=len(names) - len(readable))
        for entry in labels.entries():
            summary.add(labels.rows(entry))
        return summary

    def _all_done(self, names: Sequence[str]) -> dict[str, Done]:
        done = self.progress.index(self.source)
        if changed := [name for name in names if name not in done]:
            raise PamlError(f"{self.source / changed[0]}: it changed meanwhile. Run this again.")
        return done

    def _open_index(self) -> FeatureStore | None:
        if not (self.ground.has_instances and os.path.isdir(self.home)):
            return None
        if os.path.isdir(self.home / (store := FeatureStore(self.ground)).name):
            return store
        logger.info("The folder's index is for other weights or flags, and is not used")
        return None

    def _decode(self, names: list[str]) -> list[Decoded]:
        """Photos are made small here, so that the waiting ones take little memory."""
        decoded: list[Decoded] = []
        for name in names:
            entry = Entry(name, digest := self.progress.digest(path := self.source / name))
            try:
                check_name(path, name)
                crop, indexed = partial(self.ground.crop, path), None
                if self.store and digest:
                    indexed = self.store.read(self.home, digest, crop)
                crops = indexed.crops if indexed else crop()
                decoded.append((entry._replace(size=crops.windows[0][2:]), indexed or crops))
            except PamlError as error:
                decoded.append((entry._replace(fault=str(error)), None))
        return decoded


def log_resumed(already: int, total: int, unit: str) -> None:
    if already:
        logger.info("%s of %s %s are done already", f"{already:,}", f"{total:,}", unit)


def progress_bar(
    description: str, unit: str, total: int, already: int = 0, is_shown: bool = True
) -> tqdm:
    """It also shows in a log file, though seldom, and outlives a pipe that closes."""
    is_terminal, write = sys.stderr.isatty(), partial(show, stream=sys.stderr, end="")
    return tqdm(
        desc=description,
        total=total,
        initial=already,
        unit=f" {unit}",
        file=None if is_terminal else SimpleNamespace(write=write, encoding=sys.stderr.encoding),
        mininterval=0.1 if is_terminal else 30,
        disable=0 < total <= already or not is_shown,
    )


def _batches(names: Sequence[str], done: Mapping[str, Done], size: int) -> list[list[str]]:
    """Unreadable photos are tried again apart, so that the rest fall as in an unbroken run."""
    new = [name for name in names if name not in done]
    again = [name for name in names if name in done and done[name].fault]
    return [*batched(new, size), *batched(again, size)]


def _path_from(out: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(folder.resolve(), out.resolve().parent)).as_posix()
    except ValueError:  # another drive
        return folder.resolve().as_posix()
