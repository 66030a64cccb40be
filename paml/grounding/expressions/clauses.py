"""What can be said of a thing by another class in the photo: "riding a horse", "on the table"."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .scene import Thing, area, gap, share_inside
from .spatial import X, Y

RIDDEN = ("horse", "bicycle", "motorcycle", "skateboard", "surfboard", "snowboard", "skis")
WORN = ("tie", "backpack", "baseball glove")
HELD = (
    *("umbrella", "handbag", "frisbee", "baseball bat", "tennis racket", "bottle", "wine glass"),
    *("cup", "knife", "fork", "remote", "cell phone", "book", "toothbrush", "teddy bear"),
    *("banana", "sandwich", "hot dog", "donut", "scissors", "laptop"),
)
SEATS = ("chair", "couch", "bench", "bed")
SURFACES = (*SEATS, "dining table", "bowl")
TOUCHING, APART = 0.02, 0.1  # of the photo
# A star stands for the other thing.
DIRECTIONS = {
    (X, -1): ("to the left of *", "on the left side of *", "left of *"),
    (X, 1): ("to the right of *", "on the right side of *", "right of *"),
    (Y, -1): ("above *",),
    (Y, 1): ("below *", "under *"),
}


class Clause(NamedTuple):
    """singles_out: it is plainly false of all the thing's distractors."""

    templates: Sequence[str]
    landmark: str
    singles_out: bool


def clauses(thing: Thing, distractors: list[Thing], others: list[Thing]) -> Iterator[Clause]:
    """`others` are the things of all other classes."""
    for other in others:
        namesakes = [each for each in others if _name(each) == _name(other)]
        pairs = [(distractor, each) for distractor in distractors for each in namesakes]
        if templates := _contact(thing, other):
            is_alone = all(_overlap(*pair) < 0.15 and not _contact(*pair) for pair in pairs)
            yield Clause(templates, _name(other), is_alone)
        elif gap(thing.box, other.box) < TOUCHING and _overlap(thing, other) < 0.5:
            is_alone = all(gap(distractor.box, each.box) > APART for distractor, each in pairs)
            templates = ("next to *", "near *", "beside *", "closest to *", *_depth(thing, other))
            yield Clause(templates, _name(other), is_alone)
        for (axis, sign), templates in DIRECTIONS.items() if len(namesakes) == 1 else ():
            if _lies(thing, other, axis, sign):
                beyond = (sign * (each.centre(axis) - other.centre(axis)) for each in distractors)
                yield Clause(templates, _name(other), all(distance < 0 for distance in beyond))


def _contact(thing: Thing, other: Thing) -> tuple[str, ...]:
    if _name(thing) == "person":
        if _rides(thing, other):
            return "riding *", "on *"
        if _name(other) in WORN and share_inside(other.box, thing.box) > 0.7:
            return "wearing *", "with *"
        if _holds(thing, other):
            return "holding *", "with *", "holding * in their hand"
    if _name(other) == "person":
        if _rides(other, thing):
            return "being ridden by *", "with * on it", "that * is riding"
        if _holds(other, thing):
            return "held by *", "being held by *", "that * is holding"
    if _rests_on(thing, other):
        return ("in *",) if _name(other) == "bowl" else ("on *", "sitting on *", "on top of *")
    return ("with * on it", "under *") if _rests_on(other, thing) else ()


def _rides(person: Thing, other: Thing) -> bool:
    is_above = person.centre(Y) < other.centre(Y) and person.box[3] < other.box[3] + TOUCHING
    is_in_line = other.box[0] < person.centre(X) < other.box[2]
    return _name(other) in RIDDEN and is_above and is_in_line and _overlap(person, other) > 0.2


def _holds(person: Thing, other: Thing) -> bool:
    is_smaller = 0.01 < area(other.box) / area(person.box) < 0.7
    return _name(other) in HELD and is_smaller and share_inside(other.box, person.box) > 0.5


def _rests_on(thing: Thing, other: Thing) -> bool:
    if _name(thing) == "person":
        return _name(other) in SEATS and share_inside(thing.box, other.box) > 0.6
    is_loose = _name(thing) not in (*SEATS, "dining table")
    return is_loose and _name(other) in SURFACES and share_inside(thing.box, other.box) > 0.85


def _depth(thing: Thing, other: Thing) -> tuple[str, ...]:
    """Of two that overlap, the one that ends lower in the photo is nearer."""
    lower = thing.box[3] - other.box[3]
    if _overlap(thing, other) < 0.1 or abs(lower) < APART:
        return ()
    return ("in front of *" if lower > 0 else "behind *",) * 4


def _lies(thing: Thing, other: Thing, axis: int, sign: int) -> bool:
    along = sign * (thing.centre(axis) - other.centre(axis))
    aside = abs(thing.centre(1 - axis) - other.centre(1 - axis))
    is_clear = along > 0.4 * (thing.extent(axis) + other.extent(axis))
    return is_clear and aside < along / 2 and gap(thing.box, other.box) < 2 * APART


def _overlap(a: Thing, b: Thing) -> float:
    return max(share_inside(a.box, b.box), share_inside(b.box, a.box))


def _name(thing: Thing) -> str:
    return str(thing.row["phrase"]).lower()
