"""CSV as people type it and as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, zip_longest

from ...core.errors import PamlError
from .headers import ROWS_ABOVE_HEADER, Header, Headings, column_names, is_data
from .records import Record, Records
from .text import TextFile

SEPARATORS = ",;\t|"
SWALLOWED_ROW = re.compile(r"[\r\n][^\r\n]*\.(jpe?g|png|webp|bmp|tiff?|gif|avif)\b", re.IGNORECASE)


def read_delimited(text: TextFile, headings: Headings) -> Records:
    """Read the table under the row that is most like a header."""
    found = {each: headings.find(_first_rows(text, each)) for each in SEPARATORS}
    headers = {separator: header for separator, header in found.items() if header}
    if not headers:
        next(_rows(text, ","), None)  # which names a first row that is too long
        raise PamlError(
            f"{text.path.name}: it has no rows. Add a header and a row for each phrase."
        )
    separator = max(headers, key=lambda each: headers[each].rank)
    header = headers[separator]
    names = column_names(header, text.path.name)
    # Where the comma is the decimal mark, spreadsheets separate cells with something else.
    decimal_mark = "." if separator == "," else None
    return Records.of_file(
        text.path, lambda: _records(text, separator, header, names), decimal_mark
    )


def _records(text: TextFile, separator: str, header: Header, names: list[str]) -> Iterator[Record]:
    file_name, width = text.path.name, len(names)
    for number, cells in _rows(text, separator):
        if not is_data(number, cells, header):
            continue
        where = f"{file_name}, row {number}"
        if any("\n" in cell or "\r" in cell for cell in cells):
            _check_quotes(cells, where)
        if any(cells[width:]):
            cells = _join_brackets(cells, separator)
        if len(cells) > len(header.names) and any(cells[width:]):
            fault = (
                f"it has {len(cells)} cells, but the header has {width}; "
                f"put quotes around a value that holds {separator!r}"
            )
            yield Record(where, {}, fault)
        elif len(cells) == 1 < width:
            yield Record(
                where, {}, f"it has only {cells[0][:30]!r}, but the header has {width} cells"
            )
        else:
            yield Record(where, dict(zip_longest(names, cells[:width], fillvalue="")))


def _rows(text: TextFile, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that hold something, numbered as a spreadsheet shows them."""
    number = 0
    with text.open(newline="") as file:
        rows = csv.reader(file, delimiter=separator, skipinitialspace=True)
        try:
            for number, row in enumerate(rows, 1):
                cells = [cell.strip("\ufeff\x1a").strip() for cell in row]
                if any(cells):
                    yield number, cells
        except csv.Error as error:
            raise PamlError(
                f"{text.path.name}, row {number + 1}: {error}. "
                "Shorten the cell, or look for a quote that is never closed."
            ) from None


def _first_rows(text: TextFile, separator: str) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from islice(_rows(text, separator), ROWS_ABOVE_HEADER)
    except PamlError:  # with the wrong separator, quotes pair up wrongly
        return


def _check_quotes(cells: list[str], where: str) -> None:
    if any(map(SWALLOWED_ROW.search, cells)):
        raise PamlError(
            f"{where}: a quote opens here and swallows the rows below. Close or remove it."
        )


def _join_brackets(cells: list[str], separator: str) -> list[str]:
    """Put together a list that was typed without quotes, as in a.jpg,dog,[1,2,3,4]."""
    for start in range(len(cells) - 3):
        if cells[start].startswith(("[", "(")) and cells[start + 3].endswith(("]", ")")):
            return [*cells[:start], separator.join(cells[start : start + 4]), *cells[start + 4 :]]
    return cells
