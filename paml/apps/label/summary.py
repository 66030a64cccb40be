"""What a run wrote, in numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass
class Summary:
    """boxes: by phrase. photos: or frames. empty: those of them that have no box."""

    boxes: Counter[str]
    unreadable: int
    photos: int = 0
    empty: int = 0

    @classmethod
    def of(cls, phrases: Iterable[str], unreadable: int) -> "Summary":
        return cls(Counter(dict.fromkeys(phrases, 0)), unreadable)

    def add(self, rows: Iterable[dict[str, Any]]) -> None:
        """Count one photo."""
        self.boxes.update(phrases := [row["phrase"] for row in rows])
        self.photos += 1
        self.empty += not phrases
