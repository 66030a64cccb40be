"""Edits to a photo's captions and regions together, which teach a captioner to rely on its tags.

The rules fit plain English, and leave any other caption as it is.
"""

import re
import tomllib
from collections.abc import Sequence
from itertools import cycle, islice, takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch

from modeling_paml.oscar_detector import Regions

from ..noun_phrases import ARTICLES, LINKS, NOUNS_IN_ING, VERBS

NOUNS_FILE = Path(__file__).parent / "nouns.toml"
PLACES = (
    *("in", "on", "at", "near", "next to", "with", "of", "full of", "outside", "inside", "by"),
    *("beside", "under", "down", "through", "along", "across", "over", "against", "parked"),
    *("filled", "covered"),
)
LOOSE_ENDS = LINKS | ARTICLES | {"front"}
CLAUSE_OPENERS = frozenset(("while", "as", "who", "that", "which", "is", "are", ","))
UNCHANGED_PLURALS = "sheep", "deer"


class View(NamedTuple):
    """A photo's captions, and the tag of each of its regions. None leaves a region out."""

    captions: list[str]
    tags: list[str | None]


class Augmentation:
    def __init__(self, tags: Sequence[str], noun_swaps: float, without_people: float) -> None:
        lists = tomllib.loads(NOUNS_FILE.read_text("utf-8"))
        self.tags, self.noun_swaps, self.without_people = tags, noun_swaps, without_people
        self.patterns: dict[str, str] = {}  # of each noun's singular forms
        self.peers: dict[str, list[str]] = {}
        for line in lists["swaps"].splitlines():
            entries = [entry.split("/") for entry in line.split(", ")]
            known = {forms[0]: "|".join(forms) for forms in entries if forms[0] in tags}
            self.patterns |= known
            self.peers |= {noun: list(known) for noun in known}
        self.people = set(re.findall(r"\w+", lists["people"]))
        personal = [*self.people, *lists["personal"].split()]
        self.personal = {*personal, *map(plural, personal)}

    @property
    def words(self) -> list[str]:
        """All that a swap can write."""
        return ["a an", *self.peers, *map(plural, self.peers)]

    def batch(
        self, captions: Sequence[list[str]], regions: Regions, chances: Sequence[Random]
    ) -> tuple[list[list[str]], Regions]:
        """Edit each photo with its own generator. The regions that are left out go last."""
        tags, scores, edited = regions.tags.clone(), regions.scores.clone(), []
        for row, (own, rng) in enumerate(zip(captions, chances, strict=True)):
            names = [self.tags[tag] for tag in tags[row, scores[row] > 0].tolist()]
            photo = self(View(own, [*names]), rng)
            edited.append(photo.captions)
            for place, name in enumerate(photo.tags):
                if name is None:
                    scores[row, place] = 0
                elif name != names[place]:
                    tags[row, place] = self.tags.index(name)
        rows, order = torch.arange(len(tags))[:, None], (scores == 0).argsort(stable=True)
        kept = regions._replace(tags=tags, scores=scores)
        return edited, Regions(*(each[rows, order] for each in kept))

    def __call__(self, photo: View, rng: Random) -> View:
        """The numbers of captions and of regions stay as they are."""
        photo = photo._replace(captions=[caption.lower() for caption in photo.captions])
        for tag in self._nouns(photo):
            if rng.random() < self.noun_swaps:
                photo = self.swap(photo, tag, rng)
        return self.remove_people(photo) if rng.random() < self.without_people else photo

    def remove_people(self, photo: View) -> View:
        """Where a caption goes on to say where a tagged thing is, that part stands for them all."""
        nouns = self._nouns(photo)
        rests = [rest for each in photo.captions if (rest := self._about_a_thing(each, nouns))]
        if not rests or self.people.isdisjoint(photo.tags):
            return photo
        return View(
            list(islice(cycle(rests), len(photo.captions))),
            [None if tag in self.people else tag for tag in photo.tags],
        )

    def swap(self, photo: View, tag: str, rng: Random) -> View:
        """Where a caption says the tag, another noun takes its place in the captions and tags."""
        said = re.compile(rf"\b(an? )?(?<!hot )(?<!teddy )(?:{self.patterns[tag]})(e?s)?\b")
        others = [noun for noun in self.peers[tag] if noun not in photo.tags]
        if not others or not any(map(said.search, photo.captions)):
            return photo
        noun = rng.choice(others)

        def respell(match: re.Match[str]) -> str:
            word = plural(noun) if match[2] else noun
            return with_article(word) if match[1] else word

        return View(
            [said.sub(respell, caption) for caption in photo.captions],
            [noun if each == tag else each for each in photo.tags],
        )

    def _about_a_thing(self, caption: str, nouns: Sequence[str]) -> str | None:
        """From "a man rides his red bike down a hill", "a red bike down a hill"."""
        things, places = "|".join(map(self.patterns.__getitem__, nouns)), "|".join(PLACES)
        adjectives = rf"(?:(?!(?:{'|'.join(LINKS)}) )[a-z]+ ){{0,2}}?"
        phrase = rf"\b(?:an?|the|his|her|their) ({adjectives}(?:{things}) (?:{places}) .+)"
        for start in re.finditer(f"(?={phrase})", caption) if nouns else ():
            words = list(takewhile(_goes_on, re.findall(r"[\w'-]+|,", start[1])))
            while words and words[-1] in LOOSE_ENDS:
                words.pop()
            rest = with_article(" ".join(words))
            if self.personal.isdisjoint(words) and re.fullmatch(phrase, rest):
                return rest
        return None

    def _nouns(self, photo: View) -> list[str]:
        return [tag for tag in dict.fromkeys(photo.tags) if tag in self.patterns]


def plural(noun: str) -> str:
    if noun in UNCHANGED_PLURALS:
        return noun
    if noun.endswith("lf"):
        return noun[:-1] + "ves"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def with_article(words: str) -> str:
    return ("an " if words.startswith(tuple("aeiou")) else "a ") + words


def _goes_on(word: str) -> bool:
    """A verb or a new clause is about the people, so the place ends there."""
    is_verb = word.removesuffix("s") in VERBS or (word.endswith("ing") and word not in NOUNS_IN_ING)
    return not is_verb and word not in CLAUSE_OPENERS
