"""The captioner is large, so it loads when it is first wanted, in a thread that holds nobody up."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image

from ...core.errors import PamlError

logger = logging.getLogger(__name__)

REPORT_SECONDS, STALL_SECONDS = 0.5, 60


class Captions:
    def __init__(self, load_captioner: Callable[[], Any]) -> None:
        self._load_captioner = load_captioner
        self._loading: Future[Any] | None = None
        self._cached_before = self._arrived = 0
        self._started = self._moved = 0.0
        self._starting, self._turn = threading.Lock(), threading.Lock()

    @property
    def is_loading(self) -> bool:
        return self._loading is not None and not self._loading.done()

    def write(self, photo: Image.Image) -> str:
        """The caption, once `load` has ended."""
        with self._turn:
            return self._start(False).result()(photo)

    def load(self, retry: bool) -> str:
        """Wait a moment, and return the progress, or nothing once the captioner is ready.

        retry: start a load that failed again, and give one that stalled more time.
        """
        if wait([loading := self._start(retry)], REPORT_SECONDS).done:
            if error := loading.exception():
                raise PamlError(f"No caption: {_plain_cause(error)}. Press again to retry.")
            return ""
        now, arrived = time.monotonic(), _cached_bytes() - self._cached_before
        if retry or arrived != self._arrived:
            self._arrived, self._moved = arrived, now
        if now - self._moved > STALL_SECONDS:
            raise PamlError("The captioner's download has stalled. Press again to wait longer.")
        downloaded = f", {arrived / 1e6:,.0f} MB downloaded" if arrived > 0 else ""
        return f"Loading the captioner: {now - self._started:.0f} s{downloaded}"

    def _start(self, retry: bool) -> Future[Any]:
        with self._starting:
            if not self._loading or (retry and self._loading.done() and self._loading.exception()):
                self._loading, self._cached_before = Future(), _cached_bytes()
                self._started = self._moved = time.monotonic()
                threading.Thread(target=self._load, args=[self._loading], daemon=True).start()
            return self._loading

    def _load(self, loading: Future[Any]) -> None:
        try:
            loading.set_result(self._load_captioner())
        except Exception as error:
            logger.warning("the captioner did not load: %s", error)
            loading.set_exception(error)


def _cached_bytes() -> int:
    """The Hub's client tells its progress only to a terminal, but its cache grows."""
    size = 0
    for blob in Path(constants.HF_HUB_CACHE).glob("models--*/blobs/*"):
        with suppress(OSError):  # a file is renamed when it is complete
            size += blob.stat().st_size
    return size


def _plain_cause(error: BaseException | None) -> str:
    """An error's own words name this machine's folders and hosts, so they go only to the log."""
    cause = "the captioner's files cannot be used"
    while error is not None:
        if isinstance(error, HfHubHTTPError):
            return f"the Hub refused the captioner's download (HTTP {error.response.status_code})"
        if isinstance(error, LocalEntryNotFoundError | TimeoutError | ConnectionError):
            cause = "the captioner did not download, as the Hub cannot be reached"
        elif isinstance(error, OSError) and error.strerror:
            cause = f"the captioner did not load ({error.strerror})"
        error = error.__cause__ or error.__context__
    return cause
