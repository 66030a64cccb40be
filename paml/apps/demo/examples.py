"""A visitor's examples. Their browser holds the list, and sends it with each request."""

import re
from typing import Annotated, NamedTuple

import msgspec

from ...core.errors import PamlError
from ...core.records import Probability

NAME = "example"  # of their one class
MAX_EXAMPLES = 5


class Marked(NamedTuple):
    """photo: an upload. box: xyxy in fractions of it, or None if it is a crop."""

    photo: str
    box: tuple[Probability, Probability, Probability, Probability] | None


def read_marks(text: str) -> tuple[Marked, ...]:
    kind = Annotated[tuple[Marked, ...], msgspec.Meta(max_length=MAX_EXAMPLES)]
    try:
        marks: tuple[Marked, ...] = msgspec.json.decode(text or "[]", type=kind)
    except (msgspec.MsgspecError, TypeError):
        raise PamlError("The examples cannot be read. Clear them.") from None
    return marks


def with_name(phrases: list[str]) -> list[str]:
    """The examples are sought unasked, unless a phrase such as "the left example" names them."""
    is_named = any(re.search(rf"\b{NAME}s?\b", phrase, re.IGNORECASE) for phrase in phrases)
    return phrases if is_named else [NAME, *phrases]
