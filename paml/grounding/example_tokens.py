"""Run the detector on examples, and mark which of its tokens they are."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from modeling_paml.boxes import iou_and_giou, to_xyxy
from modeling_paml.candidate_encoder import CandidateEncoder

from ..core.errors import PamlError
from ..core.progress import progress
from ..processing.phrases import quote
from ..processing.resize_and_pad import ResizeAndPad
from ..processing.suppression import DUPLICATE_IOU
from .example_views import Example, View, closer_look, count_views, views_of

LEAST_IOU = 0.4  # of an example's box with its token's
NEAR_BEST, IOU_WEIGHT = 0.7, 6.0


class Support(NamedTuple):
    """The tokens of all views. `is_example` and `weights` have a column for each class."""

    photo_features: Tensor
    is_example: Tensor
    weights: Tensor  # little for an example's duplicates, which will be suppressed
    sides: Tensor  # of the token's example, as a share of its view
    is_crop: Tensor


def find_support(
    encoder: CandidateEncoder, fit: ResizeAndPad, examples: Sequence[Example], names: list[str]
) -> tuple[Support, int]:
    """Also return the number of views. A class that is too small to be seen gets a closer look."""
    parts = _look(encoder, fit, examples, names)
    parts += _look(encoder, fit, closer_look(examples, _unseen(parts, names)), names)
    for name in _unseen(parts, names):
        source = next(each.source for each in examples if name in dict(each.boxes))
        raise PamlError(
            f"{source}: the detector sees no object in this example of {quote(name)}. "
            "Give a larger one, or box it more closely."
        )
    return Support(*map(torch.cat, zip(*parts, strict=True))), len(parts)


def mark_tokens(
    encoder: CandidateEncoder, features: Tensor, view: View, names: list[str]
) -> Support:
    """Of the tokens whose boxes fit an example's, its own is the one most like an object."""
    tokens = encoder.unpack(features)
    boxes_xyxy = F.pad(features.new_tensor(view.boxes_xyxy), (0, 0, 0, 1))  # a view may have none
    classes = features.new_tensor([[own == name for name in names] for own in [*view.names, None]])
    iou = iou_and_giou(to_xyxy(tokens.boxes_cxcywh)[:, None], boxes_xyxy)[0]
    merit = (tokens.objectness + IOU_WEIGHT * iou).where(iou > NEAR_BEST * iou.amax(0), -torch.inf)
    is_own = F.one_hot(merit.argmax(0), len(features)).T.float() * (iou.amax(0) > LEAST_IOU)
    is_example = is_own @ classes > 0
    is_duplicate = ((iou > DUPLICATE_IOU).float() @ classes > 0) & ~is_example
    weights = torch.where(is_duplicate, (1 - iou.amax(-1, keepdim=True)).square(), 1)
    sides = is_own @ (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).prod(-1, keepdim=True).sqrt()
    is_crop = torch.full_like(sides, view.is_crop)
    return Support(features, is_example.float(), weights, sides, is_crop)


def _look(
    encoder: CandidateEncoder, fit: ResizeAndPad, examples: Sequence[Example], names: list[str]
) -> list[Support]:
    smallest, parts = fit.at(min(fit.image_sizes or [fit.image_size])), []
    for view in progress(views_of(examples), "Reading examples", "views", count_views(examples)):
        pixels = (smallest if view.is_small else fit).fit([view.picture])["pixel_values"]
        [features] = encoder.embed_photos(torch.from_numpy(pixels).to(encoder.lexicon.names.device))
        parts.append(mark_tokens(encoder, features, view, names))
    return parts


def _unseen(parts: list[Support], names: list[str]) -> list[str]:
    counts = torch.stack([part.is_example.sum(0) for part in parts]).sum(0)
    return [name for name, count in zip(names, counts, strict=True) if not count]
