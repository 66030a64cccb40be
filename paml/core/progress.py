"""Counts in words, aligned tables, and a progress bar for work that turns out to be long."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(
    items: Iterable[Item], description: str, unit: str, total: int | None = None
) -> Iterable[Item]:
    wanted = logging.getLogger(__name__).isEnabledFor(logging.INFO)
    disable = None if wanted else True  # None: shown only on a terminal
    return tqdm(items, description, total, unit=f" {unit}", delay=2, leave=False, disable=disable)


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def align(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "".join(f"  {{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [template.format(*row).rstrip() for row in rows]
