"""Read another tool's predictions, and pair them with the targets."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, takewhile
from pathlib import Path

import numpy as np

from ...core.errors import PamlError
from ...core.progress import plural
from ...core.records import naming_damage
from ...data.boxes import to_xyxy
from ...data.checks import MEANINGS, MISFIT_FRACTION, are_fractions, show_box
from ...data.filetypes.records import Record, Records
from ...data.readers import recognise
from ...data.readers.columns import find_columns
from ...data.readers.own import OwnData
from ...data.source import Row
from .overlap import box_ious
from .targets import Targets

logger = logging.getLogger(__name__)

CLEARLY_BETTER = 0.15  # in mean IoU
SUSPECT_SHARE = 0.2  # of boxes that reach far outside their photos
FORMAT = "Predictions are rows of image, phrase and box, as JSON Lines, CSV or Parquet."

Question = tuple[str, str]  # a photo's name, and a phrase


def read_predictions(
    path: Path, targets: Targets, encoding: str | None = None
) -> list[list[float] | None]:
    """Return a pixel xyxy box for each target, or None where the tool says that it has none."""
    with naming_damage(path, FORMAT):
        rows, layout = _read_rows(path, encoding)
    paired = _pair(rows, targets, path.name)
    answered = [index for index, row in enumerate(paired) if row.box is not None]
    if not answered:
        raise PamlError(f"{path.name}: none of its predictions has a box. {FORMAT}")

    written = np.array([paired[index].box for index in answered])
    truth_xyxy, sizes = targets.boxes_xyxy[answered], targets.sizes[answered]
    drawn_at = np.array([paired[index].size or targets.sizes[index] for index in answered])
    if are_fractions(written).mean() > 0.5:
        raise PamlError(f"{path.name}: its boxes are fractions of the photo. Give them in pixels.")
    readings = {
        name: to_xyxy(written, name, sizes) * np.tile(sizes / drawn_at, 2) for name in MEANINGS
    }
    if doubt := _doubt(readings, layout, truth_xyxy, sizes):
        logger.warning("%s: %s", path.name, doubt)
    boxes_xyxy = dict(zip(answered, readings[layout].tolist(), strict=True))
    return [boxes_xyxy.get(index) for index in range(len(targets))]


def _read_rows(path: Path, encoding: str | None) -> tuple[list[Row], str]:
    """Predictions are read as own data is, so the same file types and column names work."""
    if not path.is_file():
        raise PamlError(f"{path}: no such file. {FORMAT}")
    source = recognise(path, encoding=encoding)
    if not isinstance(source, OwnData):
        raise PamlError(f"{path.name}: this is a corpus's own format. {FORMAT}")
    records = source.records
    rows = list(OwnData(replace(records, read=lambda: _allow_no_box(records))).rows(None))
    for row in rows:
        if fault := row.fault or _fault(row, source.box_format):
            raise PamlError(f"{row.source}: {fault}.")
    return rows, source.box_format


def _allow_no_box(records: Records) -> Iterator[Record]:
    """An empty box is a fault in annotations. Here it says that the tool found nothing."""
    for record in records.read():
        try:
            columns = find_columns(tuple(record.fields))
        except ValueError:  # the reader names it
            yield record
            continue
        is_empty = all(record.fields[name] in (None, "", []) for name in columns.box)
        marked = {**record.fields, columns.no_target or "no_target": is_empty}
        yield record._replace(fields=marked)


def _fault(row: Row, layout: str) -> str | None:
    if row.box is None:
        return None
    box = np.array(row.box)
    if len(box) != 4 or not np.isfinite(box).all():
        return f"box {show_box(box)} is not four finite numbers. Give one box, or null for none"
    if row.size and not all(0 < side < np.inf for side in row.size):
        return "the photo's size is not two numbers above 0"
    if layout == "xyxy" and (box[2:] < box[:2]).any():
        return f"box {show_box(box)} has its corners swapped. {_advice('xywh')}"
    if layout != "xyxy" and (box[2:] < 0).any():
        return f"box {show_box(box)} has a negative width or height"
    return None


def _pair(rows: list[Row], targets: Targets, file_name: str) -> list[Row]:
    """Find each target's prediction by its photo and phrase."""
    questions = list(zip(targets.names, map(_tidy, targets.phrases), strict=True))
    asked, photos = Counter(questions), _Photos(targets)
    given: dict[Question, list[Row]] = defaultdict(list)
    extra: list[Row] = []
    for row in rows:
        question = photos.find(row), _tidy(row.phrase)
        (given[question] if question in asked else extra).append(row)

    if missing := [index for index, question in enumerate(questions) if question not in given]:
        name, phrase = questions[missing[0]]
        stray = f" {extra[0].source} matches no photo and phrase of the data." if extra else ""
        raise PamlError(
            f"{file_name}: it has no prediction for {len(missing):,} of "
            f"{plural(len(targets), 'phrase')}, the first being {phrase!r} on {name} "
            f"({targets.sources[missing[0]]}).{stray} Give a row for each, with a box of null "
            "where the tool found nothing."
        )
    if extra:
        logger.warning(
            "%s left out, with no box in the data to score against (first: %s)",
            plural(len(extra), "prediction"),
            extra[0].source,
        )
    _check_repeats(given, asked)
    answers = {question: cycle(repeats) for question, repeats in given.items()}
    return [next(answers[question]) for question in questions]


def _check_repeats(given: dict[Question, list[Row]], asked: Counter[Question]) -> None:
    """A photo can have one phrase several times, as Flickr30K's five captions often do."""
    differing = []
    for question, (first, *others) in given.items():
        if other := next((r for r in others if (r.box, r.size) != (first.box, first.size)), None):
            if len(given[question]) != asked[question]:
                raise PamlError(
                    f"{other.source}: another box for {other.phrase!r} on {other.image}, after "
                    f"{first.source}. Keep only the tool's best box for each phrase."
                )
            differing.append(other.source)
    if differing:
        logger.warning(
            "where a photo has one phrase several times, its different predictions are "
            "paired with the data's rows in order (%s, first: %s)",
            plural(len(differing), "case"),
            differing[0],
        )


class _Photos:
    """Another tool keeps its photos in other folders, so paths are compared from their ends."""

    def __init__(self, targets: Targets) -> None:
        self.by_file_name: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for name, path in dict(zip(targets.names, targets.paths, strict=True)).items():
            parts = _backwards(path)
            self.by_file_name[parts[0]][name] = parts

    def find(self, row: Row) -> str:
        """The name of a prediction's photo among the targets, or "" if it is none of them."""
        parts = _backwards(row.image)
        namesakes = self.by_file_name.get(parts[0], {})
        if row.image in namesakes:
            return row.image
        shared = {name: _shared_parts(parts, other) for name, other in namesakes.items()}
        longest = max(shared.values(), default=0)
        best = [name for name, length in shared.items() if length == longest]
        if len(best) > 1:
            raise PamlError(
                f"{row.source}: {row.image} could be {best[0]} or {best[1]}. Give its folder too."
            )
        return best[0] if best else ""


def _doubt(
    readings: dict[str, np.ndarray], layout: str, truth_xyxy: np.ndarray, sizes: np.ndarray
) -> str | None:
    """What suggests that the boxes do not mean what they were read as."""
    if np.allclose(readings[layout], truth_xyxy):
        return "its boxes are the true ones. Check that its box column holds the predictions."
    fit = box_ious(readings[layout], truth_xyxy, sizes).mean()
    for name, boxes_xyxy in readings.items():
        fits_better = box_ious(boxes_xyxy, truth_xyxy, sizes).mean() > fit + CLEARLY_BETTER
        if fits_better and _share_outside(boxes_xyxy, sizes) <= SUSPECT_SHARE:
            return f"its boxes are read as {layout}, but fit far better as {name}. {_advice(name)}."
    if (outside := _share_outside(readings[layout], sizes)) > SUSPECT_SHARE:
        return (
            f"{outside:.0%} of its boxes reach far outside their photos. If the tool saw another "
            "size, give that in the columns image_width and image_height."
        )
    return None


def _share_outside(boxes_xyxy: np.ndarray, sizes: np.ndarray) -> float:
    limits = np.tile(sizes, 2)
    overhang = np.abs(boxes_xyxy - boxes_xyxy.clip(0, limits))
    return float((overhang > MISFIT_FRACTION * limits).any(axis=1).mean())


def _advice(layout: str) -> str:
    return f"If these are {MEANINGS[layout]}, call the column box_{layout}"


def _backwards(path: str) -> list[str]:
    return _tidy(path).replace("\\", "/").split("/")[::-1]


def _shared_parts(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
