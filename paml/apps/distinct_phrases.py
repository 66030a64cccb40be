"""One phrase for each thing that was asked for, however often and however it was typed."""

import logging
import re
import unicodedata
from collections.abc import Sequence

from ..grounding.grounder import Grounder
from ..processing.phrases import quote

logger = logging.getLogger(__name__)

QUOTES = str.maketrans("‘’“”", "''\"\"")
AT_THE_ENDS = " .,;:!?'\"。、"


def distinct_phrases(ground: Grounder, typed: Sequence[str] | None) -> list[str]:
    """Each in its first spelling. A model's own classes always stay apart."""
    kept: dict[str, str] = {}
    taught = [_spelling(name) for name in ground.classes]
    for phrase in (each.encode(errors="replace").decode() for each in ground.choose_phrases(typed)):
        key = _spelling(phrase) or phrase
        if taught.count(key) > 1:  # such as "A" and "A-"
            key = " ".join(phrase.lower().split())
        if kept.setdefault(key, phrase) != phrase:
            logger.info("%s is left out, as the same phrase as %s", quote(phrase), quote(kept[key]))
    return list(kept.values())


def _spelling(phrase: str) -> str:
    """Without letter case, Unicode's other forms, invisible marks and the punctuation around it."""
    text = " ".join(unicodedata.normalize("NFKC", phrase).casefold().split())
    text = "".join(mark for mark in text if unicodedata.category(mark) not in ("Cc", "Cf"))
    text = re.sub(r"(?<=[^\W\d_])[-‐–_](?=[^\W\d_])", " ", text.translate(QUOTES))
    return " ".join(text.split()).strip(AT_THE_ENDS)
