"""The short ways in which people ask for a kind of thing: "a dog", "red hats", "her hair"."""

from random import Random

from ...core.english import NUMERALS, plural, with_article
from ..lexicon import everyday_names

ADJECTIVES = (
    *("small", "large", "long", "short", "old", "young", "dark", "bright", "colorful", "wooden"),
    *("metal", "plastic", "open", "empty", "wet", "dirty", "shiny", "round", "checked", "fluffy"),
)
# Other words for the same class. None is a test set's own spelling of one, such as Pascal VOC's.
SYNONYMS = {
    "person": ("human",),
    "bicycle": ("bike",),
    "airplane": ("plane", "jet"),
    "tv": ("television", "monitor", "screen"),
    "cell phone": ("phone", "mobile phone", "cellphone"),
    "dining table": ("table",),
    "potted plant": ("plant", "houseplant"),
    "sports ball": ("ball",),
    "refrigerator": ("fridge",),
    "donut": ("doughnut",),
    "remote": ("remote control", "controller"),
    "baseball bat": ("bat",),
    "tennis racket": ("racket", "racquet"),
    "handbag": ("purse",),
    "suitcase": ("luggage",),
    "teddy bear": ("stuffed animal", "teddy"),
    "fire hydrant": ("hydrant",),
    "hot dog": ("hotdog",),
    "tie": ("necktie",),
}


def synonym(name: str, rng: Random) -> str:
    """A class's name, or at times another word for it."""
    return rng.choice(SYNONYMS[name]) if name in SYNONYMS and rng.random() < 0.4 else name


def paraphrase(name: str, rng: Random) -> str:
    called = synonym(name, rng)
    article = with_article(called)
    return rng.choice(
        [called, article, article, f"the {called}", f"every {called}", f"a photo of {article}"]
    )


def plain_phrases(name: str) -> list[str]:
    """Short phrases for an everyday name. None has a colour, to which the detector is blind."""
    sort, rng = everyday_names()[name].sort, Random(name)
    if sort in ("stuff", "pairs"):
        return [name, f"the {name}"]
    phrases = [name, with_article(name), f"the {name}"]
    phrases.append(with_article(f"{rng.choice(ADJECTIVES)} {name}"))
    if sort in ("worn", "parts"):
        phrases.append(f"{rng.choice(['his', 'her', 'its'])} {name}")
    if sort == "parts":
        phrases.append(f"{rng.choice(['his', 'her'])} {rng.choice(ADJECTIVES)} {name}")
    return phrases


def rare_phrases(name: str, first: str, second: str) -> list[str]:
    """Two words that may be anything, standing in for the names that no list has."""
    return [first, with_article(f"{second} {name}") if len(second) % 2 else f"{second} {name}"]


def plural_phrase(name: str, count: int, rng: Random) -> str:
    """A phrase for all of several things."""
    amounts = [NUMERALS[count]] * 3 if count in NUMERALS else ["many", "a crowd of"]
    amounts += ["a group of", "several"] if count > 2 else ["a pair of", "both"]
    return f"{rng.choice([*amounts, '', '', '', 'the', 'all the'])} {plural(name)}".strip()
