"""Every instance of every class, scored with COCO's average precision by pycocotools."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...core.digests import value_digest
from ...core.errors import PamlError
from ...core.files import write_json_lines
from ...core.progress import plural
from ...core.provenance import CUSTOM
from ...data import Corpus, ReadOptions, load_corpus
from ...data.held_out import choose_test_split, result_fields, short_names
from ..results import DetectionResult

MAX_CLASSES = 2000
MAX_DETECTIONS = 100  # of a class in a photo, as COCO counts

Found = Sequence[Any]  # a photo's path, a class, a box in xyxy, and its score


@dataclass(frozen=True)
class DetectionTruth:
    """classes: each phrase that has a box. Where a photo has no row of one, it is absent there.
    boxes, crowds: a path, a class and a box in xyxy. A detection in a crowd is not counted.
    """

    corpus: Corpus
    classes: list[str]
    photos: list[str]
    boxes: list[Found]
    crowds: list[Found]

    @classmethod
    def of(cls, corpus: Corpus) -> "DetectionTruth":
        if corpus.key != CUSTOM:
            raise PamlError(f"{corpus.name}: its phrases are not classes. Leave out --metric.")
        rows, background = corpus.rows.to_list(), corpus.background
        spellings: dict[str, str] = {}  # the model ignores case and spacing, so classes do too
        for row in (row for row in rows if row["box"]):
            spellings.setdefault(plain_name(row["phrase"]), row["phrase"])
        if not 0 < len(spellings) <= MAX_CLASSES:
            raise PamlError(
                f"{corpus.name}: {len(spellings):,} different phrases have a box, and --all takes "
                f"1 to {MAX_CLASSES:,}, since it looks for each in every photo."
            )

        def boxed(rows: Iterable[dict[str, Any]]) -> list[Found]:
            named = ((row, spellings.get(plain_name(row["phrase"]))) for row in rows if row["box"])
            distinct = dict.fromkeys((r["image"], name, *r["box"]) for r, name in named if name)
            return [(path, name, box) for path, name, *box in distinct]

        photos = list(dict.fromkeys(row["image"] for row in (*rows, *background)))
        return cls(corpus, sorted(spellings.values()), photos, boxed(rows), boxed(background))

    def describe(self) -> str:
        title = self.corpus.title
        counts = (
            plural(len(self.boxes), "box", "es"),
            plural(len(self.classes), "class", "es"),
            plural(len(self.photos), "photo"),
        )
        return f"{title}{', a subset' * self.corpus.is_subset}: " + "{} of {} on {}".format(*counts)


def has_classes(corpus: Corpus) -> bool:
    """Where the format does not say, classes recur, and referring expressions mostly do not."""
    phrases = list(map(plain_name, corpus.column("phrase")))
    return corpus.key == CUSTOM and bool(corpus.classes or 2 * len(set(phrases)) <= len(phrases))


def load_detection_truth(
    data: str | Path, split: str | None, options: ReadOptions, corpus: Corpus | None = None
) -> DetectionTruth:
    """corpus: that split, if it is read already."""
    split = choose_test_split(data, split, options)
    return DetectionTruth.of(corpus or load_corpus(data, split, options))


@dataclass(frozen=True)
class Detections:
    """threshold: the score at which F1, precision and recall are measured, if they are."""

    truth: DetectionTruth
    found: Sequence[Found]
    is_training_data: bool = False
    threshold: float | None = None

    @cached_property
    def result(self) -> DetectionResult:
        truth, corpus, names = self.truth, self.truth.corpus, short_names(self.truth.photos)
        scorer = self._scored()
        precision = scorer.eval["precision"][..., 0, 0]  # by IoU, recall and class
        counts = Counter(name for _, name, _ in truth.boxes)
        return DetectionResult(
            **result_fields(corpus, truth.describe(), self.is_training_data),
            count=len(truth.boxes),
            photos=len(truth.photos),
            **_metrics(precision),
            **({} if self.threshold is None else _at_threshold(scorer, self.threshold)),
            per_class={
                name: {**_metrics(precision[:, :, place]), "count": counts[name]}
                for place, name in enumerate(truth.classes)
            },
            data_digest=value_digest([[names[path], *rest] for path, *rest in truth.boxes]),
        )

    def write_predictions(self, path: Path) -> None:
        names = short_names(self.truth.photos)
        records = (
            {"image": names[photo], "phrase": phrase, "box_xyxy": box, "score": score}
            for photo, phrase, box, score in self.found
        )
        write_json_lines(path, records)

    def _scored(self) -> COCOeval:
        truth = self.truth
        with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
            true = self._as_coco(truth.boxes, truth.crowds)
            scorer = COCOeval(true, self._as_coco(self.found), "bbox")
            scorer.params.maxDets = [MAX_DETECTIONS]
            scorer.params.areaRng, scorer.params.areaRngLbl = [[0, np.inf]], ["all"]
            scorer.evaluate()
            scorer.accumulate()
        return scorer

    def _as_coco(self, boxes: Sequence[Found], crowds: Sequence[Found] = ()) -> COCO:
        photos = {path: number for number, path in enumerate(self.truth.photos)}
        classes = {name: number for number, name in enumerate(self.truth.classes)}
        annotations = [
            {
                "id": number,  # from 1: pycocotools takes 0 for no match
                "image_id": photos[path],
                "category_id": classes[name],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "iscrowd": int(number > len(boxes)),
                "score": score[0] if score else 1.0,
            }
            for number, (path, name, (x0, y0, x1, y1), *score) in enumerate([*boxes, *crowds], 1)
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": number} for number in photos.values()],
            "categories": [{"id": number} for number in classes.values()],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco


def _metrics(precision: np.ndarray) -> dict[str, Any]:
    """The first IoU is 0.5."""
    means = {"ap": precision.mean(), "ap50": precision[0].mean()}
    return {name: round(100 * float(mean), 2) for name, mean in means.items()}


def _at_threshold(scorer: COCOeval, threshold: float) -> dict[str, Any]:
    """Over all classes together, at an IoU of 0.5."""
    hits = kept = targets = 0
    for each in filter(None, scorer.evalImgs):
        counts = (np.array(each["dtScores"]) >= threshold) & ~each["dtIgnore"][0].astype(bool)
        hits += int((counts & (each["dtMatches"][0] > 0)).sum())
        kept += int(counts.sum())
        targets += int((each["gtIgnore"] == 0).sum())
    totals = {"f1": (kept + targets) / 2, "precision": kept, "recall": targets}
    percents = {name: round(100 * hits / (total or 1), 2) for name, total in totals.items()}
    return percents | {"threshold": threshold}


def plain_name(phrase: str) -> str:
    return " ".join(phrase.lower().split())
