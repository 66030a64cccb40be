"""Expressions that name a thing by another: "the man in the blue shirt", "dog next to girl".

Each function returns wordings in which a star stands for the thing's noun.
"""

from collections.abc import Sequence

from ...core.english import indefinite_article
from .scene import Scene, Thing, gap, share_inside
from .vocabulary import TOPS, WORN, Name

NEAR, FAR = 0.03, 0.15  # of the photo


def by_clothes(person: Thing, rivals: Sequence[Thing], scene: Scene) -> list[str]:
    """Clothes that this person alone is seen to wear, and that are like no others in the photo."""
    wordings = []
    others = [other for other in scene.rivals(person) if other.is_single]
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
            wordings += [f"* in {worn}", f"the * in the {worn}", f"* with {worn}"]
            wordings += [f"a * wearing {a}{worn}"]
            if name.noun in TOPS and len(name.colours) == 1:
                colour = name.colours[0]
                wordings += [f"* in {colour}", f"the * in {colour}", f"{colour} {name.noun} *"]
                # People pick out a person by typing just "blue shirt". "A blue shirt" is the shirt.
                wordings += [f"{colour} {name.noun}"] * 4 if rivals else []
    return wordings


def by_belongings(person: Thing, rivals: Sequence[Thing], scene: Scene) -> list[str]:
    """Hair, or a one-of-its-kind object that lies mostly on this person and on no rival."""
    wordings = []
    for other in scene.things if rivals else []:
        if share_inside(other.box, person.box) < 0.6 or scene.rivals(other):
            continue
        if any(share_inside(other.box, rival.box) > 0.3 for rival in rivals):
            continue
        for name in other.names:
            if name.noun == "beard" or (name.noun == "hair" and name.core != "hair"):
                wordings += [f"* with {name.core}", f"the * with {name.core}", f"{name.core} *"]
            elif other.is_object and not other.is_person:
                wordings += [f"* with {name.noun}", f"the * with the {name.core}"]
    return wordings


def by_neighbour(thing: Thing, rivals: Sequence[Thing], scene: Scene) -> list[str]:
    """A one-of-its-kind object that the thing stands beside, and its rivals do not."""
    wordings = []
    for other in scene.things:
        is_landmark = other.is_object and not other.kinds & thing.kinds and not scene.rivals(other)
        overlap = max(share_inside(other.box, thing.box), share_inside(thing.box, other.box))
        is_beside = gap(thing.box, other.box) < NEAR and overlap < 0.3
        if is_landmark and is_beside and all(gap(r.box, other.box) > FAR for r in rivals):
            noun = other.names[0].noun
            wordings += [f"the * next to the {noun}", f"* by {noun}", f"* near the {noun}"]
    return wordings


def _stands_out(name: Name, garment: Thing, scene: Scene) -> bool:
    alike = [other for other in scene.things if other is not garment and name.kind in other.kinds]
    if not name.colours:
        return not alike and name.noun not in TOPS  # everyone has a shirt, boxed or not
    return not any(set(name.colours) & set(n.colours) for other in alike for n in other.names)
