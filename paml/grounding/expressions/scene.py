"""One photo's rows as things, and which of them a noun could also mean."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...processing.box_overlap import box_iou
from .vocabulary import COLLECTIVE, COLOURS, FEMALE, MALE, PARTS, SCENERY, WORN, Name, parse

Box = tuple[float, float, float, float]  # xyxy, as fractions of the photo

SAME_OBJECT_IOU = 0.75


@dataclass(eq=False)
class Thing:
    """An object or a group, with the row that first names it and every name that it is given."""

    row: Mapping[str, Any]
    box: Box
    names: list[Name] = field(default_factory=list)
    nouns: set[str] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)
    is_single: bool = True

    def add(self, name: Name) -> None:
        self.names.append(name)
        self.nouns.add(name.noun)
        self.kinds.add(name.kind)
        self.is_single &= name.number == 1

    @property
    def name(self) -> str:
        """Its class, in detection data."""
        return str(self.row["phrase"]).lower()

    @property
    def is_person(self) -> bool:
        return "person" in self.kinds

    @property
    def is_object(self) -> bool:
        """One person, animal or item that stands by itself."""
        return self.is_single and not self.nouns & (WORN | PARTS | SCENERY | COLOURS)

    def centre(self, axis: int) -> float:
        return (self.box[axis] + self.box[axis + 2]) / 2

    def extent(self, axis: int) -> float:
        return self.box[axis + 2] - self.box[axis]


class Scene:
    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self.rows = rows
        self.things: list[Thing] = []
        boxed = [row for row in rows if row["box"]]
        groups = {(parse(row["phrase"]).noun, *row["box"]): row for row in boxed if row["members"]}
        members = [member for group in groups.values() for member in _members(group)]
        for row in boxed + members:
            (x0, y0, x1, y1), width, height = row["box"], row["width"], row["height"]
            box, name = (x0 / width, y0 / height, x1 / width, y1 / height), parse(row["phrase"])
            thing = next((thing for thing in self.things if _is_same(thing, box, name)), None)
            if thing is None:
                self.things.append(thing := Thing(row, box))
            thing.add(name)
        # A group competes for a noun only while some of its members are unknown.
        self._candidates = [
            t for t in self.things if t.is_single or not _is_made_of(t, self.things)
        ]

    def distractors(self, thing: Thing, noun: str | None = None) -> list[Thing]:
        """The others that `noun` could mean."""
        opposite = FEMALE if noun in MALE else MALE if noun in FEMALE else frozenset()
        return [
            other
            for other in self._candidates
            if other is not thing
            and other.kinds & thing.kinds
            and not (other.nouns & opposite and noun not in other.nouns)
        ]

    def is_about(self, thing: Thing) -> bool:
        """Whether "one" can only mean its kind: no other sort of object comes near its size."""
        others = (t for t in self.things if t.is_object and not t.kinds & thing.kinds)
        return all(area(other.box) < area(thing.box) / 3 for other in others)


def _members(row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Split "three dogs" into a row for each dog, where each has a box of its own."""
    name, fractions = parse(row["phrase"]), np.reshape(row["members"], (-1, 2, 2))
    if name.number not in (0, len(fractions)) or name.noun in ("crowd", "audience"):
        return
    low, high = np.reshape(row["box"], (2, 2))
    noun = "person" if name.noun in COLLECTIVE or "and" in name.core.split() else name.noun
    for x0, y0, x1, y1 in (low + fractions * (high - low)).reshape(-1, 4).tolist():
        is_a_crowd = name.kind == "person" and x1 - x0 > 1.3 * (y1 - y0)
        if x0 < x1 and y0 < y1 and not is_a_crowd and (name.kind == "person" or noun == name.noun):
            yield {**row, "phrase": noun, "box": [x0, y0, x1, y1]}


def area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def share_inside(inner: Box, outer: Box) -> float:
    (x0, y0, x1, y1), (left, top, right, bottom) = inner, outer
    return area((max(x0, left), max(y0, top), min(x1, right), min(y1, bottom))) / area(inner)


def gap(a: Box, b: Box) -> float:
    """The distance between two boxes' edges, or 0 where they touch."""
    return max(0, a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3])


def _coincide(a: Box, b: Box) -> bool:
    return bool(box_iou(np.array(a), np.array(b)) > SAME_OBJECT_IOU)


def _is_same(thing: Thing, box: Box, name: Name) -> bool:
    is_alike = thing.is_single == (name.number == 1) and name.kind in thing.kinds
    return thing.box == box or (is_alike and _coincide(thing.box, box))


def _is_made_of(group: Thing, things: Sequence[Thing]) -> bool:
    kin = (thing for thing in things if thing.is_single and thing.kinds & group.kinds)
    members = [thing.box for thing in kin if share_inside(thing.box, group.box) > 0.9]
    if len(members) < max(2, *(name.number for name in group.names)):
        return False
    x0, y0, x1, y1 = zip(*members, strict=True)
    return _coincide((min(x0), min(y0), max(x1), max(y1)), group.box)
