"""What the model computed on its way from a photo to its boxes, as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from modeling_paml.boxes import grid_side, iou_and_giou, rasterize, to_xyxy

from ...grounding.grounder import Grounder
from ...processing.phrases import Grounded
from .maps import coverage, on_cells, relevance

PATCHES = 8  # shown for a prototype
PATCH_SIZE = 160


class Token(NamedTuple):
    """What a model's tokens are, as the pictures say and draw it."""

    name: str
    legend: str
    around: float  # how much is shown on each side of one, in its own lengths


CELL = Token("patches", "The maps have one value for each patch of the photo.", 1.5)
CANDIDATE = Token(
    "candidate boxes", "A rectangle is a candidate box. Where boxes overlap, the best shows.", 0.15
)


@dataclass(frozen=True)
class Inspection:
    """One photo. Each array has one row a phrase, and is None where the model lacks that part.

    A token is a cell of the grid, or a candidate. Maps are always on cells.

    before, after: f_v and f_disv, (phrases, tokens, hidden).
    relevance: (phrases, cells). attention: the mean of the heads, (phrases, stages, cells).
    stage_boxes_xyxy: in pixels, (phrases, stages, 4).
    distances: from each token to each prototype, (phrases, tokens, prototypes).
    is_real: (tokens,), false on padding. in_box: (phrases, tokens), the overlap with the last box.
    patches: (phrases, tokens), a token's number in the photo, which is the same for each phrase.
    patches_xyxy: (phrases, tokens, 4), in pixels.
    shown: (phrases, cells), the token whose features a cell shows, or -1 for none.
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
    patches: np.ndarray
    patches_xyxy: np.ndarray
    token: Token
    shown: np.ndarray

    def main_prototypes(self, count: int) -> list[int]:
        """Those that are nearest to the most tokens in the boxes, by turns for each phrase."""
        assert self.distances is not None
        nearest, prototypes = self.distances.argmin(-1), self.distances.shape[-1]
        pairs = zip(nearest, self.in_box * self.is_real, strict=True)
        votes = np.array([np.bincount(own, weights, prototypes) for own, weights in pairs])
        ranked = np.argsort(-votes, kind="stable").T.ravel().tolist()
        return [number for number in dict.fromkeys(ranked) if votes[:, number].any()][:count]


class Patch(NamedTuple):
    distance: float
    picture: Image.Image  # the token's part of the photo, with its surroundings
    box_xyxy: np.ndarray  # that part, in the picture
    name: str


@torch.inference_mode()
def inspect(ground: Grounder, photo: Image.Image, phrases: Sequence[str]) -> Inspection:
    encoded, size = ground.encode(photo), (photo.height, photo.width)
    found, outputs = ground.inspect(
        encoded, list(phrases), output_hidden_states=True, output_attentions=True
    )
    before, after, _ = outputs.hidden_states
    distances = None
    if ground.model.config.use_prototypes:
        inheritance = ground.model.inheritance
        distances = torch.cdist(inheritance.expand(after), inheritance.bank.prototypes[None])
    boxes = outputs.stage_boxes.cpu().numpy()
    covered = coverage(outputs)
    attention = torch.cat(outputs.attentions, 2).mean(1).cpu().numpy()
    if covered is None:
        tokens = _cells(ground, photo, outputs, encoded.features.mask)
    else:
        tokens = _candidates(ground, photo, outputs, covered)
    return Inspection(
        photo=photo,
        found=found,
        before=before.cpu().numpy(),
        after=after.cpu().numpy(),
        relevance=relevance(ground, outputs),
        attention=on_cells(attention, covered),
        stage_boxes_xyxy=np.array(
            [ground.resize_and_pad.to_pixels(own, size, size) for own in boxes]
        ),
        distances=None if distances is None else distances.cpu().numpy(),
        **tokens,
    )


def _cells(
    ground: Grounder, photo: Image.Image, outputs: Any, mask: Tensor | None
) -> dict[str, Any]:
    (phrases, count, _), resize_and_pad = outputs.hidden_states[0].shape, ground.resize_and_pad
    side, cells = grid_side(count), np.tile(np.arange(count), (phrases, 1))
    height, width = resize_and_pad.fitted_size(photo.height, photo.width)
    step = np.divide(photo.size, (width, height)) * resize_and_pad.image_size / side
    corners = np.stack([cells % side, cells // side], -1)
    return {
        "is_real": np.ones(count, bool) if mask is None else mask[0].cpu().numpy(),
        "in_box": rasterize(outputs.pred_boxes, side).cpu().numpy(),
        "patches": cells,
        "patches_xyxy": np.concatenate([corners * step, (corners + 1) * step], -1),
        "token": CELL,
        "shown": cells,
    }


def _candidates(
    ground: Grounder, photo: Image.Image, outputs: Any, covered: np.ndarray
) -> dict[str, Any]:
    """Where boxes overlap, a cell shows the one with the best score."""
    boxes, size = outputs.candidate_boxes, (photo.height, photo.width)
    iou, _ = iou_and_giou(to_xyxy(boxes), to_xyxy(outputs.pred_boxes)[:, None])
    claims = np.where(covered > 0.5, outputs.candidate_scores.cpu().numpy()[..., None], -1)
    return {
        "is_real": np.ones(boxes.shape[1], bool),
        "in_box": iou.square().cpu().numpy(),
        "patches": outputs.candidate_tokens.cpu().numpy(),
        "patches_xyxy": ground.resize_and_pad.to_pixels(boxes.cpu().numpy(), size, size),
        "token": CANDIDATE,
        "shown": np.where(claims.max(1) < 0, -1, claims.argmax(1)),
    }


def nearest_patches(
    photos: Iterable[tuple[str, Inspection]],
    prototypes: Sequence[int],
    most_a_photo: int,
) -> dict[int, list[Patch]]:
    """The tokens nearest to each prototype, under whichever phrase brings them nearest."""
    patches: dict[int, list[Patch]] = {number: [] for number in prototypes}
    for name, seen in photos:
        assert seen.distances is not None
        real = [each[:, seen.is_real] for each in (seen.distances, seen.patches, seen.patches_xyxy)]
        distances, numbers, boxes = (each.reshape(-1, *each.shape[2:]) for each in real)
        for prototype, kept in patches.items():
            order = distances[:, prototype].argsort()
            firsts = np.sort(np.unique(numbers[order], return_index=True)[1])
            for token in order[firsts[:most_a_photo]]:
                distance = float(distances[token, prototype])
                if len(kept) < PATCHES or distance < kept[-1].distance:
                    kept.append(Patch(distance, *_cut(seen, boxes[token]), name))
                    kept[:] = sorted(kept, key=lambda patch: patch.distance)[:PATCHES]
    return patches


def _cut(seen: Inspection, box_xyxy: np.ndarray) -> tuple[Image.Image, np.ndarray]:
    """A square around the box, so that nothing is distorted, and the box's place in it."""
    low, high = box_xyxy[:2], box_xyxy[2:]
    side = (1 + 2 * seen.token.around) * max(*(high - low), 1)
    corner = (low + high - side) / 2
    part = np.concatenate([corner, corner + side]).tolist()
    size, resample = (PATCH_SIZE, PATCH_SIZE), Image.Resampling.BICUBIC
    picture = seen.photo.transform(size, Image.Transform.EXTENT, part, resample, fillcolor="white")
    return picture, (box_xyxy - np.tile(corner, 2)) * PATCH_SIZE / side
