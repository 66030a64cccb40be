"""What the model computed on its way from a photo to its boxes, as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from modeling_paml.boxes import grid_side, paint
from processing.phrases import Grounded

from ..inference.torch_grounder import TorchGrounder
from .maps import relevance

PATCHES = 8  # shown for a prototype
AROUND = 1.5  # cells of the photo that are shown on each side of a patch
PATCH_SIZE = 160


@dataclass(frozen=True)
class Inspection:
    """One photo. Each array has one row a phrase, and is None where the model lacks that part.

    before, after: f_v and f_disv, (phrases, cells, hidden).
    relevance: (phrases, cells). attention: the mean of the heads, (phrases, stages, cells).
    stage_boxes_xyxy: in pixels, (phrases, stages, 4).
    distances: from each cell to each prototype, (phrases, cells, prototypes).
    is_real: (cells,), false on padding. in_box: (phrases, cells), the share in the last box.
    """

    photo: Image.Image
    found: Grounded
    before: np.ndarray
    after: np.ndarray
    relevance: np.ndarray | None
    attention: np.ndarray
    stage_boxes_xyxy: np.ndarray
    distances: np.ndarray | None
    is_real: np.ndarray
    in_box: np.ndarray

    def main_prototypes(self, count: int) -> list[int]:
        """Those that are nearest to the most cells in the boxes, by turns for each phrase."""
        assert self.distances is not None
        nearest, prototypes = self.distances.argmin(-1), self.distances.shape[-1]
        pairs = zip(nearest, self.in_box * self.is_real, strict=True)
        votes = np.array([np.bincount(own, weights, prototypes) for own, weights in pairs])
        ranked = np.argsort(-votes, kind="stable").T.ravel().tolist()
        return [number for number in dict.fromkeys(ranked) if votes[:, number].any()][:count]


class Patch(NamedTuple):
    distance: float
    picture: Image.Image  # the cell, with its surroundings
    name: str


@torch.inference_mode()
def inspect(ground: TorchGrounder, photo: Image.Image, phrases: Sequence[str]) -> Inspection:
    features, size = ground.encode(photo).features, (photo.height, photo.width)
    wanted = {"output_hidden_states": True, "output_attentions": True}
    [found], outputs = ground.inspect(features, [list(phrases)], **wanted)
    before, after, _ = outputs.hidden_states
    distances = None
    if (inheritance := ground.model.inheritance) is not None:
        distances = torch.cdist(inheritance.expand(after), inheritance.bank.prototypes[None])
    boxes = outputs.stage_boxes.cpu().numpy()
    is_real = torch.ones(before.shape[1]).bool() if features.mask is None else features.mask[0]
    return Inspection(
        photo=photo,
        found=found,
        before=before.cpu().numpy(),
        after=after.cpu().numpy(),
        relevance=relevance(ground, outputs),
        attention=torch.cat(outputs.attentions, 2).mean(1).cpu().numpy(),
        stage_boxes_xyxy=np.array([ground.fitting.to_pixels(own, size, size) for own in boxes]),
        distances=None if distances is None else distances.cpu().numpy(),
        is_real=is_real.cpu().numpy(),
        in_box=paint(outputs.pred_boxes, grid_side(before.shape[1])).cpu().numpy(),
    )


def nearest_patches(
    ground: TorchGrounder,
    photos: Iterable[tuple[str, Inspection]],
    prototypes: Sequence[int],
    most_a_photo: int,
) -> dict[int, list[Patch]]:
    """The cells nearest to each prototype, under whichever phrase brings them nearest."""
    patches: dict[int, list[Patch]] = {number: [] for number in prototypes}
    for name, seen in photos:
        assert seen.distances is not None
        distances = np.where(seen.is_real[:, None], seen.distances.min(0), np.inf)
        for number, kept in patches.items():
            for cell in distances[:, number].argsort()[: min(most_a_photo, seen.is_real.sum())]:
                distance = float(distances[cell, number])
                if len(kept) < PATCHES or distance < kept[-1].distance:
                    kept.append(Patch(distance, _cut(ground, seen.photo, int(cell)), name))
                    kept[:] = sorted(kept, key=lambda patch: patch.distance)[:PATCHES]
    return patches


def _cut(ground: TorchGrounder, photo: Image.Image, cell: int) -> Image.Image:
    side, fitting = ground.model.config.grid_size, ground.fitting
    height, width = fitting.fitted_size(photo.height, photo.width)
    step = np.divide(photo.size, (width, height)) * fitting.image_size / side
    corner = np.array([cell % side, cell // side])
    box = np.concatenate([(corner - AROUND) * step, (corner + 1 + AROUND) * step])
    size, resample = (PATCH_SIZE, PATCH_SIZE), Image.Resampling.BICUBIC
    return photo.transform(size, Image.Transform.EXTENT, box.tolist(), resample, fillcolor="white")
