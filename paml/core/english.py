"""The English that generated phrases, class names and captions share.

Generated rows follow from these words and rules, and a stopped run resumes only on the same rows.
"""

import re
from collections.abc import Container


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = word_set("a an the")
DETERMINERS = ARTICLES | word_set("his her their its another some this")
QUANTIFIERS = word_set("all every each both several many")
COLOURS = word_set("red orange yellow green blue purple pink brown black white gray grey tan")
BASIC_COLOURS = sorted(COLOURS - {"grey", "tan"})
NUMERALS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six"}

SIDES = word_set("left right top bottom middle")
DEPTHS = word_set("foreground background")
# These only choose among things, and so are no part of a name. A top can also be worn.
SELECTORS = (SIDES - {"top"}) | word_set("leftmost rightmost center front first second third")
SPATIAL_WORDS = (SIDES | SELECTORS) | word_set(
    """centre central back upper lower topmost highest lowest fourth fifth last next far farthest
    furthest near nearer nearest closer closest above below under over behind beside between inside
    outside"""
)

SINGULARS = {"men": "man", "women": "woman", "children": "child", "feet": "foot"}
PLURALS = {one: several for several, one in SINGULARS.items()} | {
    **{"person": "people", "mouse": "mice", "goose": "geese", "tooth": "teeth", "ox": "oxen"},
    **{word: word for word in word_set("sheep deer moose broccoli skis scissors teeth")},
}
PLURAL_ENDINGS = {  # the first that fits
    r"(fish)$": r"\1",
    r"(?<!hu)(?<!cai)man$": "men",
    r"([^aeiou])y$": r"\1ies",
    r"(al|el|wol|ar|ea|oa|hoo|kni|wi)fe?$": r"\1ves",
    r"(s|x|ch|sh|ato)$": r"\1es",
    r"$": "s",
}


def plural(name: str) -> str:
    *first, last = name.split()
    ending = next(ending for ending in PLURAL_ENDINGS if re.search(ending, last))
    return " ".join([*first, PLURALS.get(last) or re.sub(ending, PLURAL_ENDINGS[ending], last)])


def singular(word: str, nouns: Container[str] = ()) -> str:
    """A guess from the ending. `nouns` are known singulars: "collies" is then no "colly"."""
    if word in nouns or word.endswith(("ss", "us")):
        return word
    if word in SINGULARS or word.endswith("men"):
        return SINGULARS.get(word, word[:-3] + "man")
    if word.endswith("ies") and word[:-1] not in nouns:
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("sses", "ches", "shes", "xes")) else word.removesuffix("s")


def indefinite_article(words: str) -> str:
    """It goes by sound: "a uniform", "an hourglass"."""
    return "an" if re.match(r"(?!uni[cfot]|ut[ei]|us[be]|uk|eu)[aeiou]|hour", words) else "a"


def with_article(words: str) -> str:
    """A plural takes none."""
    is_plural = words.endswith("s") and not words.endswith(("ss", "us"))
    return words if is_plural else f"{indefinite_article(words)} {words}"
