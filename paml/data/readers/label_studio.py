"""Label Studio: tasks with their annotations or predictions, in full or as JSON-MIN or CSV."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ..boxes import as_numbers, bounding_box, ellipse_corners, rotated
from ..brushes import read_brush
from ..catalogue import custom
from ..filetypes.json_values import parse_json
from ..filetypes.numbers import parse_number
from ..filetypes.records import Records
from ..layout import photo_suffix
from ..source import Detection, Row, SingleFile, Source, rows_of_table, rows_or_fault
from .candidate import Candidate, Reader
from .coco import stated_size
from .columns import likeness_to_header

Fields = dict[str, Any]

ANSWERS = ("annotations", "completions", "predictions")
GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "points", "rle", "item_index")
NAMING = (
    *("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels"),
    *("labels", "choices", "text"),
)


class Answer(NamedTuple):
    """An annotation or a prediction. `about` has its times and its mark as the ground truth."""

    id: Any
    about: Fields
    results: list[Fields]


@dataclass
class Task:
    where: str
    data: Fields
    annotations: list[Answer] = field(default_factory=list)
    predictions: list[Answer] = field(default_factory=list)
    was_seen: bool = False  # by a person, who may have skipped it


class LabelStudio(SingleFile, Detection):
    box_format = "xyxy-fraction"

    def __init__(self, records: Records) -> None:
        super().__init__(records.origin, custom(records.name))
        self.records = records
        if isinstance(meta := records.first.fields.get("meta"), dict) and "photo_folder" in meta:
            self.check_version(meta.get("format_version"))  # `paml label` made these tasks
            photos = os.path.normpath(self.home / str(meta["photo_folder"]))
            if os.path.isdir(photos):
                self.home = Path(os.path.commonpath([self.home, os.path.dirname(photos)]))

    def objects(self, split: str | None) -> Iterator[Row]:
        tasks: dict[Any, Task] = {}

        def gather(where: str, fields: Fields) -> list[Row]:
            if isinstance(fields.get("data"), dict):
                tasks[where] = _full_task(where, fields)
            else:  # a task has a record for each of its annotations
                key = str(fields.get("id", where)), str(_photos(fields))
                _add_short(tasks.setdefault(key, Task(where, fields)), fields)
            return []

        yield from rows_of_table(self.records, gather)
        self.is_model_labelled = not any(task.was_seen for task in tasks.values())
        answered = []
        for task in tasks.values():
            answers = task.predictions if self.is_model_labelled else task.annotations
            if not answers:
                self.ledger.warn("task", "left out, as skipped or not yet annotated", task.where)
                continue
            if len(answers) > 1:
                outcome = "with several answers, of which the ground truth or the newest is used"
                self.ledger.warn("task", outcome, task.where)
            rows = rows_or_fault(task.where, self._rows, task.data, _best(answers).results)
            answered += [(name, task.where) for name in dict.fromkeys(row.image for row in rows)]
            yield from rows
        self.note_repeats(answered)

    def _rows(self, where: str, data: Fields, results: list[Fields]) -> Iterator[Row]:
        regions: dict[str, Fields] = {}  # a region's shape and its label may be two results
        for result in results:
            if result.keys() & {"x", "points", "rle", "sequence", "vertices"}:
                region = regions.setdefault(str([result.get(key) for key in GEOMETRY]), {})
                region |= {
                    k: v + region.get(k, []) if k in NAMING else v for k, v in result.items()
                }
            else:
                self.ledger.count("result", "left out, as it is no region", where)
        photos = _photos(data)
        if not regions:
            yield from (Row.empty_photo(photo, where) for photo in photos)
        for number, region in enumerate(regions.values(), 1):
            yield from rows_or_fault(f"{where}, region {number}", self._region, region, photos)

    def _region(self, where: str, region: Fields, photos: list[str]) -> Iterator[Row]:
        size = stated_size(region, "original_width", "original_height")
        box, mask = _brush(region, size) if "rle" in region else (_box(region, size), None)
        if box is None:
            outcome = "left out, as it is no rectangle, polygon, ellipse or painted brush mask"
            self.ledger.warn("region", outcome, where)
            return
        if "points" in region:
            mask = [[parse_number(value) / 100 for point in region["points"] for value in point]]
        photo = photos[region.get("item_index") or 0]
        for label in dict.fromkeys(next(filter(None, map(region.get, NAMING)), [""])):
            yield Row(photo, label, box, where, size, mask=mask)


def _full_task(where: str, fields: Fields) -> Task:
    def answer(about: Fields) -> Answer:
        results = [each | (each.get("value") or {}) for each in about["result"]]
        return Answer(about.get("id"), about, results)

    answers = fields.get("annotations") or fields.get("completions") or []
    kept = [each for each in answers if not (each.get("was_cancelled") or each.get("skipped"))]
    # An export gives only the ids of predictions.
    predictions = [each for each in fields.get("predictions") or [] if isinstance(each, dict)]
    annotations = list(map(answer, kept))
    return Task(where, fields["data"], annotations, list(map(answer, predictions)), bool(answers))


def _best(answers: list[Answer]) -> Answer:
    """The ground truth, or else the newest. Exports list answers in either order."""

    def time(answer: Answer) -> float:
        text = answer.about.get("updated_at") or answer.about.get("created_at")
        return datetime.fromisoformat(str(text)).timestamp()

    for key in (lambda answer: parse_number(answer.id), time):  # each sort overrides the last
        with suppress(ValueError, ArithmeticError, OSError):  # a spreadsheet rewrites times
            answers = sorted(answers, key=key)
    truths = [each for each in answers if str(each.about.get("ground_truth")).lower() == "true"]
    return (truths or answers)[-1]


def _add_short(task: Task, fields: Fields) -> None:
    results = _short_results(fields)
    if results or fields.get("annotation_id") or fields.get("annotator"):
        task.was_seen = True
        if str(fields.get("was_cancelled")).lower() != "true":
            task.annotations.append(Answer(fields.get("annotation_id"), fields, results))


def _short_results(fields: Fields) -> list[Fields]:
    values = (_unquoted(value) for value in fields.values())
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, dict) and item.keys() & GEOMETRY]


def _unquoted(value: Any) -> Any:
    """In CSV, the results are JSON in a cell."""
    return parse_json(value) if isinstance(value, str) and value.startswith("[{") else value


def _photos(data: Fields) -> list[str]:
    """The project chooses the key of the photo, or of a list of photos."""
    values = [data["image"]] if "image" in data else list(data.values())
    for value in values:
        names = value if isinstance(value, list) else [value]
        is_text = names and all(isinstance(name, str) for name in names)
        if is_text and (len(values) == 1 or any(map(photo_suffix, names[0].split("?")))):
            return names
    raise ValueError("it names no photo")


def _brush(region: Fields, size: tuple[float, float] | None) -> tuple[list[float] | None, Any]:
    """The box around it and its mask. One that was rubbed out whole has no box."""
    if not size:
        raise ValueError("it is a brush mask, but has no original_width and original_height")
    patch = read_brush(region["rle"], size)
    box = [value / side for value, side in zip(patch.window, size * 2, strict=True)]
    return box if patch.pixels.size else None, patch.to_rle()


def _box(region: Fields, size: tuple[float, float] | None) -> list[float] | None:
    """The file has percentages, but turns shapes in pixels, a rectangle about its first corner."""
    if (degrees := parse_number(region.get("rotation") or 0)) and not size:
        raise ValueError("it is rotated, but has no original_width and original_height")
    scale = [side / 100 for side in size or (100, 100)] * 2

    def pixels(*keys: str) -> list[float]:
        return [parse_number(region[key]) * unit for key, unit in zip(keys, scale, strict=True)]

    if "points" in region:
        points = (as_numbers(point, 2, "a point") for point in region["points"])
        return [value / 100 for value in bounding_box(points)]
    if "radiusX" in region:
        box = ellipse_corners(pixels("x", "y", "radiusX", "radiusY"), degrees)
    elif "x" in region and ("height" in region or "rectanglelabels" in region):
        x, y, width, height = pixels("x", "y", "width", "height")  # negative if drawn backwards
        box = rotated(bounding_box([(x, y), (x + width, y + height)]), degrees, (x, y))
    else:
        return None
    return [value / unit / 100 for value, unit in zip(box, scale, strict=True)]


def _is_short_export(records: Records) -> bool:
    fields = records.first.fields
    is_table = likeness_to_header(list(fields), "phrase") == 1
    if is_table and "annotation_id" not in fields:
        return False
    # The first task may have no region, or no annotation at all.
    looks_on = not is_table and fields.keys() & {"id", "annotation_id", "annotator"}
    seen = records.read() if looks_on else [records.first]
    return any("original_width" in str(value) for each in seen for value in each.fields.values())


def recognise(candidate: Candidate) -> Source | None:
    if not candidate.table:
        return None
    fields = candidate.fields
    is_task = fields.keys() & ANSWERS or fields.keys() <= {"id", "data", "meta"}
    is_full = is_task and isinstance(fields.get("data"), dict)
    return LabelStudio(candidate.table) if is_full or _is_short_export(candidate.table) else None


READER = Reader(recognise)
