"""A phrase is encoded once for all photos, as a photo is for all phrases."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

MOST_PHRASES = 2048  # of five words each, they take 50 MB

Features = TypeVar("Features")
Tokens = tuple[int, ...]


class PhraseCache(Generic[Features]):
    """Keeps the features of the `size` phrases that were last asked for. Threads may share it."""

    def __init__(self, size: int = MOST_PHRASES) -> None:
        self.size = size
        self.kept: OrderedDict[Tokens, Features] = OrderedDict()

    def recall(
        self, phrases: Iterable[Iterable[int]], embed: Callable[[list[Tokens]], Iterable[Features]]
    ) -> list[Features]:
        """`embed` gets each new phrase once, the shortest first."""
        asked = list(map(tuple, phrases))
        recalled = {tokens: self.kept.pop(tokens, None) for tokens in dict.fromkeys(asked)}
        found = {tokens: each for tokens, each in recalled.items() if each is not None}
        new = sorted(recalled.keys() - found.keys(), key=lambda tokens: (len(tokens), tokens))
        found.update(zip(new, embed(new), strict=True))
        self.kept.update(found)
        while len(self.kept) > self.size:
            self.kept.popitem(last=False)
        return [found[tokens] for tokens in asked]
