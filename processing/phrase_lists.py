"""Tell a typed list, such as "flag, helmet, woman", from one phrase. This needs no torch."""

import re
import warnings
from collections.abc import Collection, Sequence

from .phrases import PhraseWarning, check_texts, quote

ARTICLES = ("a", "an", "the")
# Not the full stop of "St. Bernard", "U.S. flag", "no. 5" or "3.5".
NO_TITLE = r"(?<!\b\w)(?<!\b(?:st|mr|ms|dr|mt|jr|vs))(?<!\bmrs)(?<!\bprof)"
STOP = re.compile(rf"[;|\n。；]|{NO_TITLE}\.(?=\s+[^\s\d]|\s*$)", re.IGNORECASE)
# In Grounding DINO's "tv.dog.", the last full stop shows what the others are.
TIGHT_STOP = re.compile(rf"{STOP.pattern}|{NO_TITLE}\.(?=[^\W\d]{{2}})", re.IGNORECASE)
COMMA = re.compile(r"(?<!\d),|,(?!\d)|[、，]")
COMMA_OR_AND = re.compile(rf"{COMMA.pattern}|\s(?:and|or|&)\s(?!.*,)", re.IGNORECASE)
LONGEST_NAME = 3  # words, as in "hot air balloon"


def split_lists(phrases: Sequence[str], classes: Collection[str] = ()) -> list[str]:
    """Put a list's items in its place. What may or may not be a list stays, with a warning.

    classes: the names that the model was taught, which are never split.
    """
    check_texts(phrases, "phrase")
    longest_first = sorted(with_separators(classes), key=len, reverse=True)
    names = "|".join(r"\s+".join(map(re.escape, name.split())) for name in longest_first)
    taught = re.compile(rf"(?<!\w)(?:{names})(?!\w)", re.IGNORECASE)
    return [item for phrase in phrases for item in _items(phrase, taught)]


def with_separators(names: Collection[str]) -> list[str]:
    return [name for name in names if TIGHT_STOP.search(name) or COMMA.search(name)]


def _items(phrase: str, taught: re.Pattern[str]) -> list[str]:
    stop = TIGHT_STOP if phrase.rstrip().endswith(".") else STOP
    if len(items := _split(phrase, stop, taught)) > 1:
        is_list: bool | None = all(map(_is_name, items)) or all(map(_has_article, items)) or None
    elif len(_split(phrase, COMMA, taught)) > 1:
        is_list = _is_comma_list(items := _split(phrase, COMMA_OR_AND, taught))
    else:
        is_list = False
    if is_list is None:
        advice = "If it is a list, give each item as a phrase of its own"
        message = f"{quote(phrase)} is read as one phrase. {advice}"
        warnings.warn(message, PhraseWarning, stacklevel=2)
    return [each for item in items for each in _items(item, taught)] if is_list else [phrase]


def _is_comma_list(items: list[str]) -> bool | None:
    """None where the shape fits both, as "tall, dark man" and "cat, remote control" do."""
    lengths, articles = [len(_words(item)) for item in items], list(map(_has_article, items))
    if all(articles):
        return all(map(_is_name, items)) or None
    is_led = articles[0] and not any(articles[1:])
    if max(lengths) == 1:  # but "the man, smiling"
        return len(items) > 2 or not is_led or None
    if is_led or any(set(_words(item)) & set(ARTICLES) for item in items[1:]):
        return None if is_led and len(items) > 3 else False
    may_be_adjectives = len(items) == 3 and max(lengths[:-1]) == 1
    are_short = all(map(_is_name, items)) and sum(lengths) < 2 * len(items) + (max(lengths) < 3)
    return (len(items) > 2 and are_short and not may_be_adjectives) or None


def _split(phrase: str, separator: re.Pattern[str], taught: re.Pattern[str]) -> list[str]:
    masked = taught.sub(lambda found: "_" * len(found[0]), phrase)
    cuts = [0, *(end for found in separator.finditer(masked) for end in found.span()), len(phrase)]
    items = (phrase[start:end].strip() for start, end in zip(cuts[::2], cuts[1::2], strict=True))
    return [item for item in items if re.search(r"\w", item)]


def _has_article(item: str) -> bool:
    first, *others = item.lower().split()
    return first in ARTICLES and bool(others)


def _words(item: str) -> list[str]:
    return item.lower().split()[_has_article(item) :]


def _is_name(item: str) -> bool:
    return len(words := _words(item)) <= LONGEST_NAME and not set(words) & set(ARTICLES)
