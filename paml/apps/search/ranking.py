"""One search: rank all photos by their cheap scores, and run the head on those with a chance."""

import logging
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.digests import digest_if_readable
from ...core.errors import PamlError
from ...core.progress import plural, progress
from ...grounding.grounder import Wanted
from ...processing.phrases import Grounded
from ..label.sources import find_photos
from .catalogue import Catalogue, home_of
from .feature_store import WINDOWS_AT_ONCE, FeatureStore, IndexedPhoto

logger = logging.getLogger(__name__)

# The head can raise a high score by several logits, so no margin alone says where to stop. It goes
# this many times as far down the ranking as the last photo that it kept, and these photos more.
DEPTH_FACTOR, LEAST_DEPTH = 2, 32


class Hit(NamedTuple):
    name: str
    place: int  # in the ranking by cheap scores
    row: dict[str, Any]


class Search:
    """It holds a name and a few numbers for each photo, and the features of one batch."""

    def __init__(self, store: FeatureStore, folder: Path) -> None:
        self.store, self.folder, self.home = store, folder, home_of(folder)
        catalogue = Catalogue.read(folder)
        if not (store.name in catalogue.models or (self.home / store.name).is_dir()):
            raise PamlError(
                f"{folder}: its index is for other weights or flags "
                f"({'; '.join(catalogue.models.values())}). "
                "Search with those, or run `paml index` with these."
            )
        names, listed = find_photos(folder), catalogue.photos
        self.digests = {n: digest for n in names if n in listed and (digest := listed[n].digest)}
        self.changed = {
            n for n in names if not (n in listed and listed[n].seems_current(folder / n))
        }
        self.gone = listed.keys() - names
        self.missing, self.verified = set[str](), set[str]()

    def run(self, phrases: list[str], top: int, threshold: float | None) -> Grounded:
        ground, names, found = self.store.ground, list[str](), []
        photos = self._read(progress(self.digests, "Searching", "photos"), names)
        prompts, owners = ground.named.prompts(phrases), np.array(ground.named.owners(phrases))
        estimates = np.fromiter(self.store.estimate(photos, prompts), (np.float32, (len(prompts),)))
        thresholds = ground.thresholds(phrases, threshold, all_instances=True)
        for number, phrase in enumerate(phrases):
            own = estimates[:, owners == number].max(1)
            order = np.argsort(-own, kind="stable")
            ranked = [names[place] for place in order]
            found += self._best(phrase, ranked, own[order], top, thresholds[phrase])
        self._warn_of_differences()
        return found

    def _best(
        self, phrase: str, ranked: list[str], estimates: np.ndarray, top: int, least: float
    ) -> Grounded:
        margin = self.store.ground.resize_and_pad.skip_margin or math.inf
        best: list[Hit] = []
        for start in progress(range(0, len(ranked), WINDOWS_AT_ONCE), "Scoring", "batches"):
            least = best[-1].row["score"] if len(best) == top else least
            depth = DEPTH_FACTOR * max((hit.place for hit in best), default=0) + LEAST_DEPTH
            if start >= depth and _logit(estimates[start]) + margin < _logit(least):
                break
            names: list[str] = []
            photos = list(self._read(ranked[start : start + WINDOWS_AT_ONCE], names))
            answers = self.store.find(photos, [phrase], Wanted(least, all_instances=True))
            for place, (name, rows) in enumerate(zip(names, answers, strict=True), start):
                if row := next(filter(_has_area, rows), None):
                    best.append(Hit(name, place, row))
            best.sort(key=lambda hit: (-hit.row["score"], hit.name))
            best = list(islice((hit for hit in best if self._is_same(hit.name)), top))
        return [{"image": str(self.folder / hit.name), **hit.row} for hit in best]

    def _read(self, names: Iterable[str], read: list[str]) -> Iterator[IndexedPhoto]:
        """Each name that yields a photo is added to `read`."""
        for name in names:
            if photo := self.store.read(self.home, self.digests[name]):
                read.append(name)
                yield photo
            else:
                self.missing.add(name)

    def _is_same(self, name: str) -> bool:
        """Only a photo that is to be given has its bytes read."""
        if name not in self.verified:
            if digest_if_readable(self.folder / name) != self.digests[name]:
                self.changed.add(name)
                return False
            self.verified.add(name)
        return True

    def _warn_of_differences(self) -> None:
        kinds = {
            "new or modified": self.changed,
            "gone": self.gone,
            "with missing or damaged features": self.missing - self.changed,
        }
        if counts := [f"{plural(len(own), 'photo')} {kind}" for kind, own in kinds.items() if own]:
            message = "%s differs from its index (%s). Run `paml index` on it."
            logger.warning(message, self.folder, ", ".join(counts))


def _has_area(row: dict[str, Any]) -> bool:
    x0, y0, x1, y1 = row["box"]
    return x0 < x1 and y0 < y1


def _logit(score: float) -> float:
    inside = min(max(float(score), 1e-6), 1 - 1e-6)
    return math.log(inside / (1 - inside))
