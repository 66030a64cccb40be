"""Rows held as columns, so that a million of them are small and are checked all at once."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import limits
from .boxes import Floats, Mask
from .ledger import printable
from .source import Row, normalise_phrase

NO_BOX = (math.nan,) * 4
NO_SIZE = (math.nan,) * 2


@dataclass
class Table:
    photo_names: list[str]  # each photo once; a row with a fault has ""
    photo_index: NDArray[np.int64]  # (rows,) into photo_names
    phrases: list[str]
    sources: list[str]
    boxes: Floats  # (rows, 4) as annotated
    has_box: Mask
    annotated_sizes: Floats  # (rows, 2), NaN where the annotations do not say
    faults: dict[int, str]
    captions: list[str | None]
    members: list[list[float] | None]
    generated: list[bool]
    is_background: Mask
    orientations: NDArray[np.int8]  # (rows,) the EXIF turn that each box still needs; 1 is none
    masks: dict[int, Any]  # by row, where they are wanted

    def __len__(self) -> int:
        return len(self.phrases)


def collect(rows: Iterable[Row], with_masks: bool = False) -> Table:
    photos: dict[str, int] = {}
    phrases: list[str] = []
    sources: list[str] = []
    faults: dict[int, str] = {}
    captions: list[str | None] = []
    members: list[list[float] | None] = []
    generated: list[bool] = []
    masks: dict[int, Any] = {}
    photo_index, boxes, has_box, sizes = array("q"), array("d"), array("b"), array("d")
    is_background = array("b")
    for index, row in enumerate(rows):
        if fault := row.fault or _fault(row):
            faults[index] = printable(fault)
        image, phrase, box = ("", "", None) if fault else (row.image, row.phrase, row.box)
        photo_index.append(photos.setdefault(image, len(photos)))
        phrases.append(normalise_phrase(phrase))
        sources.append(printable(row.source))
        captions.append(row.caption)
        members.append(row.members)
        generated.append(row.generated)
        is_background.append(row.is_background)
        boxes.extend(NO_BOX if box is None else box)
        has_box.append(box is not None)
        sizes.extend(row.size or NO_SIZE)
        if with_masks and row.mask:
            masks[index] = row.mask
    return Table(
        photo_names=list(photos),
        photo_index=np.array(photo_index, dtype=np.int64),
        phrases=phrases,
        sources=sources,
        boxes=np.array(boxes).reshape(-1, 4),
        has_box=np.array(has_box, dtype=bool),
        annotated_sizes=np.array(sizes).reshape(-1, 2),
        faults=faults,
        captions=captions,
        members=members,
        generated=generated,
        is_background=np.array(is_background, dtype=bool),
        orientations=np.ones(len(phrases), np.int8),
        masks=masks,
    )


def _fault(row: Row) -> str | None:
    if not row.image:
        return "it names no photo"
    if not isinstance(row.phrase, str) or not row.phrase.strip():
        return "the phrase is empty"
    if len(row.phrase) > limits.PHRASE:
        return f"the phrase has {len(row.phrase):,} characters, and the limit is {limits.PHRASE:,}"
    if len(row.image) > limits.PHOTO_NAME:
        return f"the photo's name has more than {limits.PHOTO_NAME:,} characters"
    if row.size and not all(side == 0 or 1 <= side < 2**31 for side in row.size):
        return "the photo's size, {:g} x {:g}, is not a number of pixels".format(*row.size)
    if row.box is not None and len(row.box) != 4:
        return f"the box should have 4 numbers, but has {len(row.box)}"
    try:
        (row.image + row.phrase).encode()
    except UnicodeEncodeError:
        return "its text is not valid Unicode"
    return None
