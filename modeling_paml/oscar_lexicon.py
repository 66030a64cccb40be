"""The phrases that a captioner may write, and the check of each against what its detector finds."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .configuration_oscar import OscarConfig
from .detector import Tokens
from .oscar_constraints import ANY, NOUN, START, Constraint, Phrase
from .oscar_instances import DETAIL, FAMILIAR, OBJECT, PERSON, Instance, Queries

PHRASE_PIECES = 8
NONE = -1  # in place of a token, a thing or an attribute


class Claim(NamedTuple):
    """A phrase is true if `least` instances of its thing have its attribute.

    needs: another thing that the photo must have, as "a skier" needs skis.
    is_exact: there are no more instances.
    is_touched: the photo's subject touches one, and is named first.
    is_bare: it is one object's name and no more, which the captioner may have to copy.
    role, follows: as in `Phrase`. What is no noun is said of the most prominent instance.
    A noun with no thing is for a photo in which nothing is found that can begin a caption.
    """

    thing: int
    needs: int = NONE
    attribute: int = NONE
    least: int = 1
    is_exact: bool = False
    is_touched: bool = False
    is_bare: bool = False
    role: int = NOUN
    follows: int = ANY


class Lexicon(nn.Module):
    """Fixed tables, which training does not read. It also holds the fields of `Queries`."""

    phrases: Tensor  # token ids, padded with NONE
    claims: Tensor  # of each phrase, the fields of `Claim`
    is_free: Tensor  # whether each token may be written unchecked

    def __init__(self, config: OscarConfig, query_size: int) -> None:
        super().__init__()
        self.config = config
        queries, attributes, phrases = config.num_queries, config.num_attributes, config.num_phrases
        tables = {
            "queries": torch.empty(queries, query_size),
            "things": torch.empty(queries, dtype=torch.int32),
            "kinds": torch.empty(queries, dtype=torch.int32),
            "corrections": torch.empty(queries, query_size),
            "biases": torch.empty(queries),
            "thresholds": torch.empty(queries),
            "margins": torch.empty(queries),
            "overlaps": torch.empty(queries),
            "attribute_queries": torch.empty(attributes, query_size),
            "attribute_groups": torch.empty(attributes, dtype=torch.int32),
            "attribute_margins": torch.empty(attributes),
            "phrases": torch.empty(phrases, PHRASE_PIECES, dtype=torch.int32),
            "claims": torch.empty(phrases, len(Claim._fields), dtype=torch.int32),
            "is_free": torch.empty(config.vocab_size, dtype=torch.bool),
        }
        for name, table in tables.items():
            self.register_buffer(name, table)

    @property
    def asked(self) -> Queries:
        return Queries(*map(self.get_buffer, Queries._fields))

    def forward(self, photo: Tokens) -> Constraint:
        instances = self.asked.instances(photo, self.config)
        things = self.claims.new_tensor([NONE, *(each.thing for each in instances)])
        rows = torch.isin(self.claims[:, :2], things).all(-1)  # its thing, and what that needs
        claims = (Claim(*fields) for fields in self.claims[rows].tolist())
        said = zip(self.phrases[rows].tolist(), claims, strict=True)
        return constraint(instances, said, self.is_free, self.config)


def constraint(
    instances: list[Instance],
    said: Iterable[tuple[list[int], Claim]],
    is_free: Tensor,
    config: OscarConfig,
) -> Constraint:
    """Of what may be `said`, the phrases that are true."""
    names = _names(instances, config)
    found = _believed(instances, names, config)
    true: list[Phrase] = []
    last_resorts: list[Phrase] = []
    for ids, claim in said:
        phrase = Phrase(tuple(each for each in ids if each != NONE), claim.role, claim.follows)
        if claim.thing == NONE:
            (last_resorts if claim.role == NOUN else true).append(phrase)
        elif fitting := _fitting(claim, found.get(claim.thing, [])):
            true.append(_bound(phrase, claim, fitting, names))
    can_begin = any(each.follows & START for each in true)
    return Constraint(true if can_begin else true + last_resorts, names, is_free)


def _fitting(claim: Claim, instances: list[Instance]) -> list[Instance]:
    """Those of its thing's instances that a phrase is about, or none if it is not true."""
    if claim.is_exact and len(instances) > claim.least:
        return []
    own = instances if claim.role == NOUN else instances[:1]
    own = [each for each in own if claim.attribute in {NONE, *each.attributes}]
    if claim.is_touched:
        own = [each for each in own if each.touched_by is not None]
    return [] if len(own) < claim.least else own if claim.least > 1 else own[:1]


def _bound(phrase: Phrase, claim: Claim, about: list[Instance], names: list[int]) -> Phrase:
    regions, first = frozenset(each.region for each in about), about[0]
    if claim.role != NOUN:
        return phrase._replace(after=first.region)
    return phrase._replace(
        regions=regions,
        after=first.touched_by if claim.is_touched else None,
        is_copied=claim.is_bare and first.is_best and first.region in names,
    )


def _names(instances: list[Instance], config: OscarConfig) -> list[int]:
    """The regions that must be named: the first of each confident, prominent thing."""
    has_person = any(each.kind == PERSON for each in instances)
    firsts: dict[int, int] = {}
    for each in instances:
        least = config.name_threshold_with_people if has_person or firsts else config.name_threshold
        is_sure = each.score >= config.sure_threshold and (each.kind < OBJECT or not has_person)
        is_prominent = each.area >= config.name_min_area or is_sure
        if each.kind != DETAIL and each.is_best and each.score >= least and is_prominent:
            firsts.setdefault(each.thing, each.region)
    return list(firsts.values())[: config.max_names]


def _believed(
    instances: list[Instance], names: list[int], config: OscarConfig
) -> dict[int, list[Instance]]:
    """Those that may be named, by thing. Where the captioner only guesses, the detector is sure."""
    least = {OBJECT: config.sure_threshold, DETAIL: config.detail_threshold}
    if any(each.kind <= FAMILIAR for each in instances):
        least = {OBJECT: config.name_threshold_with_people}
    found: dict[int, list[Instance]] = {}
    for each in instances:
        is_name = each.is_best and each.region in names
        if is_name or each.thing in found or each.score >= least.get(each.kind, 0):
            found.setdefault(each.thing, []).append(each)
    return found
