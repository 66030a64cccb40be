"""Average precision on the validation photos, and the calibration that they give."""

from collections import Counter
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm
from transformers import BatchFeature

from modeling_paml.modeling_paml import PamlModel

from ...core.ranks import Ranks
from ...data import Corpus
from ...processing.image_processing_paml import by_photo
from ...processing.processing_paml import PamlProcessor
from ...processing.suppression import Kept, find_instances
from ...processing.tile_merging import Proposals, merge_candidates, place
from ...training.metrics import Metrics
from ..evaluation.detection import Detections, DetectionTruth, plain_name
from ..evaluation.overlap import match_instances
from .calibration import IDENTITY, calibrate, class_shifts, fit_calibration
from .class_views import ClassViews
from .features import cache_photos
from .validation import LEAST_THRESHOLD


class Found(NamedTuple):
    """One photo's candidates, with a row for each class."""

    proposals: Proposals
    kind_embeddings: np.ndarray | None

    def instances(self, threshold: float, demotion: float = 0.0) -> Kept:
        return find_instances(*self.proposals, threshold, demotion, self.kind_embeddings)


Candidates = dict[str, Found]  # by photo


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
        self.truth = DetectionTruth.of(corpus)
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
        """Calibrate the class head, and shift each class's scores so that the model's threshold
        gives it the best F1. The threshold itself stays, since it is every other phrase's too.
        """
        head = model.encoder.class_head
        head.calibration.copy_(torch.tensor(IDENTITY))
        found = self._detect(model, ranks)
        if judged := sorted(ranks.gather(self._judge(found))):
            scores, hits, labels = map(np.array, zip(*judged, strict=True))
            scale, shift = fit_calibration(scores, hits)
            counts = Counter(name for _, name, _ in self.truth.boxes)
            targets = np.array([counts[name] for name in self.names[: self.num_taught]])
            calibrated = calibrate(scores, (scale, shift))
            threshold = self.processor.image_processor.instance_threshold
            shifts = shift + class_shifts(calibrated, hits, labels, targets, threshold)
            head.calibration.copy_(torch.tensor([scale, shifts.mean()]))
            with torch.no_grad():
                head.class_biases += head.class_biases.new_tensor((shifts - shifts.mean()) / scale)
            for own in (each.proposals.scores[: self.num_taught] for each in found.values()):
                own[:] = calibrate(own, (scale, shifts[:, None])) * (own > 0)
        return self._metrics(found, ranks)

    @torch.no_grad()
    def _detect(self, model: PamlModel, ranks: Ranks) -> Candidates:
        fit, views = self.processor.image_processor, self.views
        text = BatchFeature(self.processor.encode_phrases([self.names])).to(model.device)
        del text["photo_index"]
        words = model.eval().encoder.embed_phrases(**text)

        def find(rows: list[int]) -> Found:
            windows, placed = [views.windows[row] for row in rows], []
            for row, window in zip(rows, windows, strict=True):
                photo = self.features.read([views.views[row]]).to(model.device)
                [own] = by_photo(model(**text, phrase_features=words, photo_features=photo), 1)
                placed.append(place(fit, own["candidate_boxes"], own["candidate_scores"], window))
            return Found(merge_candidates(placed, windows), own.get("kind_embeddings"))

        rows: dict[str, list[int]] = {}
        for row, path in enumerate(views.images):
            rows.setdefault(path, []).append(row)
        mine = tqdm(
            ranks.share([*rows.items()]), "Validating", leave=False, disable=not ranks.is_main
        )
        return {path: find(own) for path, own in mine}

    def _judge(self, found: Candidates) -> list[tuple[float, bool, int]]:
        """Each instance's score, whether it is a hit, and its class."""
        judged: list[tuple[float, bool, int]] = []
        for path, candidates in found.items():
            kept = candidates.instances(LEAST_THRESHOLD)
            for label in set(kept.labels[kept.labels < self.num_taught].tolist()):
                targets = [box[:4] for box in self.views.boxes[path] if box[4:] == (label, 0)]
                is_own = kept.labels == label
                hits = match_instances(kept.boxes_xyxy[is_own], targets, (np.inf, np.inf))
                judged += zip(kept.scores[is_own].tolist(), hits, repeat(label))
        return judged

    def _metrics(self, found: Candidates, ranks: Ranks) -> DetectionMetrics:
        threshold, rows = self.processor.image_processor.instance_threshold, []
        for path, candidates in found.items():
            kept = (column.tolist() for column in candidates.instances(0, threshold))
            named = ((path, self.names[n], box, score) for n, box, score in zip(*kept, strict=True))
            rows += [row for row in named if row[1] in self.truth.classes]
        result = Detections(self.truth, ranks.gather(rows)).result
        return DetectionMetrics(result.ap, result.ap50, threshold)
