"""Phrases in which one word decides: negations, and those that nothing in the photo fits.

Each comes with the things that it means, which may be several or none.
"""

from collections.abc import Iterator, Mapping, Sequence
from random import Random

from ...core.english import COLOURS, with_article
from .clauses import DIRECTIONS, contact, overlap
from .scene import Thing, gap
from .spatial import ENDS, ORDINALS, TEMPLATES
from .vocabulary import words_of

Meant = tuple[str, Sequence[Thing]]

PLAINLY = 0.15  # of the photo
# A star stands for the landmark with its article, and a hash for it without.
LACKING = "without *", "with no #", "not wearing *", "not holding *", "that is not with *"
HAVING = "with *", "wearing *", "in *", "holding *", "on *", "next to *", "above *", "of the #"
NOT_IN = "not wearing", "not in", "who is not wearing", "that is not in", "without"


def negations(kin: list[Thing], others: list[Thing], absent: str, rng: Random) -> Iterator[Meant]:
    """`kin` are all of one class, and `absent` is a class that the photo lacks."""
    for name in dict.fromkeys(other.name for other in others):
        own = [other for other in others if other.name == name]
        having = [found for t in kin if (found := [c for o in own for c in contact(t, o)])]
        lacking = [t for t in kin if all(overlap(t, other) < 0.15 for other in own)]
        if having and len(having) + len(lacking) == len(kin):
            said = [f"not {each}" for each in having[0] if not each.startswith(("with", "that"))]
            said += [f"that is {each}" for each in said]
            said += LACKING[:2] * 2 if "with *" in having[0] else ()
            for _ in range(3 if said and lacking else bool(said)):
                yield _fill(kin, rng.choice(said), name, rng), lacking
    if rng.random() < 0.3:
        yield _fill(kin, rng.choice(LACKING), absent, rng), kin


def misfits(kin: list[Thing], others: list[Thing], absent: str, rng: Random) -> Iterator[Meant]:
    """The noun is there, and the rest of the phrase is plainly false of each instance."""
    name = kin[0].name
    yield _fill(kin, rng.choice(HAVING), absent, rng), ()
    for axis, sides in ENDS.items():
        for side, sign in zip(sides, (-1, 1), strict=True):
            if len(kin) == 1 and sign * (0.5 - kin[0].centre(axis)) > 1.3 * PLAINLY:
                yield rng.choice(TEMPLATES[side]).replace("*", name), ()
    if len(kin) in ORDINALS and rng.random() < 0.3:
        place = f"{ORDINALS[len(kin)][0]} {rng.choice(['left', 'right'])}"
        yield rng.choice(TEMPLATES[place]).replace("*", name), ()
    for other in rng.sample(others, min(2, len(others))):
        pairs = [(thing, each) for thing in kin for each in others if each.name == other.name]
        (axis, sign), said = rng.choice(list(DIRECTIONS.items()))
        if all(sign * (b.centre(axis) - a.centre(axis)) > PLAINLY for a, b in pairs):
            yield _fill(kin, rng.choice(said), other.name, rng), ()
        elif all(gap(a.box, b.box) > PLAINLY for a, b in pairs):
            yield _fill(kin, rng.choice(HAVING[:4]), other.name, rng), ()


def by_colour(
    kin: list[Thing], said: Mapping[Thing, Sequence[str]], rng: Random
) -> Iterator[Meant]:
    """From real descriptions. A colour that picks one thing out is one that its kin lack."""
    colours = {
        thing: COLOURS & {w for text in said[thing] for w in words_of(text)} for thing in kin
    }
    unused = sorted(COLOURS - set().union(*colours.values()) - {"grey", "gray", "tan"})
    for thing in kin if unused else ():
        for words in map(words_of, said[thing]):
            found = [place for place, word in enumerate(words) if word in COLOURS]
            if len(found) != 1 or len(words) > 6 or "not" in words or "no" in words:
                continue
            place = found[0]
            yield " ".join([*words[:place], rng.choice(unused), *words[place + 1 :]]), ()
            rest = [other for other in kin if other is not thing]
            if not 0 < len(rest) < 3 or any(words[place] in colours[other] for other in rest):
                continue
            if thing.name != "person" and place == 0:
                yield f"the {thing.name} {rng.choice(['that is ', ''])}not {words[0]}", rest
            elif thing.name == "person":
                worn = " ".join(words[place : place + rng.randint(1, 2)])
                worn = with_article(worn) if " " in worn and rng.random() < 0.7 else worn
                yield f"{rng.choice(['the ', ''])}person {rng.choice(NOT_IN)} {worn}", rest


def _fill(kin: list[Thing], template: str, landmark: str, rng: Random) -> str:
    article = rng.choice([with_article(landmark), f"the {landmark}"])
    clause = template.replace("*", article).replace("#", landmark)
    return f"{rng.choice(['the ', 'the ', ''])}{kin[0].name} {clause}"
