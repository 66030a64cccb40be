"""CHAIR (Rohrbach and others, 2018): how often captions name a class that the photo lacks."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..core.english import COLOURS, plural, word_set
from ..core.intervals import Interval, resampled_interval
from ..data import Corpus
from .metrics import tidy

# Other words for COCO's and Pascal VOC's classes. Each implies its class, as "table" does not.
SYNONYMS = """
person: man, woman, boy, girl, child, kid, baby, toddler, teenager, adult, lady, guy, crowd, couple
person: player, worker, skier, surfer, snowboarder, skateboarder, rider, biker, cyclist, chef, bride
bicycle, motorcycle: bike
bicycle: mountain bike
motorcycle, motorbike: motorcycle, motorbike, motor bike, dirt bike, moped
car: taxi, jeep, minivan
airplane, aeroplane: airplane, aeroplane, plane, jet
boat: ship, canoe, kayak, sailboat, ferry
train: locomotive, tram
dog: puppy, greyhound, poodle, terrier, retriever
cat: kitten
horse: pony
cow: bull, cattle
sheep: lamb
bird: pigeon, seagull, parrot, owl, eagle, hummingbird, duck, goose, swan, peacock, flamingo
bird: pelican, penguin, ostrich
sports ball: ball, soccer ball, tennis ball
baseball bat: bat
tennis racket: racket, racquet
skis: ski
cup: mug
sandwich: burger, hamburger
donut: doughnut
cake: cupcake
couch, sofa: couch, sofa
potted plant, pottedplant: potted plant, houseplant
dining table, diningtable: dining table
tv, tvmonitor: tv, television, monitor
cell phone: phone, cellphone
mouse: computer mouse
refrigerator: fridge
oven: stove
handbag: purse
"""
AFTER_A_NOUN = word_set("is are and with in on at by near next")
LONGEST = 4  # words in a name


class Chair:
    """`absent` has the names in each caption that have no box in its photo, by the photo's path."""

    def __init__(self, captions: Mapping[str, str], boxes: Corpus) -> None:
        mentions, present = Mentions(boxes.classes), classes_by_photo(boxes)
        named = {path: mentions(text) for path, text in captions.items() if path in present}
        self.absent = {
            path: [name for name, classes in own.items() if not classes & present[path]]
            for path, own in named.items()
        }
        self.is_false = np.array([bool(own) for own in self.absent.values()])
        self.of_captions = 100 * float(self.is_false.mean())
        counts = (sum(map(len, each.values())) for each in (self.absent, named))
        self.of_names = 100 * next(counts) / max(next(counts), 1)

    def interval(self) -> Interval | None:
        is_false = self.is_false
        return resampled_interval(lambda drawn: 100 * is_false[drawn].mean(), len(is_false))


def classes_by_photo(corpus: Corpus) -> dict[str, set[str]]:
    """Crowds count, and so do photos with no object."""
    rows = [*zip(*map(corpus.column, ("image", "phrase", "box")), strict=True)]
    rows += [(row["image"], row["phrase"], row["box"]) for row in corpus.background]
    present: dict[str, set[str]] = {}
    for path, name, box in rows:
        present.setdefault(path, set()).update([name] if box else [])
    return present


class Mentions:
    """Finds the classes that a caption names. "A hot dog" names no dog."""

    def __init__(self, classes: Iterable[str]) -> None:
        own = {tidy(name.replace("_", " ")): name for name in classes}
        pairs = [(word, word) for word in own if word]
        for line in SYNONYMS.strip().splitlines():
            names, words = (part.split(", ") for part in line.split(": "))
            pairs += [(word, name) for word in words for name in names if name in own]
        self.classes: dict[str, set[str]] = {"hot dog": set(), "teddy bear": set()}
        for word, name in pairs:
            for form in (word, plural(word)):
                self.classes.setdefault(form, set()).add(own[name])

    def __call__(self, caption: str) -> dict[str, set[str]]:
        """Each name that it has, with the classes that the name may mean."""
        words, found = tidy(caption).split(), {}
        while words:
            names = (" ".join(words[:length]) for length in range(LONGEST, 0, -1))
            name = next((name for name in names if name in self.classes), words[0])
            del words[: len(name.split())]
            if self.classes.get(name) and not (name in COLOURS and _goes_on(words)):
                found[name] = self.classes[name]
        return found


def _goes_on(words: list[str]) -> bool:
    """Whether a noun follows: "an orange shirt" is no fruit."""
    return bool(words) and words[0] not in AFTER_A_NOUN
