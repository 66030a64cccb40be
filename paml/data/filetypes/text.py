"""Text files in the encodings that editors and spreadsheets write."""

import logging
import math
import re
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from ...core.errors import PamlError

logger = logging.getLogger(__name__)

WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
WESTERN = "Windows-1252"
ADVICE = "name its encoding with --encoding, or save it as UTF-8"


class TextFile:
    """A file in Unicode, or else in the legacy encoding that the user named.

    Unicode wins, since one command may read a legacy file and a UTF-8 one.
    """

    def __init__(self, path: Path, legacy_encoding: str | None) -> None:
        self.path, data = path, path.read_bytes()
        # Given every encoding at once, the library goes by looks, and takes a short class list in
        # UTF-8 for unmarked UTF-16, which has more zero bytes than lines. "utf_16" needs its mark.
        encodings = WIDE if data.count(0) > data.count(b"\n") else ["utf_8", "utf_16"]
        if match := from_bytes(data, cp_isolation=encodings, threshold=math.inf).best():
            self.encoding = "utf-8-sig" if match.encoding == "utf_8" else match.encoding
            if legacy_encoding and not data.decode(legacy_encoding, "replace").endswith(str(match)):
                logger.warning("%s was read as Unicode, not as %s.", path.name, legacy_encoding)
        elif encodings is WIDE:
            raise PamlError(f"{path.name}: not a text file, or a damaged one. Save it as UTF-8.")
        else:
            self.encoding = legacy_encoding or WESTERN
            text = self._decode(data)
            if not legacy_encoding:
                message = "%s is not UTF-8 and was read as %s (%s). If that is wrong, %s."
                logger.warning(message, path.name, WESTERN, _example(text), ADVICE)

    def open(self, newline: str | None = None) -> TextIO:
        return self.path.open(encoding=self.encoding, newline=newline)

    def read(self) -> str:
        return self.path.read_text(self.encoding)

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode(self.encoding)
        except UnicodeDecodeError as error:
            raise PamlError(
                f"{self.path.name}, line {len(data[: error.start + 1].splitlines())}: the text is "
                f"neither UTF-8 nor {self.encoding}; {ADVICE}."
            ) from None


def ascii_head(path: Path) -> bytes:
    """The ASCII among a file's first bytes, in whichever encoding, to recognise a format by."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096).translate(None, bytes([0, *range(128, 256)]))


def _example(text: str) -> str:
    """The first word that another encoding would read differently."""
    number, line = next(each for each in enumerate(text.split("\n"), 1) if not each[1].isascii())
    word = next(word for word in re.findall(r"[\w\x80-\U0010ffff]+", line) if not word.isascii())
    return f"line {number} has {word[:30]!r}"
