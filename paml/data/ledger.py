"""The account of all that was left out, or was not taken as it is written."""

from collections import defaultdict
from dataclasses import dataclass

from ..core.progress import plural
from .limits import shorten


@dataclass(frozen=True)
class Note:
    """What became of some things of one kind, and where each is."""

    noun: str
    outcome: str
    is_warning: bool
    places: tuple[str, ...]

    def __str__(self) -> str:
        return f"{plural(len(self.places), self.noun)} {self.outcome} (first: {self.places[0]})"


class Ledger:
    """`paml data check` shows every note. Other commands show only the warnings."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str, bool], list[str]] = defaultdict(list)

    def count(self, noun: str, outcome: str, where: str) -> None:
        """For what is usual in sound data."""
        self._places[noun, outcome, False].append(printable(where))

    def warn(self, noun: str, outcome: str, where: str) -> None:
        """For what the user may not expect."""
        self._places[noun, outcome, True].append(printable(where))

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(Note(*kind, tuple(places)) for kind, places in self._places.items())


def printable(text: str) -> str:
    return shorten(text).encode(errors="replace").decode()
