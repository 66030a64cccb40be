"""A table in a Parquet file or an .xlsx workbook."""

from ..filetypes.arrow import read_parquet
from ..filetypes.workbooks import read_workbook
from ..source import Source
from . import open_candidate
from .candidate import BOTH_UNITS, Candidate, Reader


def recognise(candidate: Candidate) -> Source | None:
    if candidate.head.startswith(b"PAR1"):
        table = read_parquet([candidate.path])
    elif "xl/workbook.xml" in candidate.archived:
        table = read_workbook(candidate.path, candidate.headings)
    else:
        return None
    return open_candidate(candidate.with_table(table))


READER = Reader(recognise, BOTH_UNITS, suffixes=(".xlsx", ".xlsm"))
