"""Average precision on the validation photos, and the calibration and threshold that they give."""

from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm
from transformers import BatchFeature

from modeling_paml.modeling_paml import PamlModel

from ...core.ranks import Ranks
from ...data import Corpus
from ...processing.processing_paml import PamlProcessor
from ...processing.suppression import find_instances
from ...processing.tile_merging import Proposals, merge_candidates, place
from ...training.metrics import Metrics
from ..evaluation.detection import Detections, DetectionTruth, plain_name
from ..evaluation.overlap import match_instances
from .calibration import IDENTITY, best_threshold, calibrate, fit_calibration
from .class_views import ClassViews
from .features import cache_photos
from .validation import LEAST_THRESHOLD

Candidates = dict[str, Proposals]  # by photo, with a row for each class


@dataclass(frozen=True)
class DetectionMetrics(Metrics):
    MEASURE = "AP50"

    ap: float
    ap50: float
    threshold: float

    @property
    def rank(self) -> tuple[float, float]:
        return self.ap50, self.ap

    @property
    def by_name(self) -> dict[str, float]:
        return {"AP": self.ap, "AP50": self.ap50}

    def __str__(self) -> str:
        return f"AP {self.ap:.2f}, AP50 {self.ap50:.2f}, threshold {self.threshold:g}"


class ClassValidation:
    """It asks for the model's classes, and for any other that the validation photos have."""

    def __init__(
        self, corpus: Corpus, classes: list[str], processor: PamlProcessor, tiles: bool
    ) -> None:
        self.truth = DetectionTruth.of(corpus, corpus.background)
        self.processor, self.num_taught = processor, len(classes)
        names = {plain_name(name): name for name in [*classes, *self.truth.classes]}
        self.names = list(names.values())
        self.views = ClassViews([corpus], self.names, [processor.image_processor.image_size], tiles)

    def cache(self, model: PamlModel) -> None:
        self.features = cache_photos(model.encoder, self.processor, self.views.views)

    def measure(self, model: PamlModel, ranks: Ranks) -> DetectionMetrics:
        """A model as it stands. Every process must call this, and `tune` too."""
        return self._metrics(self._detect(model, ranks), ranks)

    def tune(self, model: PamlModel, ranks: Ranks) -> DetectionMetrics:
        """Calibrate the class head, and give the processor the threshold with the best F1."""
        stored = model.encoder.class_head.calibration.copy_(torch.tensor(IDENTITY))
        found = self._detect(model, ranks)
        if judged := sorted(ranks.gather(self._judge(found))):
            scores, hits = map(np.array, zip(*judged, strict=True))
            stored.copy_(torch.tensor(calibration := fit_calibration(scores, hits)))
            for own in (each.scores[: self.num_taught] for each in found.values()):
                own[:] = calibrate(own, calibration) * (own > 0)
            targets = sum(name in self.names[: self.num_taught] for _, name, _ in self.truth.boxes)
            threshold = best_threshold(calibrate(scores, calibration), hits, targets)
            self.processor.image_processor.instance_threshold = threshold
        return self._metrics(found, ranks)

    @torch.no_grad()
    def _detect(self, model: PamlModel, ranks: Ranks) -> Candidates:
        fit, views = self.processor.image_processor, self.views
        text = BatchFeature(self.processor.encode_phrases([self.names])).to(model.device)
        del text["photo_index"]
        words = model.eval().encoder.embed_phrases(**text)

        def propose(row: int) -> Proposals:
            photo = self.features.read([views.views[row]]).to(model.device)
            outputs = model(**text, phrase_features=words, photo_features=photo)
            found = outputs.candidate_boxes, outputs.candidate_scores
            boxes_cxcywh, scores = (each.float().cpu().numpy() for each in found)
            return place(fit, boxes_cxcywh, scores, views.windows[row])

        rows: dict[str, list[int]] = {}
        for row, path in enumerate(views.images):
            rows.setdefault(path, []).append(row)
        mine = tqdm(
            ranks.share([*rows.items()]), "Validating", leave=False, disable=not ranks.is_main
        )
        return {
            path: merge_candidates([*map(propose, own)], [views.windows[row] for row in own])
            for path, own in mine
        }

    def _judge(self, found: Candidates) -> list[tuple[float, bool]]:
        """Each instance's score, and whether it is a hit."""
        judged: list[tuple[float, bool]] = []
        for path, candidates in found.items():
            kept = find_instances(*candidates, LEAST_THRESHOLD)
            for label in set(kept.labels[kept.labels < self.num_taught].tolist()):
                targets = [box[:4] for box in self.views.boxes[path] if box[4:] == (label, 0)]
                is_own = kept.labels == label
                hits = match_instances(kept.boxes_xyxy[is_own], targets, (np.inf, np.inf))
                judged += zip(kept.scores[is_own].tolist(), hits, strict=True)
        return judged

    def _metrics(self, found: Candidates, ranks: Ranks) -> DetectionMetrics:
        threshold, rows = self.processor.image_processor.instance_threshold, []
        for path, candidates in found.items():
            kept = (column.tolist() for column in find_instances(*candidates, 0, threshold))
            named = ((path, self.names[n], box, score) for n, box, score in zip(*kept, strict=True))
            rows += [row for row in named if row[1] in self.truth.classes]
        result = Detections(self.truth, ranks.gather(rows)).result
        return DetectionMetrics(result.ap, result.ap50, threshold)
