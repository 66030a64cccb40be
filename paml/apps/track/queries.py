"""What to ask the model in each frame, so that a referring expression can hold on to its object.

"The left person" scores next to nothing on someone who is no longer on the left. So it only
chooses, and its subject, "person", gives the boxes that are followed.
"""

import re
import warnings
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from PIL import Image

from ...core.english import DETERMINERS, PLURALS, QUANTIFIERS, SPATIAL_WORDS, singular
from ...grounding.grounder import Grounder
from ...processing.phrases import PhraseWarning

INDEFINITE = QUANTIFIERS | {"a", "an", "any", "some"}
MOST_WORDS = 12  # among which a subject is sought


class Query(NamedTuple):
    """subject: the phrase whose boxes are followed.
    is_single: it has one object at a time. chooses_once: it never takes another.
    """

    phrase: str
    subject: str
    is_single: bool = False
    chooses_once: bool = False


def plan_queries(ground: Grounder, phrases: Sequence[str], best: bool) -> list[Query]:
    """best: each phrase has one object at a time, as it always does with no instances."""
    worded = [each for each in phrases if each not in ground.classes and _may_choose(each)]
    texts = [text for phrase in worded for text in (phrase, *_spans(phrase))]
    names = _find_names(ground, list(dict.fromkeys(texts))) if texts else set()
    queries = []
    for phrase in phrases:
        query = Query(phrase, phrase, best or not ground.has_instances)
        if phrase in worded and phrase not in names:
            subject = next((span for span in _spans(phrase) if span in names), phrase)
            if not _is_plural(_words(subject)[-1]):
                query = Query(phrase, subject, is_single=True, chooses_once=True)
        queries.append(query)
    return queries


def further_phrases(queries: Sequence[Query]) -> list[str]:
    """The subjects that were not asked for themselves."""
    asked = {query.phrase for query in queries}
    return list(dict.fromkeys(query.subject for query in queries if query.subject not in asked))


def _may_choose(phrase: str) -> bool:
    """One word is a name, and "a dog on a lead" is any that fits."""
    words = _words(phrase)
    return sum(word not in DETERMINERS for word in words) > 1 and words[0] not in INDEFINITE


def _spans(phrase: str) -> list[str]:
    """What its subject may be, the earliest first and then the longest.

    A word before an article, as in "man holding a cup", leads on to another thing.
    """
    words = _words(phrase)[:MOST_WORDS]
    return [
        " ".join(words[start:end])
        for start in range(len(words))
        for end in range(len(words), start, -1)
        if not DETERMINERS.intersection(words[start : end + (end > start + 1)])
    ]


def _find_names(ground: Grounder, texts: list[str]) -> set[str]:
    """Those that only name a thing. A model that reads roles tells, on any photo."""
    with warnings.catch_warnings(action="ignore", category=PhraseWarning):
        features = ground.backend.encode([Image.new("RGB", (32, 32))])
        [outputs], _ = ground.backend.ground(features, [texts])
    if "is_plain" not in outputs:
        return {text for text in texts if SPATIAL_WORDS.isdisjoint(_words(text))}
    return set(compress(texts, outputs["is_plain"] > 0.5))


def _words(phrase: str) -> list[str]:
    return re.findall(r"\w[\w'’-]*", phrase.lower())


def _is_plural(word: str) -> bool:
    return singular(word) != word or (word in PLURALS.values() and word not in PLURALS)
