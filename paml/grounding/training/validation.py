"""Accuracy on the validation rows, the bank's use on them, and the score's calibration to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm import tqdm

from modeling_paml.grid_encoder import cell_mask
from modeling_paml.modeling_paml import PamlModel, PamlOutput

from ...core.batching import batched, prefetch
from ...core.ranks import Ranks
from ...processing.suppression import find_instances
from ...training.metrics import Metrics
from ...training.sampling import Sample
from ..evaluation.overlap import HIT, accuracy, best_iou, match_instances
from .batches import Batcher
from .calibration import (
    FEWEST_ABSENT,
    IDENTITY,
    best_threshold,
    calibrate,
    fit_calibration,
    presence_threshold,
    recalibrate,
)

PHOTOS, PHRASES = 4, 16  # the most in a batch, and for each of its photos
CANDIDATES = "candidate_boxes", "candidate_scores"
LEAST_THRESHOLD = 0.01


@dataclass(frozen=True)
class GroundingMetrics(Metrics):
    """prototypes_used: the share that is some token's nearest.
    effective_neighbours: e to the weights' mean entropy, from 1 (one-hot) to k (even).
    """

    MEASURE = "Acc@0.5"

    accuracy: float
    mean_iou: float
    count: int
    prototypes_used: float | None = None
    effective_neighbours: float | None = None

    @property
    def rank(self) -> tuple[float, float]:
        return self.accuracy, self.mean_iou

    def __str__(self) -> str:
        text = f"Acc@0.5 {self.accuracy:.2f}%, mean IoU {self.mean_iou:.3f}"
        if self.prototypes_used is None:
            return text
        neighbours = f"{self.effective_neighbours:.1f} effective neighbours"
        return f"{text}, {self.prototypes_used:.0%} of prototypes used, {neighbours}"


@torch.no_grad()
def validate_and_calibrate(
    model: PamlModel, batcher: Batcher, accelerator: Accelerator, workers: int
) -> GroundingMetrics:
    """The processes share whole batches, so that no row is repeated as padding."""
    fit, before = batcher.processor.image_processor, model.scorer.calibration.tolist()
    model.eval().scorer.calibration.copy_(torch.tensor(IDENTITY))
    rows = batcher.rows
    batches = list(batched(rows.samples(PHRASES), PHOTOS))
    mine = Ranks.of(accelerator).share(batches)
    hidden = not accelerator.is_local_main_process
    found: list[tuple[int, list[float], float]] = []
    instances: list[tuple[float, bool]] = []
    entropies: list[float] = []
    used: set[int] = set()
    prepared = prefetch(batcher, mine, workers)
    for batch, inputs in tqdm(prepared, "Validating", len(mine), leave=False, disable=hidden):
        outputs = model(**inputs.to(accelerator.device))
        results = batcher.processor.post_process_grounded_object_detection(outputs, threshold=0)
        for sample, result in zip(batch, results, strict=True):
            found += zip(
                sample.rows, result["boxes"].tolist(), result["scores"].tolist(), strict=True
            )
        if outputs.candidate_scores is not None:
            instances += _judge_instances(outputs, batch, batcher)
        if outputs.neighbours is not None:
            real = _real_cells(inputs, model.config)
            used.update(outputs.neighbours[real][..., 0].unique().tolist())
            entropy = torch.special.entr(outputs.neighbour_weights[real]).sum(-1)
            entropies.append(entropy.mean().item())

    order, boxes, scores = zip(*sorted(gather_object(found)), strict=True)
    ious = np.array(
        [
            best_iou(box, rows.targets[row], rows.sizes[row][::-1])
            for row, box in zip(order, boxes, strict=True)
        ]
    )
    calibration = fit_calibration(np.array(scores), ious > HIT)
    model.scorer.calibration.copy_(torch.tensor(calibration))
    counts = np.array([len(rows.targets[row]) for row in order])
    # Where each phrase has one target, nothing shows how many boxes are too many.
    if (instances := sorted(gather_object(instances))) and (counts != 1).any():
        raw, hits = map(np.array, zip(*instances, strict=True))
        fit.instance_threshold = best_threshold(calibrate(raw, calibration), hits, counts.sum())
    if (counts == 0).sum() >= FEWEST_ABSENT:
        fit.threshold = presence_threshold(calibrate(np.array(scores)[counts == 0], calibration))
    elif fit.threshold:
        fit.threshold = recalibrate(fit.threshold, before, calibration)

    ious, entropies = ious[counts > 0], gather_object(entropies)
    metrics = accuracy(ious), float(ious.mean()), len(ious)
    if not entropies:
        return GroundingMetrics(*metrics)
    share_used = len(set(gather_object(list(used)))) / model.config.num_prototypes
    return GroundingMetrics(*metrics, share_used, float(np.exp(np.mean(entropies))))


def _judge_instances(
    outputs: PamlOutput, batch: list[Sample], batcher: Batcher
) -> Iterator[tuple[float, bool]]:
    """Each instance's score, and whether it is a hit. Two phrases here may mean one object, so
    they do not compete.
    """
    rows, fit = batcher.rows, batcher.processor.image_processor
    boxes, scores = (outputs[name].float().cpu().numpy() for name in CANDIDATES)
    for place, row in enumerate(row for sample in batch for row in sample.rows):
        own = fit.to_pixels(boxes[[place]], rows.sizes[row], rows.sizes[row])
        kept = find_instances(own, scores[[place]], LEAST_THRESHOLD)
        hits = match_instances(kept.boxes_xyxy, rows.targets[row], rows.sizes[row][::-1])
        yield from zip(kept.scores.tolist(), hits, strict=True)


def _real_cells(inputs: dict[str, torch.Tensor], config: Any) -> torch.Tensor | slice:
    if config.has_candidates or "pixel_mask" not in inputs:
        return slice(None)
    return cell_mask(inputs["pixel_mask"], config.grid_size)[inputs["photo_index"]]
