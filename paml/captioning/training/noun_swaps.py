"""A noun changes in a photo's tags and captions but not in its features, so only the tag tells."""

import re
from collections.abc import Sequence
from pathlib import Path
from random import Random

NOUNS_FILE = Path(__file__).with_name("nouns.txt")
UNCHANGED_PLURALS = "sheep", "deer"


class NounSwaps:
    """It swaps this `share` of the listed nouns that are both tagged and said, in plain English."""

    def __init__(self, tags: Sequence[str], share: float) -> None:
        self.tags, self.share = tags, share
        self.patterns: dict[int, str] = {}  # of a tag's singular forms
        self.peers: dict[int, list[int]] = {}
        for group in read_nouns():
            known = {tags.index(forms[0]): "|".join(forms) for forms in group if forms[0] in tags}
            self.patterns |= known
            self.peers |= {tag: list(known) for tag in known}

    @property
    def words(self) -> list[str]:
        """All that a swap can write."""
        nouns = [self.tags[tag] for tag in self.peers]
        return ["a an", *nouns, *map(_plural, nouns)]

    def __call__(
        self, captions: list[str], tags: list[int], rng: Random
    ) -> tuple[list[str], list[int]]:
        """Edit one photo's captions and the tags of its regions."""
        captions = [caption.lower() for caption in captions]
        for tag in dict.fromkeys(tags):
            if tag not in self.peers or rng.random() >= self.share:
                continue
            said = re.compile(rf"\b(an? )?(?<!hot )(?<!teddy )(?:{self.patterns[tag]})(e?s)?\b")
            others = [other for other in self.peers[tag] if other not in tags]
            if others and any(map(said.search, captions)):
                other = rng.choice(others)
                captions = [_respell(caption, said, self.tags[other]) for caption in captions]
                tags = [other if each == tag else each for each in tags]
        return captions, tags


def read_nouns() -> list[list[list[str]]]:
    """Groups of nouns, each as its tag and then its other forms."""
    lines = (line for line in NOUNS_FILE.read_text("utf-8").splitlines() if line[:1] != "#")
    return [[entry.split("/") for entry in line.split(", ")] for line in lines]


def _respell(caption: str, said: re.Pattern[str], noun: str) -> str:
    def replace(match: re.Match[str]) -> str:
        has_article, is_plural = match.groups()
        article = "an " if noun[0] in "aeiou" else "a "
        return (article if has_article else "") + (_plural(noun) if is_plural else noun)

    return said.sub(replace, caption)


def _plural(noun: str) -> str:
    if noun in UNCHANGED_PLURALS:
        return noun
    if noun.endswith("lf"):
        return noun[:-1] + "ves"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")
