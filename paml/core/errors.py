"""Faults that the user can mend, and how a command reports them."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from ..processing.errors import PamlError

__all__ = ["PamlError", "describe", "requiring_extras", "run_command", "show"]

INTERRUPTED = 130
EXTRAS = {
    "accelerate": "train",
    "av": "video",
    "datasets": "train",
    "evaluate": "train",
    "gradio": "demo",
    "matplotlib": "explain",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "onnxscript": "onnx",
    "openpyxl": "train",
    "pillow_heif": "heic",
    "pyarrow": "train",
    "pycocoevalcap": "captions",
    "pycocotools": "train",
    "sklearn": "explain",
    "trackers": "video",
}


class LevelPrefix(logging.Formatter):
    """Progress stands as it is, and a warning says that it is one."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        return prefix + record.getMessage()


def run_command(command: Callable[[], int | None]) -> int:
    """Run a command with its messages on standard error, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _logging(), requiring_extras():
            status = command() or 0
        for stream in sys.stdout, sys.stderr:  # at exit, a failed flush would change the status
            show("", stream, end="")
        return status
    except (PamlError, OSError) as error:
        return _fail(describe(error))
    except KeyboardInterrupt:
        return INTERRUPTED


def show(text: object, stream: TextIO | None = None, end: str = "\n") -> None:
    """Print at once. If the reader has left, as `head` does, the command still writes its files."""
    stream = stream or sys.stdout
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, "standard output") from None


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


@contextmanager
def requiring_extras() -> Iterator[None]:
    """If an import needs an extra that is not installed, exit with its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (extra := EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        sys.exit(_fail(install_advice(error, extra)))


def install_advice(error: ModuleNotFoundError, extra: str) -> str:
    return f'this needs {error.name}. In PAML\'s folder, run: pip install ".[{extra}]"'


@contextmanager
def _logging() -> Iterator[None]:
    logger = logging.getLogger("paml")
    handler = logging.StreamHandler()
    handler.setFormatter(LevelPrefix())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _fail(message: str) -> int:
    show(f"error: {' '.join(message.splitlines())}", sys.stderr)
    return 1
