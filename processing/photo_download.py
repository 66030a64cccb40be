"""Download a photo within a deadline and a size. transformers' loader has neither limit."""

import threading
import time
from concurrent.futures import Future
from contextlib import closing
from importlib import import_module
from typing import Any

from huggingface_hub import utils

# The Hub's client library: httpx2 in huggingface_hub 2, and httpx in those that do not export it.
httpx: Any = getattr(utils, "httpx", None) or import_module("httpx")

DEADLINE = 60.0  # seconds
MAX_BYTES = 200_000_000
MAX_REDIRECTS = 10
HEADERS = {"User-Agent": "paml", "Accept-Encoding": "gzip"}


def download(url: str, seconds: float | None = None) -> bytes:
    """A fault is a ValueError that gives the cause alone."""
    seconds = DEADLINE if seconds is None else seconds
    outcome: Future[bytes] = Future()

    def run() -> None:
        try:
            outcome.set_result(_get(url, seconds))
        except Exception as error:
            outcome.set_exception(error)

    # The client's time-out starts again with each byte, and does not cover the name's look-up.
    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except (TimeoutError, httpx.TimeoutException):
        raise ValueError(f"not downloaded within {seconds:g} seconds") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ImportError) as error:
        raise ValueError(f"the download failed ({' '.join(str(error).split())[:100]})") from None


def _get(url: str, seconds: float) -> bytes:
    end = time.monotonic() + seconds
    # Not the Hub's shared session, which may hold a token and which offline mode blocks.
    with httpx.Client(headers=HEADERS, timeout=seconds) as client:
        request = client.build_request("GET", url)
        for _ in range(MAX_REDIRECTS + 1):  # the client would read a redirect's body, however long
            with closing(client.send(request, stream=True)) as response:
                if response.is_success:
                    return _read_body(response, end)
            request = response.next_request
            if not request or request.url.scheme not in ("http", "https"):
                break
    raise ValueError(f"the server answered with HTTP {response.status_code}")


def _read_body(response: Any, end: float) -> bytes:
    # With Brotli or stacked encodings, one chunk could expand to any size before it is counted.
    is_gzip = response.headers.get("Content-Encoding", "").lower() == "gzip"
    chunks = response.iter_bytes() if is_gzip else response.iter_raw()
    body, stated_bytes = bytearray(), int(response.headers.get("Content-Length", 0))
    while max(len(body), stated_bytes) <= MAX_BYTES:
        if time.monotonic() > end:
            raise TimeoutError
        try:
            body += next(chunks)
        except StopIteration:
            return bytes(body)
        except httpx.RemoteProtocolError:
            raise ValueError("the download is truncated") from None
    raise ValueError(f"over the limit of {MAX_BYTES:,} bytes for a download")
