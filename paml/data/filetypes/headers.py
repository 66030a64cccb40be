"""Rows of cells, as in CSV and workbooks: which is the header, and what it calls each column."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ...core.errors import PamlError
from .. import limits
from ..layout import photo_suffix

ROWS_ABOVE_HEADER = 50
NUMBERS = re.compile(r"[\s\[(+-]*+\d[\s\d.,;|()\[\]eE+-]*+")

Line = tuple[int, list[Any]]  # a row's number, as a spreadsheet shows it, and its cells


class Header(NamedTuple):
    """fit: how much of a whole header it is, 0 to 1. row: its number, or 0 if there is none."""

    fit: float
    row: int
    cells: list[str]
    names: list[str]

    @property
    def rank(self) -> tuple[float, int, int]:
        return self.fit, -self.row, len(self.cells)


class Headings(NamedTuple):
    """rate: gives a row's `Header.fit`. given: the user's names for the columns, in order."""

    rate: Callable[[Sequence[str]], float]
    given: Sequence[str] = ()

    def find(self, first_rows: Iterable[Line]) -> Header | None:
        rows = [(number, list(map(str, cells))) for number, cells in first_rows]
        if self.given and rows:
            return self._over(rows)
        found = (Header(self.rate(cells[: limits.COLUMNS]), n, cells, cells) for n, cells in rows)
        return max(found, key=lambda header: header.rank, default=None)

    def _over(self, rows: list[tuple[int, list[str]]]) -> Header:
        """The given names replace whatever stands above the first row that holds data."""
        start = next((i for i, (_, cells) in enumerate(rows) if _holds_data(cells)), 0)
        number, cells = rows[start - 1] if start else (0, [])
        fit = sum(len(each) >= len(self.given) for _, each in rows) / len(rows)
        return Header(fit * (1 + _names_a_photo(rows[start][1])) / 2, number, cells, [*self.given])


def column_names(header: Header, file_name: str) -> list[str]:
    """A name that comes again is padded, so that it does not hide the first column."""
    if header.cells == header.names and header.fit < 1 and _names_a_photo(header.cells):
        raise PamlError(
            f"{file_name}: it has no header. Add one, or name its columns in order, "
            "as in --columns image,x0,y0,x1,y1,phrase."
        )
    width = max(index for index, name in enumerate(header.names, 1) if name)
    if width > limits.COLUMNS:
        raise PamlError(f"{file_name}: {limits.TOO_WIDE}.")
    seen: set[str] = set()
    names = []
    for name in header.names[:width]:
        names.append(name + " " * (name in seen))
        seen.add(name)
    return names


def is_data(number: int, cells: list[Any], header: Header) -> bool:
    """A header is repeated where files were joined, and has data above it if it was sorted too."""
    if number >= header.row:
        return number > header.row and cells != header.cells
    texts = [str(cell) for cell in cells if cell != ""]
    return len(texts) > max(1, len(header.names) / 2) and _names_a_photo(texts)


def _names_a_photo(cells: list[str]) -> bool:
    return any(map(photo_suffix, cells))


def _holds_data(cells: list[str]) -> bool:
    return _names_a_photo(cells) or any(map(NUMBERS.fullmatch, cells))
