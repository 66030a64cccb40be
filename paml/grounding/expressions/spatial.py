"""Expressions of position and size: "left guy", "the second dog from the right"."""

from collections.abc import Sequence
from itertools import pairwise

from .scene import Thing, area, share_inside

X, Y = 0, 1
MARGIN = 0.08  # of the photo: the least distance at which an order is plain to see
SIZE_RATIO = 1.8
ORDINALS = {1: ("second", "2nd"), 2: ("third", "3rd"), 3: ("fourth", "4th"), 4: ("fifth", "5th")}
ENDS = {X: ("left", "right"), Y: ("top", "bottom")}


def _side(word: str) -> tuple[str, ...]:
    patterns = "{0} *|* {0}|* on {0}|* on the {0}|the {0} *|the * on the {0}|far {0} *|{0}most *"
    return (*patterns.format(word).split("|"), f"* to the {word}", f"the * on the far {word}")


def _counted(word: str, figure: str, side: str) -> tuple[str, ...]:
    forms = ("{} * from {}", "the {} * from the {}")
    templates = [form.format(ordinal, side) for ordinal in (word, figure) for form in forms]
    return (*templates, f"* {word} from {side}")


# A star stands for the noun.
TEMPLATES = {
    "left": _side("left"),
    "right": _side("right"),
    "middle": ("middle *", "* in middle", "the * in the middle", "center *", "the middle *"),
    "top": ("top *", "* on top", "the * at the top", "the upper *"),
    "bottom": ("bottom *", "* at bottom", "the * at the bottom", "the lower *"),
    "front": ("front *", "* in front", "the * in the foreground", "closest *", "the nearest *"),
    "back": ("* in back", "the * in the background", "the * at the back", "farthest *"),
    "big": ("big *", "the bigger *", "the largest *"),
    "small": ("small *", "the smaller *", "the smallest *"),
    **{
        f"{o[0]} {side}": _counted(*o, side)
        for o in ORDINALS.values()
        for side in (*ENDS[X], *ENDS[Y])
    },
}


def places(thing: Thing, distractors: Sequence[Thing]) -> list[str]:
    """The keys of TEMPLATES that fit `thing`, and plainly fit none of its distractors."""
    found = []
    for axis, (start, end) in ENDS.items():
        for word, sign in ((start, -1), (end, 1)):
            # Among distractors it need only be the outermost. Alone, it must lie well to that side.
            off_centre = sign * (thing.centre(axis) - 0.5) > (-0.05 if distractors else 0.17)
            if off_centre and all(_is_beyond(thing, other, axis, sign) for other in distractors):
                found.append(word)
    if distractors and all(other.is_single for other in distractors):
        found += _in_a_row(thing, distractors) + _by_size(thing, distractors)
    return found


def ordinals(thing: Thing, distractors: Sequence[Thing]) -> list[str]:
    """Its place from either end, where each distractor plainly lies before it or after it."""
    found = []
    for axis, ends in ENDS.items():
        counts = [sum(_is_beyond(o, thing, axis, sign) for o in distractors) for sign in (-1, 1)]
        if sum(counts) == len(distractors):
            ranks = zip(counts, ends, strict=True)
            found += [f"{ORDINALS[count][0]} {end}" for count, end in ranks if count in ORDINALS]
    return found


def _is_beyond(thing: Thing, other: Thing, axis: int, sign: int) -> bool:
    if other.is_single and share_inside(other.box, thing.box) > 0.9:  # it may be a part of it
        return False
    edge = axis + 1 + sign
    if sign * (other.box[edge] - thing.box[edge]) > 0.02:
        return False
    # People side by side differ in height without one being on top.
    overlap = (0.25 if axis == X else 0.6) * min(thing.extent(axis), other.extent(axis))
    return sign * (thing.centre(axis) - other.centre(axis)) > max(MARGIN, overlap)


def _in_a_row(thing: Thing, distractors: Sequence[Thing]) -> list[str]:
    row = sorted([thing, *distractors], key=lambda each: each.centre(X))
    if not all(_is_beyond(right, left, X, 1) for left, right in pairwise(row)):
        return []
    before, after = row.index(thing), row[::-1].index(thing)
    if before == after:
        return ["middle"]
    side, steps = ("left", before) if before < after else ("right", after)
    return [f"{ORDINALS[steps][0]} {side}"] if steps in (1, 2) else []


def _by_size(thing: Thing, distractors: Sequence[Thing]) -> list[str]:
    """What is both larger and lower in the photo is nearer."""
    found = []
    for depth, size, sign in (("front", "big", 1), ("back", "small", -1)):
        if all((area(thing.box) / area(other.box)) ** sign > SIZE_RATIO for other in distractors):
            if all(sign * (thing.box[3] - other.box[3]) > MARGIN for other in distractors):
                found.append(depth)
            if not thing.is_person:
                found.append(size)
    return found
