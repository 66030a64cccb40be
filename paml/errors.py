"""Faults that the user can mend, and how a command reports them."""

import logging
import os
import sys
import warnings
from collections.abc import Callable

from processing.errors import PamlError

__all__ = ["PamlError", "run_command"]

INTERRUPTED = 130
EXTRAS = {
    "accelerate": "train",
    "datasets": "train",
    "evaluate": "train",
    "pandas": "train",
    "pyarrow": "train",
    "skimage": "example",
}


def run_command(command: Callable[[], int | None]) -> int:
    """Run a command with its messages on standard error, and return its exit status."""
    logger = logging.getLogger("paml")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", message)
            return command() or 0
    except PamlError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        if (extra := EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        return _fail(f'this needs {error.name}. In the PAML folder, run: pip install ".[{extra}]"')
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        logger.removeHandler(handler)


def _fail(message: str) -> int:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return 1
