"""The font of every picture, and text that is made to fit a width in it."""

import bisect
import logging
import textwrap
import unicodedata
from functools import lru_cache
from pathlib import Path

from font_source_sans_pro import font_directory
from PIL import ImageFont

logger = logging.getLogger(__name__)

Font = ImageFont.FreeTypeFont

MAX_CHARACTERS = 200  # characters of a label that are worth measuring
NO_CHARACTER = "\uffff"  # every font draws this as its missing-glyph box
_warned_scripts: set[str] = set()


@lru_cache(16)
def load_font(size: int) -> Font:
    return ImageFont.truetype(Path(font_directory, "SourceSansPro-Semibold.ttf"), size)


def missing_glyphs(text: str) -> str:
    """The characters that would be drawn as the missing-glyph box, each once."""
    return "".join(filter(_is_missing, dict.fromkeys(_one_line(text))))


def shorten(text: str, font: Font, width: float, ending: str = "") -> str:
    """Cut the text until it fits before its ending. With no room even for that, return nothing."""
    text = _one_line(text)
    _warn_of_missing(text[:MAX_CHARACTERS])
    if len(text) <= MAX_CHARACTERS and font.getlength(text + ending) <= width:
        return (text + ending).strip()
    shorter = [f"{text[:end].rstrip()}…{ending}" for end in range(min(len(text), MAX_CHARACTERS))]
    fitting = bisect.bisect(shorter, width, key=font.getlength)
    return shorter[fitting - 1] if fitting else ""


def wrap(text: str, font: Font, width: float) -> list[str]:
    text = _one_line(text)
    _warn_of_missing(text)
    for characters in range(int(2.2 * width / font.size), 1, -1):
        lines = textwrap.wrap(text, characters)
        if all(font.getlength(line) <= width for line in lines):
            return lines
    return list(text)


def _one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(4096)
def _is_missing(character: str) -> bool:
    font = load_font(16)
    return bytes(font.getmask(character)) == bytes(font.getmask(NO_CHARACTER))


def _warn_of_missing(text: str) -> None:
    missing = missing_glyphs(text)
    # A letter's name begins with its script. Emoji and other symbols count as one script.
    scripts = {unicodedata.name(c, "").split(" ")[0] if c.isalpha() else "" for c in missing}
    if scripts - _warned_scripts:
        _warned_scripts.update(scripts)
        logger.warning(
            "the font has only Latin, Greek and Cyrillic, so %r cannot be drawn", missing[:10]
        )
