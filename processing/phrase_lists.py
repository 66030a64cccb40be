"""Tell a typed list, such as "flag, helmet, woman", from one phrase. This needs no torch."""

import re
import warnings
from collections.abc import Collection, Sequence

from .errors import PamlError
from .phrases import PhraseWarning, check_texts, quote

# Not the full stop of "St. Bernard", "U.S. flag", "no. 5" or "3.5".
NO_TITLE = r"(?<!\b\w)(?<!\b(?:st|mr|ms|dr|mt|jr|vs))(?<!\bmrs)(?<!\bprof)"
STOP = re.compile(rf"[;|\n。；]|{NO_TITLE}\.(?=\s+[^\s\d]|\s*$)", re.IGNORECASE)
# In Grounding DINO's "tv.dog.", the last full stop shows what the others are.
TIGHT_STOP = re.compile(rf"{STOP.pattern}|{NO_TITLE}\.(?=[^\W\d]{{2}})", re.IGNORECASE)
COMMA = re.compile(r"(?<!\d),|,(?!\d)|[、，]")
COMMA_OR_AND = re.compile(rf"{COMMA.pattern}|\s(?:and|or|&)\s(?!.*,)", re.IGNORECASE)
LONGEST_NAME = 3  # words, as in "hot air balloon"

# Shape alone cannot tell "cat, remote control" from "tall, thin man".
ARTICLES = {"a", "an", "the"}
ADJECTIVE = re.compile(
    """black|white|gr[ae]y|red|green|blue|yellow|brown|pink|purple|beige|tan|golden|blonde?|dark
    |pale|bright|big|large|huge|small|little|tiny|tall|short|long|wide|narrow|high|low|thin|thick
    |fat|slim|skinny|heavy|round|flat|old|older|elderly|young|new|modern|bald|bearded|fluffy|furry
    |hairy|striped|spotted|shiny|rusty|dirty|clean|wet|dry|soft|wooden|empty|full|open|broken|ripe
    |fresh|cute|pretty|beautiful|handsome|happy|sad|angry|very""",
    re.VERBOSE,
)
MAYBE_ADJECTIVE = re.compile(
    rf"{ADJECTIVE.pattern}|orange|.{{3,}}(y|ed|ing|ish|ous|ful)", re.VERBOSE
)
# It says more of the thing before the comma: "on the left" or "far left", but not "left hand".
CLAUSE = re.compile(
    r"""(in|on|at|by|of|to|from|with|without|near|next|beside|behind|above|below|under|between|who
    |which|that|not|wearing|holding|carrying|sitting|standing|lying|facing|looking|smiling)(\s|$)
    |((far|left|right|top|bottom|middle|cent(er|re)|front|back|first|second|third|last|closest
    |nearest|leftmost|rightmost)\b\s*)+($|(from|to|in|on|one|side|row)\b)""",
    re.VERBOSE,
)
FILE = re.compile(
    r"""\S\.(jpe?g|jfif|png|gif|webp|bmp|tiff?|hei[cf]|avif|mp4|mov|mkv|avi|webm)$|^\S+[/\\]$
    |^(https?://|data:image/|(~|\.\.?|[a-z]:)[/\\]|/\S+/)""",
    re.VERBOSE | re.IGNORECASE,
)


def split_lists(phrases: Sequence[str], classes: Collection[str] = ()) -> list[str]:
    """Put a list's items in its place. What may or may not be a list stays, with a warning.

    A file's name is refused. That goes by the text alone, since a phrase may be a visitor's.
    classes: the names that the model was taught, which are never split or refused.
    """
    check_texts(phrases, "phrase")
    longest_first = sorted(with_separators(classes), key=len, reverse=True)
    names = "|".join(r"\s+".join(map(re.escape, name.split())) for name in longest_first)
    taught = re.compile(rf"(?<!\w)(?:{names})(?!\w)", re.IGNORECASE)
    return [item for phrase in phrases for item in _items(phrase, taught)]


def with_separators(names: Collection[str]) -> list[str]:
    """The names that would be split or refused, if they were not known as classes."""
    patterns = TIGHT_STOP, COMMA, FILE
    return [name for name in names if any(pattern.search(name.strip()) for pattern in patterns)]


def _items(phrase: str, taught: re.Pattern[str]) -> list[str]:
    if FILE.search(_mask(phrase, taught).strip()):
        advice = "Say in words what to look for, or show it with --examples"
        raise PamlError(f"{quote(phrase)} is a path or a URL, and not a phrase. {advice}.")
    stop = TIGHT_STOP if phrase.rstrip().endswith(".") else STOP
    if len(items := _split(phrase, stop, taught)) > 1:
        is_list: bool | None = all(map(_is_name, items)) or all(map(_has_article, items)) or None
    elif len(items := _split(phrase, COMMA_OR_AND, taught)) < 2:
        is_list = False
    elif len(_split(phrase, COMMA, taught)) > 1:
        is_list = _is_comma_list(items)
    else:  # "a cat and a dog", but not "salt and pepper" or "a man wearing glasses and a hat"
        are_short = all(_has_article(item) and len(_words(item)) <= 2 for item in items)
        is_list = are_short and bool(_is_comma_list(items))
    if is_list is None:
        advice = "If it is a list, give each item as a phrase of its own"
        message = f"{quote(phrase)} is read as one phrase. {advice}"
        warnings.warn(message, PhraseWarning, stacklevel=2)
    return [each for item in items for each in _items(item, taught)] if is_list else [phrase]


def _is_comma_list(items: list[str]) -> bool | None:
    """False only where the words show a description, and None where they fit both."""
    words, articles = list(map(_words, items)), list(map(_has_article, items))
    is_led = articles[0] and not any(articles[1:])
    is_clause = [bool(CLAUSE.match(item.lower())) for item in items[1:]]
    is_quality = [all(map(ADJECTIVE.fullmatch, own)) for own in words]
    if all(is_clause) or (is_led and all(is_quality[1:])):  # "the man, on the left"
        return False
    if max(map(len, words)) == 1 and not any(is_clause):
        return len(items) > 2 or not is_led or None
    if all(is_quality[:-1]) and (is_led or ADJECTIVE.fullmatch(words[-1][0])):  # "tall, thin man"
        return False
    if any(is_clause + is_quality) or not all(map(_is_name, items)):
        return None
    if all(articles):
        return True
    *_, before, last = words
    doubts = [bool(MAYBE_ADJECTIVE.fullmatch(word)) for word in (before[-1], last[0])]
    if len(items) == 2:  # "a gaunt, spare man" or "man, blue shirt"
        return not (is_led or any(doubts)) or None
    return not all(doubts) or None


def _mask(phrase: str, taught: re.Pattern[str]) -> str:
    return taught.sub(lambda found: "_" * len(found[0]), phrase)


def _split(phrase: str, separator: re.Pattern[str], taught: re.Pattern[str]) -> list[str]:
    found = separator.finditer(_mask(phrase, taught))
    cuts = [0, *(end for each in found for end in each.span()), len(phrase)]
    items = (phrase[start:end].strip() for start, end in zip(cuts[::2], cuts[1::2], strict=True))
    return [item for item in items if re.search(r"\w", item)]


def _has_article(item: str) -> bool:
    first, *others = item.lower().split()
    return first in ARTICLES and bool(others)


def _words(item: str) -> list[str]:
    return item.lower().split()[_has_article(item) :]


def _is_name(item: str) -> bool:
    return len(words := _words(item)) <= LONGEST_NAME and not set(words) & ARTICLES
