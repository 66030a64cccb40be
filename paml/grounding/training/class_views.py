"""Detection data as rows to train on: each is a photo or a tile, with all the boxes in it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ...core.digests import value_digest
from ...data import Corpus
from ...processing.tiles import Window, windows_of
from ...training.sampling import Rows, Sample
from ..evaluation.detection import plain_name
from .class_loss import Truth
from .features import View

VISIBLE = 0.6  # an object with less of its area in a tile is neither a target nor background
# Training adds a class's log prior to its logits, so that a rare class learns higher ones and keeps
# its objects (logit adjustment; Menon and others, 2021).
ADJUSTMENT = 0.7


class ClassViews(Rows):
    """A corpus says that a class is absent from a photo only if it has boxes of that class."""

    def __init__(
        self, corpora: Sequence[Corpus], classes: Sequence[str], sizes: Sequence[int], tiles: bool
    ) -> None:
        self.numbers = {plain_name(name): number for number, name in enumerate(classes)}
        self.boxes: dict[str, dict[tuple[float, ...], None]] = defaultdict(dict)  # by photo
        self.known: dict[str, set[int]] = defaultdict(set)
        photos: dict[str, dict[str, Any]] = {}
        for corpus in corpora:
            rows = corpus.rows.to_list()
            known = {self._number(row) for row in rows if row["box"]}
            for is_crowd, row in [*((0, r) for r in rows), *((1, r) for r in corpus.background)]:
                photos.setdefault(row["image"], row)
                self.known[row["image"]] |= known
                if row["box"] and (number := self._number(row)) in known:
                    self.boxes[row["image"]][*row["box"], number, is_crowd] = None

        self.views: list[View] = []
        self.windows: list[Window] = []
        for turn, (path, row) in enumerate(photos.items()):
            whole, *parts = windows_of(row["width"], row["height"], tiles)
            size = sizes[turn % len(sizes)]
            self.views += [View(path, False, size, tile) for tile in [(), *parts]]
            self.windows += [whole, *parts]
        self.images = [view.path for view in self.views]
        self.sources = [photos[path]["source"] for path in self.images]
        self.by_photo = [[row] for row in range(len(self.views))]
        self.boxes_per_photo = max(1.0, sum(map(len, self.boxes.values())) / len(photos))
        numbers = [int(box[4]) for own in self.boxes.values() for box in own]
        counts = np.bincount(numbers, minlength=len(self.numbers)).clip(1)
        self.log_priors = ADJUSTMENT * np.log(counts / np.median(counts))

    def digest(self) -> str:
        boxes = [list(self.boxes[path]) for path in dict.fromkeys(self.images)]
        return value_digest([list(self.numbers), self.windows, boxes])

    def can_mirror(self, rows: Sequence[int]) -> bool:
        return True

    def view(self, sample: Sample) -> View:
        return self.views[sample.rows[0]]._replace(mirrored=sample.mirrored)

    def labels(self, samples: Sequence[Sample]) -> dict[str, torch.Tensor]:
        """The fields of `Truth`, and `is_known`."""
        columns = zip(*map(self._truth, samples), strict=True)
        padded = [pad_sequence([*map(torch.from_numpy, each)], True) for each in columns]
        known = [self.known[self.images[sample.rows[0]]] for sample in samples]
        is_known = torch.tensor([[n in own for n in self.numbers.values()] for own in known])
        return {**dict(zip(Truth._fields, padded, strict=True)), "is_known": is_known}

    def _truth(self, sample: Sample) -> list[np.ndarray]:
        [row] = sample.rows
        x0, y0, x1, y1 = self.windows[row]
        table = np.array([*self.boxes[self.images[row]]]).reshape(-1, 6)
        whole = (table[:, :4] - [x0, y0, x0, y0]) / [x1 - x0, y1 - y0, x1 - x0, y1 - y0]
        if sample.mirrored:
            whole[:, [0, 2]] = 1 - whole[:, [2, 0]]
        boxes = whole.clip(0, 1)
        visible = (boxes[:, 2:] - boxes[:, :2]).prod(1) / (whole[:, 2:] - whole[:, :2]).prod(1)
        classes = table[:, 4:5] == np.arange(len(self.numbers))
        is_ignored = (visible < VISIBLE) | (table[:, 5] > 0)
        columns = boxes.astype(np.float32), classes.astype(np.float32), is_ignored
        # A row of zeros, since a batch of empty photos would have no target to compare with.
        return [_with_zeros(column[visible > 0]) for column in columns]

    def _number(self, row: dict[str, Any]) -> int:
        return self.numbers.get(plain_name(row["phrase"]), -1)


def _with_zeros(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, np.zeros((1, *rows.shape[1:]), rows.dtype)])
