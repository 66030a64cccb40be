"""Model-labelled clothes and colours for the boxes of detection data, and phrases that use them.

The detector labels what it is sure of. A phrase is used only if that settles it for every instance.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import BatchFeature

from modeling_paml.boxes import intersection, iou_and_giou, to_xyxy
from modeling_paml.candidate_encoder import PhotoFeatures
from modeling_paml.modeling_paml import PamlModel

from ...core.english import BASIC_COLOURS, with_article
from ...data import Corpus
from ...training.sampling import Sample
from .batches import Batcher

PERSON, MIN_AREA, MIN_SHARE, MOST_INSTANCES = "person", 0.03, 0.12, 5
TOPS = "shirt", "jacket", "dress"
GARMENTS = *TOPS, "hat", "helmet", "pants", "shorts", "glasses"
WORN, LIKELY_WORN, NOT_WORN = -2.6, -3.8, -4.6  # logits of a garment
COLOURED, NOT_COLOURED, TEMPERATURE = 0.45, 0.04, 0.7  # a colour's share of a softmax
# False colours are drawn about as often as they are true, or the model would doubt the rare ones.
COMMON_COLOURS = {"black": 4, "white": 4, "blue": 4, "red": 3, "brown": 2, "gray": 2, "green": 2}
# A star stands for what is worn or for a colour, and a hash for a class.
WEARING = "the person in *", "a person wearing *", "the person with *"
NOT_WEARING = "the person not wearing *", "the person who is not in *", "a person without *"
BEING, NOT_BEING = ("the * #", "a * #", "the # that is *"), ("the # that is not *",)
FALSE_RATE, DENIED_RATE = 0.35, 0.4

Wordings = tuple[list[str], list[str]]  # that affirm, and that deny


class Fact(NamedTuple):
    """truth: of each box, whether it is so (1), is not (-1), or is unknown (0)."""

    wordings: Wordings
    boxes_cxcywh: Tensor
    truth: list[float]
    weight: float = 1


class AttributeLabels:
    """Adds up to `count` phrases to each sample of detection data, other ones at each step."""

    def __init__(
        self, model: PamlModel, batcher: Batcher, corpora: Sequence[Corpus], count: int
    ) -> None:
        self.encoder, self.batcher, self.count = model.encoder, batcher, count
        self.boxes: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
        for corpus in (corpus for corpus in corpora if corpus.classes and count):
            for row in (row for row in corpus.rows.to_list() if row["box"]):
                self.boxes[row["image"]][row["phrase"].lower()].append(row["box"])
        self.names = sorted({name for own in self.boxes.values() for name in own} - {PERSON})
        worn = [_worn(garment, colour) for colour in ("", *BASIC_COLOURS) for garment in GARMENTS]
        said = [*map(_wearing, [*worn, *BASIC_COLOURS])]
        said += [_being(name, colour) for name in self.names for colour in BASIC_COLOURS]
        made = [phrase for affirmed, denied in said for phrase in (*affirmed, *denied)]
        self.phrases = [*BASIC_COLOURS, *worn, *made] if count else []

    def add_phrases(self, samples: Sequence[Sample], inputs: BatchFeature) -> BatchFeature:
        if not self.count:
            return inputs
        chosen = list(map(self.choose, samples, inputs["photo_features"]))
        targets = [boxes for own in chosen for boxes in own.values()]
        return self.batcher.add_phrases(inputs, list(map(list, chosen)), targets)

    def choose(self, sample: Sample, photo_features: Tensor) -> dict[str, Tensor]:
        """Phrases with their targets. A false one is about something of which a true one is."""
        rng, tokens = Random(f"{sample.seed} attributes"), self.encoder.unpack(photo_features)
        tokens = PhotoFeatures(*(each[tokens.boxes_cxcywh[:, 2] > 0] for each in tokens))
        topics, weights = [], []
        for name, boxes in self._instances(sample).items():
            for facts in (
                self._clothes(boxes, tokens)
                if name == PERSON
                else [self._colours(name, boxes, tokens)]
            ):
                known = [fact for fact in facts if all(fact.truth)]
                if true := [fact for fact in known if max(fact.truth) > 0]:
                    topics.append((true, [fact for fact in known if max(fact.truth) < 0]))
                    weights.append(1 + 8 * any(min(fact.truth) < 0 for fact in true))
        chosen = {}
        for true, false in rng.choices(topics, weights, k=self.count) if topics else ():
            pool = false if false and rng.random() < FALSE_RATE else true
            [fact] = rng.choices(pool, [fact.weight for fact in pool])
            (affirmed, denied), truth = fact.wordings, torch.tensor(fact.truth)
            is_denied = denied and rng.random() < DENIED_RATE * (truth.min() < truth.max()) + 0.15
            phrase = rng.choice(denied if is_denied else affirmed)
            chosen[phrase] = fact.boxes_cxcywh[truth < 0 if is_denied else truth > 0]
        return chosen

    def _instances(self, sample: Sample) -> dict[str, Tensor]:
        """The boxes of each class that is large enough to show its colour."""
        rows, found = self.batcher.rows, {}
        fit, size = self.batcher.processor.image_processor, rows.sizes[sample.rows[0]]
        for name, own in self.boxes.get(rows.images[sample.rows[0]], {}).items():
            [boxes] = fit.to_labels([self.batcher.as_seen(own, sample)], size)
            areas = boxes[:, 2] * boxes[:, 3]
            boxes = boxes[areas > MIN_SHARE * areas.max()]
            if areas.max() > MIN_AREA and len(boxes) <= MOST_INSTANCES:
                found[name] = boxes
        return found

    def _colours(self, name: str, boxes: Tensor, tokens: PhotoFeatures) -> list[Fact]:
        iou, best = iou_and_giou(to_xyxy(boxes)[:, None], to_xyxy(tokens.boxes_cxcywh))[0].max(-1)
        truths = _colour_of(tokens.keys[best], self._colour_queries[name]) * (iou[:, None] > 0.5)
        return _by_colour(lambda colour: _being(name, colour), boxes, truths)

    def _clothes(self, people: Tensor, tokens: PhotoFeatures) -> Iterator[list[Fact]]:
        corners = to_xyxy(tokens.boxes_cxcywh)
        is_on = intersection(to_xyxy(people)[:, None], corners) > 0.8 * intersection(
            corners, corners
        )
        logits = self._garment_queries @ tokens.keys.T + tokens.shifts.T
        logits, best = logits[:, None].where(is_on, -torch.inf).max(-1)  # (garments, people)
        is_own = is_on.sum(0)[best] == 1
        is_worn, is_bare = (logits > WORN) & is_own, logits < NOT_WORN
        queries = (self._colour_queries[garment] for garment in GARMENTS)
        colours = torch.stack(list(map(_colour_of, tokens.keys[best], queries)))

        wears = (is_worn.float() - is_bare.float()).tolist()
        yield [
            Fact(_wearing(_worn(g)), people, t)
            for g, t in zip(GARMENTS, wears, strict=True)
            if g != "shirt"
        ]
        seen = colours * is_worn[..., None]
        truths = torch.where(is_bare[..., None] | ((colours < 0) & is_own[..., None]), -1, seen)
        for number in is_worn.any(1).nonzero()[:, 0].tolist():
            worn, own = partial(_worn, GARMENTS[number]), tokens.boxes_cxcywh[best[number]]
            yield [
                *_by_colour(
                    lambda colour, worn=worn: _wearing(worn(colour)), people, truths[number]
                ),
                *_by_colour(lambda colour, worn=worn: ([worn(colour)], []), own, truths[number]),
            ]
        # "In red" is said of a top, and denied only if no garment has that colour.
        is_other = ((logits > LIKELY_WORN) & is_own)[..., None] & (colours < 0)
        lacks = is_other[: len(TOPS)].any(0) & (seen < 0).eq(is_worn[..., None]).all(0)
        yield _by_colour(_wearing, people, (seen[: len(TOPS)].amax(0) > 0).float() - lacks.float())

    @cached_property
    def _garment_queries(self) -> Tensor:
        return self.batcher.queries(self.encoder, list(map(_worn, GARMENTS)))

    @cached_property
    def _colour_queries(self) -> dict[str, Tensor]:
        """For each kind of thing, each colour with its name plus the colour alone."""
        worn = {garment: [_worn(garment, c) for c in BASIC_COLOURS] for garment in GARMENTS}
        named = {name: [_being(name, c)[0][0] for c in BASIC_COLOURS] for name in self.names}
        queries = partial(self.batcher.queries, self.encoder)
        alone = queries(BASIC_COLOURS)
        return {name: queries(texts) + alone for name, texts in (named | worn).items()}


def _colour_of(keys: Tensor, queries: Tensor) -> Tensor:
    shares = (keys @ queries.T / TEMPERATURE).softmax(-1)
    return (shares > COLOURED).float() - (shares < NOT_COLOURED).float()


def _by_colour(say: Callable[..., Wordings], boxes: Tensor, truths: Tensor) -> list[Fact]:
    pairs = zip(BASIC_COLOURS, truths.T.tolist(), strict=True)
    return [Fact(say(c), boxes, truth, COMMON_COLOURS.get(c, 1)) for c, truth in pairs]


def _worn(garment: str, colour: str = "") -> str:
    return with_article(f"{colour} {garment}".strip())


def _wearing(worn: str) -> Wordings:
    return [t.replace("*", worn) for t in WEARING], [t.replace("*", worn) for t in NOT_WEARING]


def _being(name: str, colour: str) -> Wordings:
    def fill(templates: Sequence[str]) -> list[str]:
        return [template.replace("*", colour).replace("#", name) for template in templates]

    return fill(BEING), fill(NOT_BEING)
