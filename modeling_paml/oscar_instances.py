"""What a captioner's detector finds in one photo: things, with their attributes."""

from typing import NamedTuple

import torch
from torch import Tensor

from .boxes import log_area, mutual_overlaps
from .configuration_oscar import OscarConfig
from .detector import Tokens

# The captioner knows people and familiar things well, and describes their surroundings by itself.
KINDS = ("person", "familiar", "object", "detail")
PERSON, FAMILIAR, OBJECT, DETAIL = range(4)
MOST_BOXES = 300


class Instance(NamedTuple):
    thing: int
    kind: int
    region: int  # look-alikes on one box, which the detector cannot tell apart, have the same
    is_best: bool  # of those
    score: float
    area: float
    touched_by: int | None  # the region of the photo's subject, if that touches it
    attributes: set[int]


class Queries(NamedTuple):
    """What the detector is asked. A thing with several queries goes by its first one's place."""

    queries: Tensor
    things: Tensor  # of each query, as are the next six
    kinds: Tensor
    corrections: Tensor  # with the bias, a linear function of its best token's key
    biases: Tensor
    thresholds: Tensor  # the least corrected logit
    margins: Tensor  # how far that may lie behind another thing's on the same box
    overlaps: Tensor  # the subject touches a box if this share of either lies inside the other
    attribute_queries: Tensor
    attribute_groups: Tensor
    attribute_margins: Tensor  # how far a logit must be ahead of the rest of its group

    def instances(
        self, photo: Tokens, config: OscarConfig, familiar_apart: bool = False
    ) -> list[Instance]:
        """The most prominent first. The subject is the first of the earliest kind.

        familiar_apart: a familiar thing may share a box with an object, as a person may.
        """
        logits, tokens, queries = self._detect(photo, config.area_weight)
        if not len(tokens):
            return []
        things, kinds = self.things[queries], self.kinds[queries]
        boxes = photo.boxes_cxcywh[tokens].float()
        inside, around, iou = (each[0] for each in mutual_overlaps(boxes[None]))
        overlaps, leads = inside.maximum(around), logits - logits[:, None]

        is_repeat = (overlaps > config.repeat_overlap).tril(-1) | (leads > config.count_margin)
        is_rival = iou > config.other_tag_iou
        is_beaten = is_rival & _may_beat(kinds, kinds) & (leads > self.margins[queries][:, None])
        is_kept = ~(is_beaten | (is_repeat & (things[:, None] == things))).any(-1)
        sorts = kinds if familiar_apart else kinds.where(kinds != FAMILIAR, OBJECT)
        regions = (is_rival & (sorts[:, None] == sorts) & is_kept).int().argmax(-1)

        scores, areas = logits.sigmoid(), boxes[:, 2:].prod(-1)
        kept = _by_prominence(scores * areas.sqrt(), kinds, is_kept, config.person_ratio)
        subject = kept[kinds[kept].argmin()]
        is_touched = (overlaps[subject] > self.overlaps[queries]) & (regions != regions[subject])
        is_touched &= things != things[subject]
        attributes = self._attributes(photo.keys[tokens[kept]])
        return [
            Instance(
                thing=int(things[row]),
                kind=int(kinds[row]),
                region=int(regions[row]),
                is_best=bool(regions[row] == row),
                score=float(scores[row]),
                area=float(areas[row]),
                touched_by=int(regions[subject]) if is_touched[row] else None,
                attributes=own,
            )
            for row, own in zip(kept.tolist(), attributes, strict=True)
        ]

    def _detect(self, photo: Tokens, area_weight: float) -> tuple[Tensor, Tensor, Tensor]:
        """The logit, token and query of each box that may be an instance, the best first."""
        logits = photo.logits(self.queries)
        logits += (photo.keys[logits.argmax(0)] * self.corrections).sum(-1) + self.biases
        # A small person or object is more often a mistake, and seldom worth a word.
        sizes = area_weight * log_area(photo.boxes_cxcywh)[:, None] * (self.kinds != DETAIL)
        may_beat = _may_beat(torch.arange(len(KINDS), device=logits.device), self.kinds)
        rivals = logits[:, None].where(may_beat, -torch.inf).amax(-1)[:, self.kinds]
        is_found = (logits + sizes >= self.thresholds) & (logits + self.margins >= rivals)
        best = logits[is_found].argsort(descending=True, stable=True)[:MOST_BOXES]
        tokens, queries = is_found.nonzero()[best].unbind(-1)
        return logits[tokens, queries], tokens, queries

    def _attributes(self, keys: Tensor) -> list[set[int]]:
        """The logit for "red hat" is nearly that for "blue hat", but "red" does beat "blue"."""
        logits = keys.float() @ self.attribute_queries.float().T
        is_rival = (self.attribute_groups[:, None] == self.attribute_groups).fill_diagonal_(False)
        is_ahead = logits[..., None] - logits[:, None] >= self.attribute_margins[:, None]
        return [set(own.nonzero()[:, 0].tolist()) for own in (is_ahead | ~is_rival).all(-1)]


def _may_beat(own_kinds: Tensor, other_kinds: Tensor) -> Tensor:
    """Only a detail can lose its box to a detail: a bed may fill the bedroom."""
    return (own_kinds == DETAIL)[:, None] | (other_kinds != DETAIL)


def _by_prominence(
    prominence: Tensor, kinds: Tensor, is_kept: Tensor, person_ratio: float
) -> Tensor:
    """The kept rows in order, without people who are slight beside an object.

    Given a person, the captioner makes them the subject, even the driver of a bus.
    """
    people, objects = ((prominence * is_kept * (kinds == kind)).max() for kind in (PERSON, OBJECT))
    kept = (is_kept & ((kinds != PERSON) | (people >= person_ratio * objects))).nonzero()[:, 0]
    return kept[prominence[kept].argsort(descending=True, stable=True)]


def each_photo(tokens: Tokens) -> list[Tokens]:
    return [Tokens(*fields) for fields in zip(*tokens, strict=True)]
