"""Turn a URL, base64, bytes or a stream into a file in memory, and name a photo in a message."""

import base64
import io
import os
import re
from typing import Any
from urllib.parse import unquote

from .errors import PamlError

URL = re.compile(r"https?://", re.IGNORECASE)
DATA_URI = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
BASE64 = re.compile(r"[\w+/\r\n-]+=*", re.ASCII)
# Shorter text may be a mistyped path, unless it starts as a PNG, JPEG, GIF or WebP does.
LONG_TEXT, SIGNATURES = 256, ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")
MAX_NAME_LENGTH = 150


def resolve(source: Any, timeout: float | None = None) -> Any:
    """Return a file that can be read again, or the source itself if it is a path or pixels.

    Only a `str` is ever downloaded. A `Path` is always a file on disk.
    """
    if not (isinstance(source, str | bytes | bytearray | memoryview) or hasattr(source, "read")):
        return source
    try:
        content = _from_text(source, timeout) if isinstance(source, str) else _from_binary(source)
    except (ValueError, OSError) as error:
        raise PamlError(f"{name_of(source)}: {error}") from None
    if content is None:
        return source
    file = io.BytesIO(content)
    file.name = name_of(source)
    return file


def name_of(source: Any) -> str:
    """A file's whole path, or at most a line of any other text."""
    is_named = isinstance(source, str | os.PathLike)
    name = source if is_named else getattr(source, "filename", "") or getattr(source, "name", "")
    if not isinstance(name, str | os.PathLike) or not (name or is_named):
        return "the photo"
    if os.path.exists(name := os.fsdecode(name)):
        return name
    if len(name) > MAX_NAME_LENGTH:
        name = f"{name[:50]}...{name[-40:]}"
    return name if name.isprintable() else repr(name)[1:-1]


def _from_text(text: str, timeout: float | None) -> bytes | None:
    if URL.match(text):
        from .photo_download import download  # late, since its client is slow to import

        return download(text.strip(), timeout)
    if header := DATA_URI.match(text):
        return _decode(unquote(text[header.end() :]))
    return _decode(text) if _is_base64(text) and not os.path.exists(text) else None


def _from_binary(source: Any) -> bytes | None:
    if isinstance(source, io.TextIOBase):
        raise ValueError('it is open as text. Open it with "rb".')
    if hasattr(source, "read"):
        return None if hasattr(source, "seekable") and source.seekable() else source.read()
    content = bytes(source)
    is_encoded = content.isascii() and _is_base64(content.decode())  # as b64encode returns it
    return _decode(content.decode()) if is_encoded else content


def _is_base64(text: str) -> bool:
    is_likely = len(text) >= LONG_TEXT or text.startswith(SIGNATURES)
    return is_likely and BASE64.fullmatch(text.rstrip()) is not None


def _decode(text: str) -> bytes:
    """Take either alphabet, with or without line breaks and padding."""
    try:
        return base64.urlsafe_b64decode(f"{text}==")
    except ValueError:
        raise ValueError("its base64 is truncated or damaged") from None
