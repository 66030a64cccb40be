"""A caption's noun phrases, by rules that fit the plain English of captions."""

import re

from ..core import english
from ..core.english import DEPTHS, word_set

DETERMINERS = english.DETERMINERS | word_set("several many each these those")
NUMBERS = word_set("one seven eight nine ten").union(english.NUMERALS.values())
CONNECTIVES = word_set(
    """in on at with of to for from by near next behind beside under underneath over above below
    into onto through across along around against between down up off out outside inside past toward
    towards among amongst atop beneath without during about like as while and or but that who which
    where when is are was were be being been has have had do does not it he she they him them there
    together away very just also both all"""
)
# These are verbs wherever they follow a noun.
VERBS = word_set(
    """sit stand walk run play jump look hold wear ride eat smile pose watch wait talk work lie lay
    swim climb perform sing throw catch take make carry push pull sleep read rest lean get go use
    prepare enjoy try gather drink dance fly cross swing kick hit splash leap stare listen speak"""
)
NOUNS_IN_ING = word_set(
    """building clothing painting ceiling railing ring string swing thing king wing spring wedding
    something evening morning earring awning scaffolding"""
)
# These follow a noun as verbs do.
PARTICIPLES = word_set(
    "dressed covered seated gathered surrounded filled parked lined made full ready wrapped perched"
)
COLOURS = english.COLOURS | {"gold"}
ADJECTIVES = word_set("young old little small large big long short tall older elderly dark light")
QUANTITIES = word_set("group pair couple bunch crowd lot lots piece body team herd pile glass cup")
NOT_THINGS = DEPTHS | word_set("front top middle side air distance other day night")


def noun_phrases(caption: str) -> list[str]:
    """Each once, in order: "a man in a red hat rides a bike" has a man, a red hat and a bike."""
    words = re.findall(r"\w+(?:[-']\w+)*|[^\w\s]", caption.lower())
    chunks: list[list[str]] = [[]]
    for word, following in zip(words, [*words[1:], ""], strict=True):
        chunk = chunks[-1]
        if _joins(chunk, word, following):
            chunk.append(word)
        elif word in CONNECTIVES or not word[0].isalnum() or _is_verb(chunk, word, following):
            chunks.append([])
        elif word in DETERMINERS and chunk[-1:] != ["of"]:
            chunks.append([word])
        else:
            chunk.append(word)
    named = (chunk for chunk in chunks if chunk and chunk[-1] not in DETERMINERS | NOT_THINGS)
    return list(dict.fromkeys(map(" ".join, named)))


def _joins(chunk: list[str], word: str, following: str) -> bool:
    """Connectives that stay inside a phrase: "a group of people", "a black and white dog"."""
    if word in ("and", ",") and chunk:
        return chunk[-1] in COLOURS and following in COLOURS
    return word == "of" and bool(chunk) and chunk[-1] in QUANTITIES and bool(following)


def _is_verb(chunk: list[str], word: str, following: str) -> bool:
    if chunk and chunk[-1] in DETERMINERS | NUMBERS | ADJECTIVES | {"of"}:
        return False  # "a smiling boy", "the swings"
    if word.endswith("ing"):
        describes = chunk[:1] in (["a"], ["an"]) and chunk[-1] in COLOURS  # "a pink bathing suit"
        return word not in NOUNS_IN_ING and not describes
    if word.endswith("s") and chunk and following in DETERMINERS:  # "a dog chases a ball"
        return True
    if word in PARTICIPLES or (word.endswith("ly") and word not in ("family", "elderly", "curly")):
        return True
    stems = {word, word.removesuffix("s"), word.removesuffix("es"), word[:-3] + "y"}
    return bool(stems & VERBS) and not (chunk and chunk[-1] in COLOURS)
