"""Tell data with captions from data with bounding boxes, where the user has not said which."""

import re
from itertools import islice
from pathlib import Path

from ..core.errors import PamlError
from .options import ReadOptions
from .readers import recognise
from .readers.columns import plain
from .readers.own import OwnData
from .source import Source, reading

ROWS_PROBED = 100
LIKE_A_BOX = re.compile(r".*(box|rect$|coord|region|polygon).*|c?[xy](\d|min|max)?|left|top")


def holds_only_captions(data: str | Path, options: ReadOptions) -> bool:
    """A table whose box has a name that we do not know is faulty, and is not one of captions."""
    if options.box_format or with_sound_rows(data, "phrase", options):
        return False
    source = with_sound_rows(data, "caption", options)
    if isinstance(source, OwnData):
        return not any(LIKE_A_BOX.fullmatch(plain(name)) for name in source.records.first.fields)
    return source is not None


def with_sound_rows(data: str | Path, unit: str, options: ReadOptions) -> Source | None:
    try:
        whole = recognise(data, unit, options.encoding, options.columns)
        with reading(whole.identity.name):
            source, split = whole.narrow(next(iter(whole.splits()), None))
            is_sound = any(not row.fault for row in islice(source.rows(split), ROWS_PROBED))
    except PamlError:
        return None
    return source if is_sound else None
