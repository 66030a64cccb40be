"""Which names can be true of one object, from which the model learns which labels compete."""

from ...core.english import word_set
from ..lexicon import everyday_names
from .templates import SYNONYMS
from .vocabulary import FEMALE, MALE

ANYTHING = word_set("object item")
YOUNG = word_set("boy girl child baby toddler kid")
GROWN = word_set("man woman lady guy adult")


def wider_names() -> dict[str, set[str]]:
    """Each name, with the others that can be said of the same thing."""
    names = everyday_names()
    wider = {name: {*own.kinds, *ANYTHING} for name, own in names.items()}
    people = [*(name for name, own in names.items() if own.sort == "people"), "adult", "human"]
    for name in people:
        wider[name] = {other for other in people if not _exclude(name, other)}
    for kind in sorted(set().union(*wider.values()) - wider.keys()):
        wider[kind] = set.intersection(*(own for own in wider.values() if kind in own))
    for name, others in SYNONYMS.items():
        for other in others:
            wider[other] = wider.get(other, wider.get(name, set())) | {name}
    return {name: own - {name} for name, own in wider.items()}


def _exclude(first: str, second: str) -> bool:
    a, b = first.split()[-1], second.split()[-1]
    opposites = (MALE, FEMALE), (FEMALE, MALE), (YOUNG, GROWN), (GROWN, YOUNG)
    return any(a in one and b in other for one, other in opposites)
