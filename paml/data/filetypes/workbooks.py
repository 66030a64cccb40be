"""Excel's .xlsx workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from ...core.errors import PamlError
from .. import limits
from ..splits import split_of_folder
from .headers import ROWS_ABOVE_HEADER, Headings, Line, column_names, is_data
from .records import Record, Records

LAST_ROW = 1_048_576  # of Excel's own
ADVICE = 'Save the sheet as "CSV UTF-8".'


def read_workbook(path: Path, headings: Headings) -> Records:
    """Read the sheet that is most like a table, or several if each is named after a split."""
    sheets, hidden = _sheets(path)
    found = {title: headings.find(rows[:ROWS_ABOVE_HEADER]) for title, rows in sheets.items()}
    headers = {title: header for title, header in found.items() if header}
    if not headers:
        raise PamlError(f"{path.name}: it has no rows. Add a header and a row for each phrase.")
    best = max(header.fit for header in headers.values())
    titles = [title for title, header in headers.items() if header.fit == best]
    titles = titles if best == 1 else titles[:1]
    if len(titles) > 1 and not all(map(split_of_folder, titles)):
        raise PamlError(
            f"{path.name}: several sheets hold annotations ({', '.join(titles)}). "
            "Keep one, or name them train, val and test."
        )

    def read() -> Iterator[Record]:
        for title in titles:
            where = f"{path.name}, sheet {title}" if len(headers) > 1 else path.name
            split = {"split": split_of_folder(title)} if len(titles) > 1 else {}
            names = column_names(header := headers[title], where)
            for number, cells in sheets[title]:
                if is_data(number, cells, header):
                    fields = dict(zip_longest(names, cells[: len(names)], fillvalue=""))
                    yield Record(f"{where}, row {number}", split | fields)

    others = (*(title for title in headers if title not in titles), *hidden)
    return Records(path.name, path, path.parent, read, decimal_mark=None, left_out=others)


def _sheets(path: Path) -> tuple[dict[str, list[Line]], list[str]]:
    """The rows that hold something, of each visible sheet, and the titles of the others."""
    with zipfile.ZipFile(path) as archive:
        parts = (each for each in archive.infolist() if not each.filename.startswith("xl/media/"))
        limits.check_unpacked_size(path.name, parts, ADVICE)
    import openpyxl

    sheets: dict[str, list[Line]] = {}
    count = 0
    # Its warnings are about styles and charts. Given a path, it would judge by the suffix.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs state them wrongly
                rows = sheets[sheet.title] = []
                for number, row in enumerate(islice(sheet.values, LAST_ROW), 1):
                    if (count := count + len(row)) > limits.WORKBOOK_CELLS:
                        cause = f"it has more than {limits.WORKBOOK_CELLS:,} cells"
                        raise PamlError(f"{path.name}: {cause}. {ADVICE}")
                    if cells := _cells(row):
                        rows.append((number, cells))
        except PamlError:
            raise
        except Exception:  # a damaged workbook can raise nearly anything
            raise PamlError(f"{path.name}: a damaged workbook. {ADVICE}") from None
    return sheets, [each.title for each in book.worksheets if each.title not in sheets]


def _cells(row: tuple[Any, ...]) -> list[Any]:
    texts = (str(cell).upper() if isinstance(cell, bool) else cell for cell in row)
    cells = [
        cell.strip() if isinstance(cell, str) else "" if cell is None else cell for cell in texts
    ]
    while cells and cells[-1] == "":
        cells.pop()
    return cells
