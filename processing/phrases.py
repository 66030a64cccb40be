"""Phrases to rows of token ids. This needs no torch."""

import re
import string
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from .errors import PamlError

MAX_LENGTH = 40  # tokens, by default
MAX_CHARACTERS = 10_000
HIEROGLYPH = "\U00013000"  # no vocabulary has it, so it shows what becomes of unknown text
PUNCTUATION = " ".join(string.punctuation + "。、，！？")

Phrases = str | Sequence[str] | Sequence[Sequence[str]]
Grounded = list[dict[str, Any]]  # one photo's {"phrase", "box", "score"}, in phrase order


class PhraseError(PamlError):
    """`phrase` lets a caller name the row that it came from, and `cause` follows that name."""

    phrase: str
    cause: str


class PhraseWarning(UserWarning):
    """The model reads only part of a phrase, or none of it, or reads several as one."""


def per_photo(text: Phrases, num_photos: int) -> list[list[str]]:
    """A flat list is one photo's phrases, or else one phrase for each photo."""
    items = _as_list(text)
    if num_photos == 1 and not is_nested(items):
        return [items]
    if len(items) != num_photos:
        raise PamlError(f"{num_photos} photos need as many lists of phrases, not {len(items)}")
    groups = map(_as_list, items)
    return [_as_list(own[0]) if len(own) == 1 else own for own in groups]  # or a batch of one


def is_nested(text: Phrases) -> bool:
    return any(isinstance(item, list | tuple) for item in _as_list(text))


def _as_list(text: Any) -> list[Any]:
    """An array or a pandas column stands for its list, also inside a list."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    text = plain(text)
    return list(map(plain, text)) if isinstance(text, list | tuple) else [text]


def tokenize(
    phrases: Sequence[str],
    encode: Callable[[list[str]], list[list[int]]],
    max_length: int,
    unwanted_end: int | None,
    classes: Collection[str] = (),
) -> list[list[int]]:
    """Letter case and spacing never matter. `encode` adds the special tokens.

    classes: the names that the model was taught, which it knows in any script.
    """
    if not phrases:
        raise PamlError("there is no phrase to ground")
    check_texts(phrases, "phrase")
    tidy = [" ".join(p.encode(errors="replace").decode().lower().split()) for p in phrases]
    *rows, empty, unknown, marks = encode([*tidy, "", HIEROGLYPH, PUNCTUATION])
    # A tokenizer that spells in bytes has no unknown token. Its models read only English.
    spells_bytes, no_words = len(unknown) > len(empty) + 2, {*unknown, *marks}
    for number, (phrase, row) in enumerate(zip(phrases, rows, strict=True), 1):
        if row == empty:
            raise _refusal(f"phrase {number}", phrase, "is empty. Say what to look for.")
        has_word = re.search("[A-Za-z0-9]", phrase) if spells_bytes else set(row) - no_words
        if not has_word and phrase not in classes:
            message = f"{quote(phrase)} has no word that the model knows, so its box is a guess"
            warnings.warn(message, PhraseWarning, stacklevel=3)
        if len(row) > max_length:
            message = f"{quote(phrase)} is cut from {len(row)} tokens to {max_length}"
            warnings.warn(message, PhraseWarning, stacklevel=3)
            del row[max_length - 1 : -1]
        if row[-1] == unwanted_end:
            del row[-1]
    return rows


def check_texts(texts: Sequence[Any], noun: str) -> None:
    """Before a tokenizer sees them, since it takes 200 bytes a character."""
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise PamlError(f"a {noun} is text, not {type(text).__name__}")
        if len(text) > MAX_CHARACTERS:
            cause = f"has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
            raise _refusal(f"{noun} {number}", text, f"{cause}: {quote(text)}")


def pad(rows: Sequence[list[int]], padding: int) -> dict[str, np.ndarray]:
    """Return `input_ids` and `attention_mask`, as long as the longest row."""
    longest = max(map(len, rows))
    ids = [row + [padding] * (longest - len(row)) for row in rows]
    mask = [[1] * len(row) + [0] * (longest - len(row)) for row in rows]
    return {"input_ids": np.array(ids, np.int64), "attention_mask": np.array(mask, np.int64)}


def close_up(decoded: str) -> str:
    """Take out the spaces that a tokenizer put around punctuation."""
    return re.sub(r" ?([-/]) ?| ?(') ?(?=[st]\b)| ([,.;:!?])", r"\1\2\3", decoded).strip()


def _refusal(where: str, phrase: str, cause: str) -> PhraseError:
    error = PhraseError(f"{where} {cause}")  # one argument, so that it can cross processes
    error.phrase, error.cause = phrase, cause
    return error


def quote(text: str) -> str:
    return repr(text[:40]) + "..." * (len(text) > 40)
