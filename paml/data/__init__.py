"""Annotations in any format, read and checked into one schema.

Names are imported on first use, so that the command line can start fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .options import BOX_FORMATS, STATED_SIZES, ReadOptions

if TYPE_CHECKING:
    from .corpus import Corpus, mix, split_by_photo, split_together, warn_of_shared_photos
    from .loading import list_splits, load_corpus

__all__ = [
    "BOX_FORMATS",
    "STATED_SIZES",
    "Corpus",
    "ReadOptions",
    "list_splits",
    "load_corpus",
    "mix",
    "split_by_photo",
    "split_together",
    "warn_of_shared_photos",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = ".loading" if name in ("list_splits", "load_corpus") else ".corpus"
    return getattr(import_module(module, __name__), name)
