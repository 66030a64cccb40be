"""JSON Lines, a JSON array, or one JSON document."""

import json
import re
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ...core.errors import PamlError
from .. import limits
from .records import Record, Records
from .text import TextFile

START = re.compile(r"""\s*(\{|\[\s*([{\["\d\]]|$))""")
# JSON below stray text goes to the parser too, so that it names the stray line.
LATER_START = re.compile(r"""\{\s*("\w|$)|\[\s*(\{|$)""")
LINES_PROBED = 50


def is_json(text: TextFile) -> bool:
    with text.open() as file:
        starts = islice(filter(str.strip, iter(lambda: file.readline(4096), "")), LINES_PROBED)
        return bool(START.match(next(starts, ""))) or any(map(LATER_START.match, starts))


def read_json(text: TextFile) -> Records:
    return Records.of_file(text.path, lambda: _records(text))


def _records(text: TextFile) -> Iterator[Record]:
    name = text.path.name
    with text.open() as file:
        lines = (
            _parse_line(line, f"{name}, line {number}")
            for number, line in enumerate(file, 1)
            if line.strip()
        )
        first = next(lines, None)
        if first and not first.fault:
            yield from chain([first], lines)
            return
    try:
        document = _load(text.read())
    except json.JSONDecodeError as error:
        raise PamlError(f"{name}, line {error.lineno}: {_fault(error)}. Mend the file.") from None
    except ValueError as error:
        raise PamlError(f"{name}: {error}. Mend the file.") from None
    for number, value in enumerate(document if isinstance(document, list) else [document], 1):
        yield _record(value, f"{name}, entry {number}")


def parse_json(text: str) -> Any:
    """Raises a ValueError that says what is wrong."""
    try:
        return _load(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is {_fault(error)}") from None


def _parse_line(line: str, where: str) -> Record:
    try:
        return _record(_load(line.lstrip("\ufeff").rstrip()), where)  # where files were joined
    except json.JSONDecodeError as error:
        return Record(where, {}, _fault(error))
    except ValueError as error:
        return Record(where, {}, str(error))


def _load(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise ValueError(limits.TOO_DEEP) from None
    except ValueError:
        digits = sys.get_int_max_str_digits()
        raise ValueError(f"it has a number with more than {digits:,} digits") from None


def _fault(error: json.JSONDecodeError) -> str:
    return f"not valid JSON at column {error.colno} ({error.msg})"


def _record(value: Any, where: str) -> Record:
    if isinstance(value, dict):
        return Record(where, value)
    return Record(where, {}, "not a JSON object with named values")
