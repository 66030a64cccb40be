"""Download a photo within a deadline and a size. transformers' loader has neither limit."""

import string
import threading
import time
from concurrent.futures import Future
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, Request, build_opener

DEADLINE = 60.0  # seconds
MAX_BYTES = 200_000_000


def download(url: str, seconds: float | None = None) -> bytes:
    """A fault is a ValueError that gives the cause alone."""
    seconds = DEADLINE if seconds is None else seconds
    outcome: Future[bytes] = Future()

    def run() -> None:
        try:
            outcome.set_result(_read(url, seconds))
        except Exception as error:
            outcome.set_exception(error)

    # A socket's time-out starts again with each byte, and does not cover the name's look-up.
    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except HTTPError as error:
        error.close()
        raise ValueError(f"the server answered with HTTP {error.code}") from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, TimeoutError):
            raise ValueError(f"not downloaded within {seconds:g} seconds") from None
        words = " ".join(str(getattr(cause, "strerror", None) or cause).split())
        raise ValueError(f"the download failed ({words[:100]})") from None


def _read(url: str, seconds: float) -> bytes:
    end, body = time.monotonic() + seconds, bytearray()
    # Some photo hosts refuse urllib's own name.
    request = Request(quote(url, safe=string.punctuation), headers={"User-Agent": "paml"})
    with build_opener(_Redirects).open(request, timeout=seconds) as response:
        while len(body) + (response.length or 0) <= MAX_BYTES:  # `length` is what is still to come
            if time.monotonic() > end:
                raise TimeoutError
            if not (chunk := response.read1(1 << 20)):
                return bytes(body)
            body += chunk
    raise ValueError(f"over the limit of {MAX_BYTES:,} bytes for a download")


class _Redirects(HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> Request | None:
        _, response, *_, url = arguments
        response.close()  # or urllib would read its body, however long
        is_web = url.lower().startswith(("http://", "https://"))
        return super().redirect_request(*arguments) if is_web else None
