"""Phrases with each word's role, from which the model's tagger learns.

A few rules label the phrases. Their nouns are then swapped for any others, so that the tagger
learns the words around a noun, and not the noun.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from random import Random

from modeling_paml.candidate_roles import (
    ATTRIBUTE,
    LANDMARK_ATTRIBUTE,
    LANDMARK_NOUN,
    NOUN,
    PLURAL,
    RELATION,
    SILENT,
)

from ...core.english import DEPTHS, PLURALS, QUANTIFIERS, SPATIAL_WORDS, plural, word_set
from ..lexicon import everyday_names
from .templates import ADJECTIVES
from .vocabulary import COLOURS, DETERMINERS, PARTS, WORN

Tagged = list[tuple[str, int]]

WORD = re.compile(r"\w+n't|[^\W_]+(?:-[^\W_]+)*|'s\b|\S")
UNSAID = (DETERMINERS | QUANTIFIERS) | word_set(
    "these those my your our any two three four five six seven eight nine ten find show me please"
)
PHOTOS = word_set("photo picture image pic")
AMOUNTS = PHOTOS | word_set("group pair crowd couple herd flock lot lots set number")
PREPOSITIONS = word_set(
    """in on at with without by of to from for into onto near beside behind above below under over
    underneath beneath between inside outside within against along alongside across around among
    atop toward towards through opposite past like than has have wears holds"""
)
CHOOSERS = (SPATIAL_WORDS | DEPTHS) | word_set(
    """not no never isn't doesn't isnt is are was be being does it them us you that which who whose
    where and or but while most very just directly only away up down out off other one ones thing
    side corner edge end row rear further bottommost uppermost lowermost foremost higher sixth 1st
    2nd 3rd 4th 5th st nd rd th biggest bigger largest larger smallest smaller tallest taller
    shortest shorter longest longer close visible held ridden worn seen farther"""
)
FUNCTION_WORDS = UNSAID | PREPOSITIONS | CHOOSERS
QUALITIES = {*ADJECTIVES, *COLOURS} | word_set(
    """big little tall tiny huge light darker lighter darkest blond blonde bald silver gold golden
    beige maroon teal navy fat thin full half whole partial blurry broken new clean square male
    female sliced closed spotted"""
)
# Sentence frames that the training phrases lack. S is the subject, and L a landmark.
NAME_FRAMES = "S", "S", "a S", "an S", "the S", "Ss"
FRAMES = """S.|a photo of a S|find the S|the Ss|all Ss|all the Ss|every S
each S|all of the Ss|two Ss|a group of Ss|some Ss|the S of the L|the L's S|a L's S|the S of a L
the S on the left L|the S V a L|a S V the L|S V L|the S that is V a L|the S V next to the L
the S P the L|a S P a L|S P L|the S that is P the L|the S which is P a L|the Ss P the L
the S between the L and the L|the S with a L and a L|the S P the L P the L|the S V a L P a L
the S without a L|the S with no L|the S not V a L|the S that is not P the L|a S who isn't V L
the S, V a L|the left S P the L|the S on the right, P a L|on the left, the S|the S that has a L
the second S from the left|the fourth S from the right|the third S from the top
the S in the top left corner|the S V
the S in the upper right|the S at the bottom of the picture|the S on the left side of the photo
the S that is V P the L and V a L on the right|the S nearest to the L|a S of S|the S closest to us
the S on the left-hand side|the top-left S|the left-most S|the S farthest from the L
the C S|C S|the C of the Ss|one of the Ss|the S that Vs the L|a S who Vs P a L|the S P the L"""
VERBS = """holding wearing riding carrying eating watching chasing pulling pushing touching facing
covering playing using reading driving hugging feeding throwing catching containing blocking
overlooking leading cutting drinking hitting kicking petting following showing"""
SLOTS = {
    "V": VERBS.split(),
    "Vs": [plural(verb.removesuffix("ing")) for verb in VERBS.split()],
    "P": [*sorted(PREPOSITIONS - {"of"}), "next to", "in front of", "on top of", "to the left of"],
    "C": sorted(word for word in CHOOSERS - PREPOSITIONS if word.endswith(("er", "st", "th"))),
}
NOUNS = NOUN, PLURAL, LANDMARK_NOUN


def label(phrase: str) -> Tagged:
    """The first run of content words is the subject, unless a preposition leads to it."""
    words = WORD.findall(phrase.lower())
    roles: list[int] = []
    has_subject = is_linked = False
    while (start := len(roles)) < len(words):
        if (end := _end_of_name(words, start, has_subject)) > start:
            is_landmark = has_subject or is_linked or words[end : end + 1] == ["'s"]
            roles += _name_roles(words[start:end], is_landmark)
            has_subject, is_linked = has_subject or not is_landmark, False
            continue
        word, is_opening = words[start], set(roles) <= {SILENT}
        is_mark = not word[-1].isalnum()
        if is_mark or word in UNSAID | AMOUNTS or (is_opening and word == "of"):
            roles.append(SILENT)
        else:
            roles.append(RELATION)
            is_linked = word in PREPOSITIONS - {"of"} or word in ("no", "not") or _is_verb(word)
    return list(zip(words, roles, strict=True))


def _end_of_name(words: list[str], start: int, has_subject: bool) -> int:
    """Where the run of content words ends that begins at `start`, if one does."""
    has_noun = False
    for end, word in enumerate(words[start:], start):
        before, after = "".join(words[end - 1 : end]), "".join(words[end + 1 : end + 2])
        is_joint = end > start and (
            (word == "of" and has_noun and _is_content(after))  # "a glass of wine"
            or (word == "and" and {before, after} <= QUALITIES)
            or (word == "top" and (not has_noun or before == "tank") and not _is_content(after))
        )
        if is_joint:
            continue
        is_amount = word in AMOUNTS and (after == "of" or (word in PHOTOS and has_subject))
        is_another = has_noun and word in COLOURS and _is_content(after)  # "man white shirt"
        follows = has_noun or (has_subject and end == start and before not in DETERMINERS | {"in"})
        acts = after in DETERMINERS or (follows and (after or end == start))
        is_verb = acts if _is_verb(word) else has_subject and before in ("that", "who", "which")
        if not _is_content(word) or is_amount or is_another or is_verb:
            return end
        has_noun |= word not in QUALITIES and not _is_verb(word)
    return len(words)


def _is_content(word: str) -> bool:
    is_side = word.endswith(("-left", "-right", "-most", "-hand"))
    return word[:1].isalnum() and not is_side and word not in FUNCTION_WORDS


def _is_verb(word: str) -> bool:
    is_participle = len(word) > 4 and word.endswith(("ing", "ed")) and "-" not in word
    return is_participle and word not in everyday_names() and word not in QUALITIES


def _name_roles(words: list[str], is_landmark: bool) -> list[int]:
    is_noun = [not (w in QUALITIES or w == "and" or _is_verb(w) or w.isdigit()) for w in words]
    if " ".join(words[-2:]) in everyday_names() and not (is_landmark and words == ["orange"]):
        is_noun[-2:] = [True] * len(words[-2:])  # "dining table"
    if is_landmark:
        return [LANDMARK_NOUN if each else LANDMARK_ATTRIBUTE for each in is_noun]
    if len(words) > 2 and words[0] in COLOURS and words[1] in WORN | PARTS:  # "blue shirt guy"
        is_noun[1] = False
    roles = [NOUN if each else ATTRIBUTE for each in is_noun]
    head = words.index("of") - 1 if "of" in words else len(words) - 1
    if is_noun[head] and is_plural(words[head]):
        roles[head] = PLURAL
    return roles


def is_plural(word: str) -> bool:
    if word in everyday_names() or len(word) < 4:
        return word == "men"
    is_regular = word.endswith("s") and not word.endswith(("ss", "us", "is"))
    return is_regular or word.endswith(("omen", "emen", "smen")) or word in PLURALS.values()


def framed(rng: Random) -> Tagged:
    """One of the frames, with some attributes."""

    def fill(slot: re.Match[str]) -> str:
        if slot[0] in SLOTS:
            return rng.choice(SLOTS[slot[0]])
        qualities = rng.sample([*sorted(QUALITIES), *SLOTS["V"]], rng.choice([0, 0, 0, 1, 1, 2]))
        return " ".join([*qualities, "dogs" if slot[0] == "Ss" else "dog"])

    frames = NAME_FRAMES if rng.random() < 0.25 else re.split("[|\n]", FRAMES)
    return label(re.sub(r"[SV]s|[A-Z]", fill, rng.choice(frames)))


def with_other_nouns(tagged: Tagged, nouns: Sequence[str], rng: Random) -> Tagged:
    """Each run of nouns becomes one to three of `nouns`."""
    swapped = []
    for is_noun, group in groupby(tagged, lambda pair: pair[1] in NOUNS and pair[0] != "of"):
        run = list(group)
        if not is_noun:
            swapped += run
            continue
        role = run[-1][1]
        name = " ".join(rng.choices(nouns, k=rng.choice([1, 1, 1, 2, 2, 3])))
        *first, last = (plural(name) if role == PLURAL else name).split()
        if role != LANDMARK_NOUN:
            role = PLURAL if is_plural(last) else NOUN
        swapped += [*((word, NOUN if role == PLURAL else role) for word in first), (last, role)]
    return swapped


def is_noun_like(name: str) -> bool:
    """Whether the rules would take a word for a noun, wherever it stood."""
    return _is_content(name) and not _is_verb(name) and name not in QUALITIES | AMOUNTS
