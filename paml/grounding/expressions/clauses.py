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
    (Y, -1): ("above *", "above *", "over *"),
    (Y, 1): ("below *", "below *", "under *", "beneath *"),
}


class Clause(NamedTuple):
    """singles_out: it is plainly false of all the thing's distractors."""

    templates: Sequence[str]
    landmark: str
    singles_out: bool


def clauses(thing: Thing, distractors: list[Thing], others: list[Thing]) -> Iterator[Clause]:
    """`others` are the things of all other classes."""
    for other in others:
        namesakes = [each for each in others if each.name == other.name]
        pairs = [(distractor, each) for distractor in distractors for each in namesakes]
        if templates := contact(thing, other):
            is_alone = all(overlap(*pair) < 0.15 and not contact(*pair) for pair in pairs)
            yield Clause(templates, other.name, is_alone)
        elif gap(thing.box, other.box) < TOUCHING and overlap(thing, other) < 0.5:
            is_alone = all(gap(distractor.box, each.box) > APART for distractor, each in pairs)
            templates = ("next to *", "near *", "beside *", "closest to *", *_depth(thing, other))
            yield Clause(templates, other.name, is_alone)
        for (axis, sign), templates in DIRECTIONS.items() if len(namesakes) == 1 else ():
            if _lies(thing, other, axis, sign):
                is_alone = not any(_might_lie(each, other, axis, sign) for each in distractors)
                yield from [Clause(templates, other.name, is_alone)] * 2


def contact(thing: Thing, other: Thing) -> tuple[str, ...]:
    if thing.name == "person":
        if _rides(thing, other):
            return "riding *", "on *"
        if other.name in WORN and share_inside(other.box, thing.box) > 0.7:
            return "wearing *", "with *", "in *"
        if _holds(thing, other):
            return "holding *", "with *", "holding * in their hand"
    if other.name == "person":
        if _rides(other, thing):
            return "being ridden by *", "with * on it", "that * is riding"
        if _holds(other, thing):
            return "held by *", "of *", "being held by *", "that * is holding"
    if _rests_on(thing, other):
        return ("in *",) if other.name == "bowl" else ("on *", "sitting on *", "on top of *")
    if _rests_on(other, thing):
        return "with * on it", "under *"
    if _is_part(thing, other):
        return "of *", "of *", "on *", "in *"
    return ("with *",) if _is_part(other, thing) else ()


def _is_part(thing: Thing, other: Thing) -> bool:
    """It only lies as a part would. The model reads no nouns, so it learns as much from that."""
    return share_inside(thing.box, other.box) > 0.9 and area(thing.box) < area(other.box) / 3


def _rides(person: Thing, other: Thing) -> bool:
    is_above = person.centre(Y) < other.centre(Y) and person.box[3] < other.box[3] + TOUCHING
    is_in_line = other.box[0] < person.centre(X) < other.box[2]
    return other.name in RIDDEN and is_above and is_in_line and overlap(person, other) > 0.2


def _holds(person: Thing, other: Thing) -> bool:
    is_smaller = 0.01 < area(other.box) / area(person.box) < 0.7
    return other.name in HELD and is_smaller and share_inside(other.box, person.box) > 0.5


def _rests_on(thing: Thing, other: Thing) -> bool:
    if thing.name == "person":
        return other.name in SEATS and share_inside(thing.box, other.box) > 0.6
    is_loose = thing.name not in (*SEATS, "dining table")
    return is_loose and other.name in SURFACES and share_inside(thing.box, other.box) > 0.85


def _depth(thing: Thing, other: Thing) -> tuple[str, ...]:
    """Of two that overlap, the one that ends lower in the photo is nearer."""
    lower = thing.box[3] - other.box[3]
    if overlap(thing, other) < 0.1 or abs(lower) < APART:
        return ()
    return ("in front of *" if lower > 0 else "behind *",) * 4


def _lies(thing: Thing, other: Thing, axis: int, sign: int) -> bool:
    along = sign * (thing.centre(axis) - other.centre(axis))
    aside = abs(thing.centre(1 - axis) - other.centre(1 - axis))
    is_clear = along > 0.4 * (thing.extent(axis) + other.extent(axis))
    return is_clear and aside < along / 2 and gap(thing.box, other.box) < 3.5 * APART


def _might_lie(thing: Thing, other: Thing, axis: int, sign: int) -> bool:
    """It is on that side, and not far out of line."""
    along = sign * (thing.centre(axis) - other.centre(axis))
    aside = abs(thing.centre(1 - axis) - other.centre(1 - axis))
    is_in_line = aside < 0.4 * (thing.extent(1 - axis) + other.extent(1 - axis))
    return along > 0 and (is_in_line or aside < 0.6 * along)


def overlap(a: Thing, b: Thing) -> float:
    return max(share_inside(a.box, b.box), share_inside(b.box, a.box))
