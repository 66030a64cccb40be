"""Classes whose names stand for prompts. The model is asked the prompts, and rows get the name."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..processing.phrases import PhraseWarning, quote


class NamedClass(NamedTuple):
    name: str
    prompts: tuple[str, ...]
    threshold: float | None = None


class NamedClasses:
    """taught: the model's own classes. Such a name is always one of its class's prompts."""

    def __init__(self, classes: Iterable[NamedClass] = (), taught: Collection[str] = ()) -> None:
        known = {plain_name(name): name for name in taught}
        self.classes: dict[str, NamedClass] = {}
        for own in classes:
            if (key := plain_name(own.name)) in known and key not in map(plain_name, own.prompts):
                own = own._replace(prompts=(known[key], *own.prompts))
            self.classes[key] = own

    def names(self, others: Iterable[str]) -> list[str]:
        """Their names, and then the `others` that none of them has as a prompt."""
        taken = {plain_name(prompt) for own in self.classes.values() for prompt in own.prompts}
        left = [name for name in others if plain_name(name) not in taken]
        return [*(own.name for own in self.classes.values()), *left]

    def get(self, phrase: str) -> NamedClass:
        return self.classes.get(plain_name(phrase)) or NamedClass(phrase, (phrase,))

    def prompts(self, phrases: Iterable[str]) -> list[str]:
        return [prompt for phrase in phrases for prompt in self.get(phrase).prompts]

    def owners(self, phrases: Iterable[str]) -> list[int]:
        """The place in `phrases` of each of their `prompts`."""
        return [place for place, phrase in enumerate(phrases) for _ in self.get(phrase).prompts]

    def renamed(self) -> dict[str, tuple[str, ...]]:
        """The prompts of each class that is not simply asked for by its name."""
        return {key: own.prompts for key, own in self.classes.items() if own.prompts != (own.name,)}

    def warn_of_names_within(self, phrases: Sequence[str]) -> None:
        """In "the left worker", the model reads the word, and knows nothing of its prompts."""
        unasked = [key for key, own in self.renamed().items() if key not in map(plain_name, own)]
        for phrase in (each for each in phrases if plain_name(each) not in self.classes):
            for key in unasked:
                if re.search(rf"(?<!\w){re.escape(key)}(?!\w)", plain_name(phrase)):
                    message = f"{quote(phrase)} is read as it stands, without the prompts of"
                    warnings.warn(f"{message} {quote(key)}", PhraseWarning, stacklevel=3)


def plain_name(name: str) -> str:
    """The model ignores letter case and spacing, so classes do too."""
    return " ".join(unicodedata.normalize("NFC", name).lower().split())
