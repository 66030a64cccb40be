"""A captioner's lexicon, from a list of nouns: every phrase for each, with what it claims."""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from modeling_paml.configuration_oscar import NAME_SETTINGS
from modeling_paml.modeling_oscar import OscarModel
from modeling_paml.oscar_constraints import NOUN, START, VERB
from modeling_paml.oscar_instances import DETAIL, KINDS, OBJECT, PERSON, Queries
from modeling_paml.oscar_lexicon import NONE, PHRASE_PIECES, Claim, Lexicon

from ..core.english import ARTICLES, NUMERALS, indefinite_article, plural

LEXICON_FILE = Path(__file__).parent / "regions" / "lexicon.toml"
COUNTS, LEAST_IN_A_GROUP = (2, 3), 3
COPULA = 2 * VERB  # the role of "is". The links have the bits above it.

Embed = Callable[[Sequence[str]], Tensor]
Said = Iterator[tuple[str, Claim]]


class Entry(NamedTuple):
    query: str
    article: str
    words: list[str]


class Attribute(NamedTuple):
    entry: Entry
    group: str
    margin: float


@dataclass(frozen=True)
class Thing:
    """An entry with its section's settings, which the file explains."""

    entry: Entry
    kind: int
    threshold: float
    margin: float
    bias: float
    overlap: float
    needs: str
    attributes: list[str]
    links: list[str]
    touching: list[str]


class Words:
    """A file that is laid out as LEXICON_FILE is. `numbers` has each thing's, by its first word."""

    def __init__(self, text: str | None = None) -> None:
        lists = tomllib.loads(text or LEXICON_FILE.read_text("utf-8"))
        self.nothing: str = lists["nothing"]
        self.animate_links = _items(lists.get("animate_links", ""))
        self.classes: dict[str, str] = lists.get("classes", {})
        self.places = {name: _items(own) for name, own in lists.get("places", {}).items()}
        self.people = [each for own in lists["people"].values() for each in _entries(own)]
        self.attributes = [
            Attribute(entry, name, group["margin"])
            for name, group in lists["attributes"].items()
            for entry in _entries(group["values"])
        ]
        self.learnt_groups = [k for k, own in lists["attributes"].items() if own.get("is_learnt")]
        self.things = [
            Thing(
                *(entry, KINDS.index(section["kind"]), section["threshold"], section["margin"]),
                *(section.get("bias", 0.0), section.get("overlap", 0.1), section.get("needs", "")),
                *(_items(section.get(key, "")) for key in ("attributes", "links", "touching")),
            )
            for section in lists["things"]
            for entry in _entries(section["names"])
        ]
        self.numbers: dict[str, int] = {}
        for number, thing in enumerate(self.things):
            self.numbers.setdefault(thing.entry.words[0], number)
        links = dict.fromkeys(link for each in self.things for link in each.links + each.touching)
        self.links = {link: COPULA << bit for bit, link in enumerate(links, 1)}

    def members(self, group: str) -> tuple[list[int], list[int]]:
        """The numbers of a group's attributes, and of the things that may have them."""
        return (
            [number for number, each in enumerate(self.attributes) if each.group == group],
            [number for number, each in enumerate(self.things) if group in each.attributes],
        )

    def queries(self, embed: Embed) -> Queries:
        things, attributes = self.things, self.attributes
        groups = [each.group for each in attributes]
        queries = embed([each.entry.query for each in things])
        return Queries(
            queries=queries,
            things=torch.tensor([self.numbers[each.entry.words[0]] for each in things]),
            kinds=torch.tensor([each.kind for each in things]),
            corrections=torch.zeros_like(queries),
            biases=torch.tensor([each.bias for each in things]),
            thresholds=torch.tensor([each.threshold for each in things]),
            margins=torch.tensor([each.margin for each in things]),
            overlaps=torch.tensor([each.overlap for each in things]),
            attribute_queries=embed([each.entry.query for each in attributes]),
            attribute_groups=torch.tensor(list(map(groups.index, groups))),
            attribute_margins=torch.tensor([each.margin for each in attributes]),
        )

    def phrases(self) -> Said:
        yield self.nothing, Claim(NONE, follows=START)
        yield from ((verb, Claim(NONE, role=COPULA, follows=NOUN)) for verb in ("is", "are"))
        for link, role in self.links.items():
            if not self._is_animate(link):
                follows = NOUN if link == "and" else NOUN | VERB | COPULA
                yield link, Claim(NONE, role=role, follows=follows)
        for number in self.numbers.values():
            yield from self._about(number)

    def _about(self, number: int) -> Said:
        thing = self.things[number]
        near, touching = (sum(self.links[k] for k in own) for own in (thing.links, thing.touching))
        plain = Claim(number, self.numbers[thing.needs] if thing.needs else NONE)
        claims = [plain._replace(follows=START | near)] * bool(near)
        claims += [plain._replace(is_touched=True, follows=touching)] * bool(touching)
        said = [(thing.entry, claim) for claim in claims]
        for place, (entry, group, _) in enumerate(self.attributes):
            if group in thing.attributes:
                own = entry if entry.article or _is_verb(entry.words[0]) else _with(entry, thing)
                said += [(own, claim._replace(attribute=place)) for claim in claims]
        for entry in self.people if thing.kind == PERSON else ():
            said.append((entry, claims[0]._replace(needs=self.numbers[entry.query])))

        for entry, claim in said:
            if entry.article or not _is_verb(entry.words[0]):
                yield from _noun_phrases(entry, claim, thing.kind)
            elif not claim.is_touched:
                verb = claim._replace(role=VERB, follows=NOUN | COPULA)
                yield from ((word, verb) for word in entry.words)
        if {"pose", "flight"} & {*thing.attributes}:
            for link in filter(self._is_animate, self.links):
                follows = NOUN | COPULA | VERB * (not _is_verb(link))
                yield link, Claim(number, role=self.links[link], follows=follows)

    def _is_animate(self, link: str) -> bool:
        """Whether it is said only of what moves."""
        return _is_verb(link) or link in self.animate_links


def add_lexicon(model: OscarModel, tokenizer: Any, words: Words, embed: Embed) -> Lexicon:
    """`embed` gives the detector's queries for texts. The model's thresholds become today's."""
    texts, claims = zip(*words.phrases(), strict=True)
    pieces = tokenizer(list(texts), add_special_tokens=False)["input_ids"]
    tables = words.queries(embed)._asdict() | {
        "phrases": torch.tensor([ids + [NONE] * (PHRASE_PIECES - len(ids)) for ids in pieces]),
        "claims": torch.tensor(claims),
        "is_free": torch.zeros(model.config.vocab_size, dtype=torch.bool),
    }
    sizes = {"num_queries": len(words.things), "num_attributes": len(words.attributes)}
    settings = {name: model.config.defaults()[name] for name in NAME_SETTINGS}
    model.config.update(settings | sizes | {"num_phrases": len(texts), "num_names": 0})
    lexicon = model.names = Lexicon(model.config, tables["queries"].shape[1])
    lexicon.load_state_dict(tables)
    return lexicon


def _noun_phrases(entry: Entry, claim: Claim, kind: int) -> Said:
    one = claim._replace(is_bare=kind == OBJECT and claim.attribute == NONE)
    for noun in entry.words:
        if kind == DETAIL or not entry.article:
            yield f"the {noun}", one
        if not entry.article:
            yield noun, one
        elif entry.article != "the":
            several = plural(noun)
            yield f"{indefinite_article(noun)} {noun}", one
            yield several, claim._replace(least=2)
            yield f"a group of {several}", claim._replace(least=LEAST_IN_A_GROUP)
            for count in COUNTS:
                yield f"{NUMERALS[count]} {several}", claim._replace(least=count, is_exact=True)


def _with(adjective: Entry, thing: Thing) -> Entry:
    words = [f"{first} {noun}" for first in adjective.words for noun in thing.entry.words]
    return thing.entry._replace(words=words)


def _is_verb(words: str) -> bool:
    return words.split()[0].endswith("ing")


def _entries(text: str) -> Iterator[Entry]:
    for item in _items(text):
        query, _, said = item.rpartition(": ")
        first, _, rest = said.partition(" ")
        article, words = (first, rest) if first in ARTICLES else ("", said)
        yield Entry(query or said.split("/")[0], article, words.split("/"))


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split("[,\n]", text) if item.strip()]
