"""Accuracy on the validation rows, the bank's use on them, and the score's calibration to them."""

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm import tqdm

from modeling_paml.encoder import cell_mask
from modeling_paml.modeling_paml import PamlModel

from ..batching import batched, prefetch
from ..evaluation.overlap import HIT, accuracy, box_ious
from .batches import Batcher
from .calibration import IDENTITY, fit_calibration
from .figures import GroundingFigures

PHOTOS, PHRASES = 4, 16  # the most in a batch, and for each of its photos
NO_BOX = [np.nan] * 4


@torch.no_grad()
def validate_and_calibrate(
    model: PamlModel, batcher: Batcher, accelerator: Accelerator, workers: int
) -> GroundingFigures:
    """The processes share whole batches, so that no row is repeated as padding."""
    model.encoder.grid_size = model.config.grid_size
    model.eval().scorer.calibration.copy_(torch.tensor(IDENTITY))
    rows = batcher.rows
    batches = list(batched(rows.samples(PHRASES), PHOTOS))
    mine = batches[accelerator.process_index :: accelerator.num_processes]
    hidden = not accelerator.is_local_main_process
    found: list[tuple[int, list[float], float]] = []
    entropies: list[float] = []
    used: set[int] = set()
    prepared = prefetch(batcher, mine, workers)
    for batch, inputs in tqdm(prepared, "Validating", len(mine), leave=False, disable=hidden):
        outputs = model(**inputs.to(accelerator.device))
        results = batcher.processor.post_process_grounded_object_detection(outputs)
        for sample, result in zip(batch, results, strict=True):
            found += zip(
                sample.rows, result["boxes"].tolist(), result["scores"].tolist(), strict=True
            )
        if outputs.neighbours is not None:
            real = _real_cells(inputs, model.config.grid_size)
            used.update(outputs.neighbours[real][..., 0].unique().tolist())
            entropy = torch.special.entr(outputs.neighbour_weights[real]).sum(-1)
            entropies.append(entropy.mean().item())

    order, boxes, scores = zip(*sorted(gather_object(found)), strict=True)
    truth = np.array([rows.boxes_xyxy[row] or NO_BOX for row in order])
    ious = box_ious(boxes, truth, [rows.sizes[row][::-1] for row in order])
    model.scorer.calibration.copy_(torch.tensor(fit_calibration(np.array(scores), ious > HIT)))

    ious, entropies = ious[np.isfinite(truth[:, 0])], gather_object(entropies)
    figures = accuracy(ious), float(ious.mean()), len(ious)
    if not entropies:
        return GroundingFigures(*figures)
    share_used = len(set(gather_object(list(used)))) / model.config.num_prototypes
    return GroundingFigures(*figures, share_used, float(np.exp(np.mean(entropies))))


def _real_cells(inputs: dict[str, torch.Tensor], grid_size: int) -> torch.Tensor | slice:
    if "pixel_mask" not in inputs:
        return slice(None)
    return cell_mask(inputs["pixel_mask"], grid_size)[inputs["photo_index"]]
