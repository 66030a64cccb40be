"""Expressions that name a thing by another: "the man in the blue shirt", "dog next to girl".

Each function returns templates in which a star stands for the thing's noun.
"""

from collections.abc import Sequence

from ...core.english import indefinite_article
from .scene import Scene, Thing, gap, share_inside
from .vocabulary import TOPS, WORN, Name

NEAR, FAR = 0.03, 0.15  # of the photo


def by_clothes(person: Thing, distractors: Sequence[Thing], scene: Scene) -> list[str]:
    """Clothes that this person alone is seen to wear, and that are like no others in the photo."""
    templates = []
    others = [other for other in scene.distractors(person) if other.is_single]
    for garment in scene.things:
        if share_inside(garment.box, person.box) < 0.85:
            continue
        if any(share_inside(garment.box, other.box) > 0.6 for other in others):
            continue
        for name in garment.names:
            if name.noun not in WORN or name.number != 1 or not _stands_out(name, garment, scene):
                continue
            worn = name.core
            a = "" if name.noun.endswith("s") else f"{indefinite_article(worn)} "
            templates += [f"* in {worn}", f"the * in the {worn}", f"* with {worn}"]
            templates += [f"a * wearing {a}{worn}"]
            if name.noun in TOPS and len(name.colours) == 1:
                colour = name.colours[0]
                templates += [f"* in {colour}", f"the * in {colour}", f"{colour} {name.noun} *"]
                # People pick out a person by typing just "blue shirt". "A blue shirt" is the shirt.
                templates += [f"{colour} {name.noun}"] * 4 if distractors else []
    return templates


def by_belongings(person: Thing, distractors: Sequence[Thing], scene: Scene) -> list[str]:
    """Hair, or a one-of-its-kind object that lies mostly on this person and on no distractor."""
    templates = []
    for other in scene.things if distractors else []:
        if share_inside(other.box, person.box) < 0.6 or scene.distractors(other):
            continue
        if any(share_inside(other.box, distractor.box) > 0.3 for distractor in distractors):
            continue
        for name in other.names:
            if name.noun == "beard" or (name.noun == "hair" and name.core != "hair"):
                templates += [f"* with {name.core}", f"the * with {name.core}", f"{name.core} *"]
            elif other.is_object and not other.is_person:
                templates += [f"* with {name.noun}", f"the * with the {name.core}"]
    return templates


def by_neighbour(thing: Thing, distractors: Sequence[Thing], scene: Scene) -> list[str]:
    """A one-of-its-kind object that the thing stands beside, and its distractors do not."""
    templates = []
    for other in scene.things:
        if not other.is_object or other.kinds & thing.kinds or scene.distractors(other):
            continue
        overlap = max(share_inside(other.box, thing.box), share_inside(thing.box, other.box))
        is_beside = gap(thing.box, other.box) < NEAR and overlap < 0.3
        if is_beside and all(gap(each.box, other.box) > FAR for each in distractors):
            noun = other.names[0].noun
            templates += [f"the * next to the {noun}", f"* by {noun}", f"* near the {noun}"]
    return templates


def _stands_out(name: Name, garment: Thing, scene: Scene) -> bool:
    alike = [other for other in scene.things if other is not garment and name.kind in other.kinds]
    if not name.colours:
        return not alike and name.noun not in TOPS  # everyone has a shirt, boxed or not
    return not any(set(name.colours) & set(n.colours) for other in alike for n in other.names)
