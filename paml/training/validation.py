"""Accuracy on the validation rows, and how well the bank is used on them."""

from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm import tqdm

from modeling_paml.encoder import cell_mask
from modeling_paml.modeling_paml import PamlModel

from ..evaluation.overlap import accuracy, box_ious
from .batches import Batcher, prefetch

PHOTOS, PHRASES = 4, 16  # the most in a batch, and for each of its photos


@dataclass(frozen=True)
class Validation:
    """prototypes_used: the share that is some token's nearest.
    effective_neighbours: e to the weights' mean entropy, from 1 (one-hot) to k (even).
    """

    accuracy: float
    mean_iou: float
    count: int
    prototypes_used: float | None = None
    effective_neighbours: float | None = None

    def beats(self, other: "Validation | None") -> bool:
        return other is None or (self.accuracy, self.mean_iou) > (other.accuracy, other.mean_iou)

    def __str__(self) -> str:
        text = f"Acc@0.5 {self.accuracy:.2f}%, mean IoU {self.mean_iou:.3f}"
        if self.prototypes_used is None:
            return text
        neighbours = f"{self.effective_neighbours:.1f} effective neighbours"
        return f"{text}, {self.prototypes_used:.0%} of prototypes used, {neighbours}"


@torch.no_grad()
def validate(
    model: PamlModel, batcher: Batcher, accelerator: Accelerator, workers: int
) -> Validation:
    """The processes share whole batches, so that no row is repeated as padding."""
    model.eval()
    rows, samples = batcher.rows, batcher.rows.samples(PHRASES)
    batches = [samples[start : start + PHOTOS] for start in range(0, len(samples), PHOTOS)]
    mine = batches[accelerator.process_index :: accelerator.num_processes]
    hidden = not accelerator.is_local_main_process
    ious: list[float] = []
    entropies: list[float] = []
    used: set[int] = set()
    prepared = prefetch(batcher, mine, workers)
    for batch, inputs in tqdm(prepared, "Validating", len(mine), leave=False, disable=hidden):
        outputs = model(**inputs.to(accelerator.device))
        results = batcher.processor.post_process_grounded_object_detection(outputs)
        for sample, result in zip(batch, results, strict=True):
            truth = [rows.boxes_xyxy[row] for row in sample.rows]
            ious += box_ious(result["boxes"], truth, rows.sizes[sample.rows[0]][::-1]).tolist()
        if outputs.neighbours is not None:
            real = _real_cells(inputs, model.config.grid_size)
            used.update(outputs.neighbours[real][..., 0].unique().tolist())
            entropies.append(
                torch.special.entr(outputs.neighbour_weights[real]).sum(-1).mean().item()
            )

    all_ious, entropies = np.sort(gather_object(ious)), gather_object(entropies)
    scores = accuracy(all_ious), float(all_ious.mean()), len(all_ious)
    if not entropies:
        return Validation(*scores)
    share_used = len(set(gather_object(list(used)))) / model.config.num_prototypes
    return Validation(*scores, share_used, float(np.exp(np.mean(entropies))))


def _real_cells(inputs: dict[str, torch.Tensor], grid_size: int) -> torch.Tensor | slice:
    if "pixel_mask" not in inputs:
        return slice(None)
    return cell_mask(inputs["pixel_mask"], grid_size)[inputs["photo_index"]]
