"""Every instance of every class, scored with COCO's average precision by pycocotools."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...core.digests import value_digest
from ...core.errors import PamlError
from ...core.files import write_json_lines
from ...core.progress import plural
from ...core.provenance import CUSTOM
from ...data import Corpus, ReadOptions, load_corpus
from ...data.held_out import choose_test_split, result_fields, short_names
from ...data.masks import Rle
from ..named_classes import plain_name
from ..results import DetectionResult

MAX_CLASSES = 2000
MAX_DETECTIONS = 100  # of a class in a photo, as COCO counts; with masks, of all classes

Found = Sequence[Any]  # a photo's path, a class, a box in xyxy, its score, and any mask


@dataclass(frozen=True)
class DetectionTruth:
    """classes: each phrase that has a box. Where a photo has no row of one, it is absent there.
    boxes, crowds: a path, a class and a box in xyxy. A detection in a crowd is not counted.
    masks: for each of the boxes and then the crowds, if the corpus has masks.
    """

    corpus: Corpus
    classes: list[str]
    photos: list[str]
    boxes: list[Found]
    crowds: list[Found]
    masks: list[Rle] = field(default_factory=list)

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

        masks: list[Rle] = []

        def boxed(rows: Iterable[dict[str, Any]]) -> list[Found]:
            named = ((row, spellings.get(plain_name(row["phrase"]))) for row in rows if row["box"])
            distinct = {(r["image"], name, *r["box"]): r for r, name in named if name}
            masks.extend(_true_mask(corpus, row) for row in distinct.values() if corpus.masks)
            return [(path, name, box) for path, name, *box in distinct]

        photos = list(dict.fromkeys(row["image"] for row in (*rows, *background)))
        return cls(
            corpus, sorted(spellings.values()), photos, boxed(rows), boxed(background), masks
        )

    def describe(self) -> str:
        title = self.corpus.title
        counts = (
            plural(len(self.boxes), "box", "es"),
            plural(len(self.classes), "class", "es"),
            plural(len(self.photos), "photo"),
        )
        return f"{title}{', a subset' * self.corpus.is_subset}: " + "{} of {} on {}".format(*counts)


def _true_mask(corpus: Corpus, row: dict[str, Any]) -> Rle:
    """A crowd with none fills its box."""
    x0, y0, x1, y1 = box = row["box"]
    mask = corpus.masks.get((row["image"], row["phrase"], *box), [[x0, y0, x1, y0, x1, y1, x0, y1]])
    if isinstance(mask, dict):
        return mask
    return coco_masks.merge(coco_masks.frPyObjects(mask, row["height"], row["width"]))


def best_of_each_photo(found: Iterable[Found]) -> dict[str, list[Found]]:
    """The photos are in order, so that every process has the same."""
    photos: dict[str, list[Found]] = defaultdict(list)
    for row in sorted(found, key=lambda row: (row[0], -row[3])):
        photos[row[0]].append(row)
    return {path: rows[:MAX_DETECTIONS] for path, rows in photos.items()}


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
    """threshold: the score at which F1, precision and recall are measured, if they are.
    masked: those of `found` that have masks, where masks are scored.
    class_thresholds: by name, those that stand in for `threshold`.
    """

    truth: DetectionTruth
    found: Sequence[Found]
    is_training_data: bool = False
    threshold: float | None = None
    masked: Sequence[Found] | None = None
    class_thresholds: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def result(self) -> DetectionResult:
        truth, corpus, names = self.truth, self.truth.corpus, short_names(self.truth.photos)
        scorers = {"": self._scored(self.found, "bbox")}
        if self.masked is not None:
            scorers["mask_"] = self._scored(self.masked, "segm")
        counts = Counter(name for _, name, _ in truth.boxes)
        least = [self.class_thresholds.get(name, self.threshold) for name in truth.classes]
        return DetectionResult(
            **result_fields(corpus, truth.describe(), self.is_training_data),
            count=len(truth.boxes),
            photos=len(truth.photos),
            **_metrics(scorers, slice(None)),
            **({} if self.threshold is None else _at_thresholds(scorers[""], least)),
            threshold=self.threshold,
            per_class={
                name: {**_metrics(scorers, place), "count": counts[name]}
                | ({} if least[place] == self.threshold else {"threshold": least[place]})
                for place, name in enumerate(truth.classes)
            },
            data_digest=value_digest([[names[path], *rest] for path, *rest in truth.boxes]),
        )

    def write_predictions(self, path: Path) -> None:
        names = short_names(self.truth.photos)
        masks = {(*row[:2], *row[2]): {"mask": row[4]} for row in self.masked or ()}
        records = (
            {"image": names[photo], "phrase": phrase, "box_xyxy": box, "score": score}
            | masks.get((photo, phrase, *box), {})
            for photo, phrase, box, score in self.found
        )
        write_json_lines(path, records)

    def _scored(self, found: Sequence[Found], kind: str) -> COCOeval:
        truth = self.truth
        masks: list[Any] = truth.masks or [None] * (len(truth.boxes) + len(truth.crowds))
        true = [(*row, 1.0, m) for row, m in zip([*truth.boxes, *truth.crowds], masks, strict=True)]
        with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
            coco = self._as_coco(true, len(truth.boxes)), self._as_coco(found, len(found))
            scorer = COCOeval(*coco, kind)
            scorer.params.maxDets = [MAX_DETECTIONS]
            scorer.params.areaRng, scorer.params.areaRngLbl = [[0, np.inf]], ["all"]
            scorer.evaluate()
            scorer.accumulate()
        return scorer

    def _as_coco(self, rows: Sequence[Found], num_targets: int) -> COCO:
        """The rows after the targets are crowds."""
        photos = {path: number for number, path in enumerate(self.truth.photos)}
        classes = {name: number for number, name in enumerate(self.truth.classes)}
        annotations = [
            {
                "id": number,  # from 1: pycocotools takes 0 for no match
                "image_id": photos[path],
                "category_id": classes[name],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "iscrowd": int(number > num_targets),
                "score": score,
                "segmentation": mask[0] if mask else None,
            }
            for number, (path, name, (x0, y0, x1, y1), score, *mask) in enumerate(rows, 1)
        ]
        coco = COCO()  # it reads a photo's size, but needs none for masks in RLE
        coco.dataset = {
            "images": [{"id": number, "height": 0, "width": 0} for number in photos.values()],
            "categories": [{"id": number} for number in classes.values()],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco


def _metrics(scorers: dict[str, COCOeval], classes: int | slice) -> dict[str, Any]:
    """scorers: by what their metrics' names start with."""
    means: dict[str, Any] = {}
    for start, scorer in scorers.items():
        precision = scorer.eval["precision"][:, :, classes, 0, 0]  # by IoU, from 0.5, and recall
        means |= {f"{start}ap": precision.mean(), f"{start}ap50": precision[0].mean()}
    return {name: round(100 * float(mean), 2) for name, mean in means.items()}


def _at_thresholds(scorer: COCOeval, thresholds: Sequence[Any]) -> dict[str, Any]:
    """Over all classes together, at an IoU of 0.5."""
    hits = kept = targets = 0
    for each in filter(None, scorer.evalImgs):
        reaches = np.array(each["dtScores"]) >= thresholds[each["category_id"]]
        counts = reaches & ~each["dtIgnore"][0].astype(bool)
        hits += int((counts & (each["dtMatches"][0] > 0)).sum())
        kept += int(counts.sum())
        targets += int((each["gtIgnore"] == 0).sum())
    totals = {"f1": (kept + targets) / 2, "precision": kept, "recall": targets}
    return {name: round(100 * hits / (total or 1), 2) for name, total in totals.items()}
