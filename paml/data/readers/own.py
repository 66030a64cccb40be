"""Users' own data: a table of photos with phrases and boxes, or with captions."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from ...core.errors import PamlError
from ..catalogue import custom
from ..filetypes.arrow import photo_path
from ..filetypes.numbers import find_decimal_mark, parse_number, split_list
from ..filetypes.records import Records
from ..source import MALFORMED, Detection, Row, Source, rows_of_table
from ..splits import normalise_split, sort_splits, split_in_name
from .candidate import BOTH_UNITS, Candidate, Reader
from .captions import caption_row, caption_split
from .columns import PHRASE, Columns, Renamed, find_box, find_columns, plain, rename

YES = ("true", "yes", "1", "1.0")
BLANK: tuple[Any, ...] = (None, "", [], "[]")
ROWS_PROBED = 100
INNERMOST_LIST = re.compile(r"[\[(]([^\[\]()]+)[\])]")
LIST_AS_TEXT = re.compile(r"""\s*\[\s*["'].*\]\s*""", re.DOTALL)


class OwnData(Detection):
    is_own_data = True

    def __init__(self, records: Records, unit: str = "phrase", renamed: Renamed = ()) -> None:
        self.unit, self.renamed, self.subset = unit, renamed, split_in_name(records.origin.name)
        self.records, self.home, self.identity = records, records.home, custom(records.name)
        try:
            # A column that one record lacks is that row's fault; one that all lack is the file's.
            first = next(self._sound_records(), None) or self._named(records.first.fields)
            fields, self.columns = first
            self._check_renamed()
            self.box_format = self.columns.layout
            if self.columns.box and not self.columns.has_several_boxes:
                self.box_format = _box_values(fields, self.columns)[1]
        except PamlError:
            raise
        except ValueError as error:
            raise PamlError(f"{records.name}: {error}.") from None
        self.is_exhaustive = self.columns.has_classes
        if self.columns.box:
            has_named_sides = isinstance(fields[self.columns.box[0]], dict)
            self.may_be_xywh = self.columns.may_be_xywh and not has_named_sides
            for name in self._rival_columns(tuple(fields)):
                self.ledger.count("column", "left out for another; --columns chooses", name)
        for title in records.left_out:
            self.ledger.count("sheet", "left out, as hidden or without the columns", title)

    def splits(self) -> list[str]:
        if self.columns.split is None:
            return []
        names = {self._split(fields, columns) for fields, columns in self._sound_records()}
        return sort_splits(filter(None, names))

    def objects(self, split: str | None) -> Iterator[Row]:
        return rows_of_table(self.records, self._rows, split)

    def _rows(self, where: str, fields: dict[str, Any], split: str | None) -> list[Row]:
        fields, columns = self._named(fields)  # in JSON, each record has keys of its own
        if columns.split and not self.columns.split:
            raise ValueError("it has a split, but the first row has none")
        if split is not None and (named := self._split(fields, columns)) != split:
            if named:
                return []
            raise ValueError("its split is empty")
        if split is None and self.subset and self._split(fields, columns) in self._other_splits:
            self.ledger.warn("row", f"of another split, read as {self.subset} like its file", where)
        if self.unit == "phrase":
            return self._phrase_rows(fields, columns, where)
        cells = [fields[name] for name in (columns.text, *columns.more_captions)]
        filled = [cell for cell in cells if cell not in BLANK] or cells[:1]
        captions = [caption for cell in filled for caption in _captions(cell)]
        image = photo_path(fields[columns.image])
        return [caption_row(image, caption, where) for caption in captions]

    def _split(self, fields: dict[str, Any], columns: Columns) -> str:
        value = fields[columns.split] if columns.split else None
        spell = caption_split if self.unit == "caption" else normalise_split
        return "" if value is None else spell(str(value))

    def _phrase_rows(self, fields: dict[str, Any], columns: Columns, where: str) -> list[Row]:
        if _is_set(fields, columns.model_labelled):
            self.note_model_labels(fields.get("format_version"))
        phrases, size = _phrases(fields[columns.text]), None
        image = photo_path(fields[columns.image])
        is_blank = phrases == [""] and all(fields[name] in BLANK for name in columns.box)
        if self.is_exhaustive and image and is_blank:
            return [Row.empty_photo(image, where)]
        if _is_set(fields, columns.no_target) and any(fields[n] not in BLANK for n in columns.box):
            self.ledger.count("row", "marked no_target, whose box is left out", where)
        if columns.rotation and str(fields[columns.rotation] or "").strip("0.,"):
            self.ledger.warn("row", "with a rotation, which is not applied in a table", where)
        if columns.has_several_boxes and len(phrases) > 1:
            raise ValueError("it has lists of both phrases and boxes; give each phrase its own row")
        boxes = [] if _is_set(fields, columns.no_target) else self._boxes(fields, columns)
        if columns.size and all(fields[name] for name in columns.size) and self._states_sizes:
            width, height = self._numbers(
                [fields[name] for name in columns.size], "the photo's size"
            )
            size = width, height
        row = Row(image, "", None, where, size, generated=_is_set(fields, columns.generated))
        if len(boxes) == 1:
            row = row._replace(mask=fields.get("mask"))
        if self.is_exhaustive and _is_set(fields, columns.crowd):
            row = row._replace(is_background=True)
        targets: list[Any] = boxes or [None]
        return [row._replace(phrase=phrase, box=box) for phrase in phrases for box in targets]

    def _boxes(self, fields: dict[str, Any], columns: Columns) -> list[list[float]]:
        values, layout = _box_values(fields, columns)
        if columns.has_several_boxes and str(fields[columns.box[0]]).strip() == "[]":
            return []
        if not any(value not in (None, "") for value in values):
            raise ValueError("the box is empty")
        if layout != self.box_format:
            raise ValueError(
                f"its box is named as {layout}, but the first row's as {self.box_format}"
            )
        numbers = self._numbers(values, "the box")
        if not columns.has_several_boxes:
            return [numbers]
        return [numbers[start : start + 4] for start in range(0, len(numbers), 4)]

    def _numbers(self, values: list[Any], what: str) -> list[float]:
        try:
            return [parse_number(value, lambda: self._decimal_mark) for value in values]
        except ValueError as error:
            raise ValueError(f"in {what}, {error}") from None

    @cached_property
    def _other_splits(self) -> set[str]:
        """The splits that the file's name rules out. It may be trainval, or test for testA."""
        return {name for name in ("train", "val", "test") if name not in (self.subset or "")}

    @cached_property
    def _states_sizes(self) -> bool:
        """A bare `width` and `height` are the photo's, unless they follow the boxes."""
        are_extents = []
        sizes: dict[str, set[tuple[float, ...]]] = {}
        for fields, columns in islice(self._sound_records(), ROWS_PROBED):
            if columns.size and plain(columns.size[0]) != "width":
                return True
            with suppress(*MALFORMED):  # `rows` names it
                size = self._numbers([fields[name] for name in columns.size or ()], "")
                sizes.setdefault(photo_path(fields[columns.image]), set()).add(tuple(size))
                x0, y0, x1, y1 = self._boxes(fields, columns)[0]
                extents = [(x1 - x0, y1 - y0), *([(x1, y1)] if x0 or y0 else [])]
                are_extents.append(any(math.dist(size, each) < 2 for each in extents))
        vary = [len(each) > 1 for each in sizes.values()]
        return 2 * sum(are_extents) < len(are_extents) and 2 * sum(vary) < len(vary)

    @cached_property
    def _decimal_mark(self) -> str | None:
        def values() -> Iterator[Any]:
            for record in self._sound_records():
                with suppress(ValueError):  # `rows` names it
                    yield from _box_values(*record)[0]

        shown = find_decimal_mark(values())
        return shown or self.records.decimal_mark

    def _named(self, fields: dict[str, Any]) -> tuple[dict[str, Any], Columns]:
        chosen = tuple(ours for ours, _ in self.renamed)
        if chosen:
            fields = {new: fields[old] for new, old in rename(tuple(fields), self.renamed).items()}
        return fields, find_columns(tuple(fields), self.unit, chosen)

    def _rival_columns(self, names: tuple[str, ...]) -> list[str]:
        """The other columns that could be the phrase or the box."""
        others = tuple(name for name in names if name not in (self.columns.text, *self.columns.box))
        with suppress(ValueError):  # two of them have one name
            return [*(name for name in others if plain(name) in PHRASE), *find_box(others)[0]]
        return []

    def _check_renamed(self) -> None:
        used = [*vars(self.columns).values(), *self.columns.box, *(self.columns.size or ())]
        for ours, _ in self.renamed:
            if ours not in (*used, *self.columns.more_captions):
                raise ValueError(
                    f"--columns names {ours!r}, which is not read; before each =, put a name "
                    "such as image, phrase, class, box, x0 or split"
                )

    def _sound_records(self) -> Iterator[tuple[dict[str, Any], Columns]]:
        for record in self.records.read():
            try:
                yield self._named(record.fields)
            except ValueError:  # `rows` names it
                continue


def _box_values(fields: dict[str, Any], columns: Columns) -> tuple[list[Any], str]:
    """The box's values as they are written, and their layout."""
    if len(columns.box) == 4:
        return [fields[name] for name in columns.box], columns.layout
    value = fields[columns.box[0]]
    if isinstance(value, dict):
        sides, layout = find_box(tuple(value))
        if len(sides) == 4:
            return [value[side] for side in sides], layout
    if columns.has_several_boxes:  # each box alone, so that none can lend a number to the next
        boxes = value if isinstance(value, list) else INNERMOST_LIST.findall(str(value or ""))
        nested = [split_list(box) for box in boxes if isinstance(box, list | str)]
        if any(len(box) != 4 for box in nested):
            raise ValueError("each of its boxes should be a list of 4 numbers")
        value = nested or value
    return split_list(value), columns.layout


def _phrases(value: Any) -> list[str]:
    values = value if isinstance(value, list) and value else [value]
    for each in values:
        if isinstance(each, bool) or not isinstance(each, str | int | None):
            raise ValueError(f"the phrase {each!r} is not text")
    return ["" if each is None else str(each) for each in values]


def _captions(value: Any) -> list[Any]:
    if isinstance(value, str) and LIST_AS_TEXT.fullmatch(value):
        raise ValueError("its captions are a list written as text; give each a row of its own")
    values = value if isinstance(value, list) and value else [value]
    # Copies of Karpathy's splits keep each sentence as an object.
    return [each.get("raw", each) if isinstance(each, dict) else each for each in values]


def _is_set(fields: dict[str, Any], column: str | None) -> bool:
    return column is not None and str(fields[column]).lower() in YES


def recognise(candidate: Candidate) -> Source | None:
    renamed = candidate.columns.renamed if candidate.columns else ()
    return OwnData(candidate.table, candidate.unit, renamed) if candidate.table else None


READER = Reader(recognise, BOTH_UNITS)
