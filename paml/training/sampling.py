"""Which rows each step trains on.

The order is a function of the seed and the step alone. So a resumed run, and a run on any number
of processes, sees the same batches, and no sampler's state needs saving.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np

from ..core.digests import value_digest
from ..core.ranks import Ranks
from ..data import Corpus
from .recipe import Recipe


class Sample(NamedTuple):
    """Some rows of one photo, and the seed of their augmentation, masking or pseudo-labels."""

    rows: list[int]
    seed: str | None = None
    mirrored: bool = False


class Rows:
    """A corpus's columns in memory, with the rows grouped by photo.

    keys: one for each row. Of a photo's rows with equal keys, the first stands for all.
    """

    def __init__(self, corpus: Corpus, keys: Iterable[Hashable] | None = None) -> None:
        self.images: list[str] = corpus.column("image")
        self.texts: list[str] = corpus.column(corpus.unit)
        self.boxes_xyxy: list[list[float] | None] = corpus.column("box")
        self.sizes = list(zip(corpus.column("height"), corpus.column("width"), strict=True))
        self.sources: list[str] = corpus.column("source")

        by_photo: dict[str, dict[Hashable, int]] = defaultdict(dict)
        keyed = enumerate(range(len(self.images)) if keys is None else keys)
        self.firsts = [by_photo[self.images[row]].setdefault(key, row) for row, key in keyed]
        self.by_photo = [list(rows.values()) for rows in by_photo.values()]

    def digest(self) -> str:
        """The same after the data is moved to another folder."""
        return value_digest([self.texts, self.boxes_xyxy, self.sizes, self.by_photo])

    def can_mirror(self, rows: Sequence[int]) -> bool:
        return False

    def samples(self, most_phrases: int, rng: Random | None = None) -> list[Sample]:
        """Deal each photo's rows into as few groups as will do, of even sizes."""
        samples = []
        for rows in self.by_photo:
            rows = rng.sample(rows, len(rows)) if rng else rows
            count = math.ceil(len(rows) / most_phrases)
            samples += [Sample(rows[start::count]) for start in range(count)]
        return samples


class Plan:
    """per_photo: the most rows in a sample. seeded: each sample of each step gets its own seed."""

    def __init__(
        self,
        rows: Rows,
        recipe: Recipe,
        per_photo: int = 1,
        mirror: bool = False,
        seeded: bool = False,
    ) -> None:
        self.rows, self.recipe = rows, recipe
        self.per_photo, self.mirror, self.seeded = per_photo, mirror, seeded
        self.steps_per_epoch = math.ceil(len(rows.samples(per_photo)) / recipe.batch_size)
        steps = max(recipe.min_steps, math.ceil(recipe.epochs * self.steps_per_epoch))
        self.total_steps = recipe.max_steps or steps
        self._epoch = lru_cache(maxsize=1)(self._shuffle)

    def batch(self, step: int) -> list[Sample]:
        """All processes' samples. An epoch's last batch is filled up from its first."""
        epoch, number = divmod(step, self.steps_per_epoch)
        samples, size = self._epoch(epoch), self.recipe.batch_size
        places = range(number * size, (number + 1) * size)
        batch = [samples[place % len(samples)] for place in places]
        if not self.seeded:
            return batch
        seed = self.recipe.seed
        return [sample._replace(seed=f"{seed} {step} {n}") for n, sample in enumerate(batch)]

    def used(self) -> list[Sample]:
        """Every row that the run will see, so that a short run caches no more than it needs."""
        steps = range(min(self.total_steps, self.steps_per_epoch))
        samples = [sample for step in steps for sample in self.batch(step)]
        if self.mirror and self.total_steps > self.steps_per_epoch:
            return [Sample(s.rows, mirrored=side) for s in samples for side in (False, True)]
        return samples

    def validates_after(self, step: int) -> bool:
        """Evenly spread and at the end, but no closer than an epoch or 100 steps."""
        interval = math.ceil(self.total_steps / self.recipe.validations)
        return step == self.total_steps or step % max(interval, min(self.steps_per_epoch, 100)) == 0

    def _shuffle(self, epoch: int) -> list[Sample]:
        rng = Random(f"{self.recipe.seed} {epoch}")
        samples = self.rows.samples(self.per_photo, rng)
        rng.shuffle(samples)
        for number, sample in enumerate(samples if self.mirror else []):
            if number % 2 and self.rows.can_mirror(sample.rows):
                samples[number] = Sample(sample.rows, mirrored=True)
        return samples


def share(batch: Sequence[Sample], passes: int, ranks: Ranks) -> list[list[Sample]]:
    """One process's part of a batch, for each pass of gradient accumulation."""
    parts = np.array_split(np.arange(len(batch)), passes)
    return [[batch[place] for place in ranks.share(part.tolist())] for part in parts]
