"""A phrase means a set of boxes, perhaps an empty one. It is scored as in gRefCOCO (Liu, Ding and
Jiang, 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.digests import value_digest
from ...core.files import write_json_lines
from ...core.provenance import CUSTOM
from ...data import Corpus
from ...data.held_out import result_fields, short_names
from ..named_classes import plain_name
from ..results import SetResult
from .overlap import HIT, match_instances
from .protocols import CORPORA
from .scoring import Box


class TargetSet(NamedTuple):
    path: str
    phrase: str
    size: tuple[int, int]
    boxes_xyxy: list[Box]


def target_sets(corpus: Corpus) -> list[TargetSet]:
    """A published corpus may use the same words twice, and means another set each time."""
    sets: dict[Any, TargetSet] = {}
    for number, row in enumerate(corpus.rows.to_list()):
        key = (row["image"], plain_name(row["phrase"])) if corpus.key == CUSTOM else number
        new = TargetSet(row["image"], row["phrase"], (row["width"], row["height"]), [])
        boxes = sets.setdefault(key, new).boxes_xyxy
        if row["box"]:
            low, high = np.reshape(row["box"], (2, 2))
            members = low + np.reshape(row["members"] or [0, 0, 1, 1], (-1, 2, 2)) * (high - low)
            boxes += [box for box in members.reshape(-1, 4).tolist() if box not in boxes]
    return list(sets.values())


@dataclass(frozen=True)
class SetAnswers:
    """found: for each target set, the boxes that reach `threshold`, best first."""

    corpus: Corpus
    targets: Sequence[TargetSet]
    found: Sequence[list[Box]]
    threshold: float
    is_training_data: bool = False

    @cached_property
    def is_exact(self) -> list[bool]:
        """F1 is 1: each target has a box, and there is no other."""
        least = np.nextafter(HIT, 0)  # here an IoU of just 0.5 is a hit
        return [
            len(found) == len(own.boxes_xyxy)
            and all(match_instances(np.array(found), own.boxes_xyxy, own.size, least))
            for own, found in zip(self.targets, self.found, strict=True)
        ]

    @cached_property
    def result(self) -> SetResult:
        corpus = replace(self.corpus, name=CORPORA.get(self.corpus.key, self.corpus.name))
        names = short_names(corpus.photos)
        has_target = np.array([bool(own.boxes_xyxy) for own in self.targets])
        has_box = np.array([bool(found) for found in self.found])
        rows = [[names[own.path], own.phrase, own.boxes_xyxy] for own in self.targets]
        return SetResult(
            **result_fields(corpus, corpus.describe(), self.is_training_data),
            count=len(self.targets),
            photos=len(names),
            no_target=int((~has_target).sum()),
            threshold=self.threshold,
            set_precision=round(100 * float(np.mean(self.is_exact)), 2),
            no_target_accuracy=_percent(~has_box[~has_target]),
            target_accuracy=_percent(has_box[has_target]),
            data_digest=value_digest(rows),
        )

    def write_predictions(self, path: Path) -> None:
        names = short_names(self.corpus.photos)
        records = (
            {"image": names[own.path], "phrase": own.phrase, "boxes_xyxy": found}
            | {"truth_xyxy": own.boxes_xyxy, "is_exact": is_exact}
            for own, found, is_exact in zip(self.targets, self.found, self.is_exact, strict=True)
        )
        write_json_lines(path, records)


def _percent(hits: np.ndarray) -> float | None:
    return round(100 * float(hits.mean()), 2) if len(hits) else None
