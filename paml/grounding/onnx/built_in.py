"""base-int8: an export of base, which is built into the cache on first use."""

import logging
from pathlib import Path

from ...core.downloads import BASE
from ...core.files import remove
from ...core.locks import locked
from .format import (
    PHOTO_GRAPH,
    PHRASE_GRAPH,
    SETTINGS_FILE,
    TEXT_GRAPH,
    TOKENIZER_FILE,
)

logger = logging.getLogger(__name__)

FILES = PHOTO_GRAPH, PHRASE_GRAPH, TEXT_GRAPH, TOKENIZER_FILE, SETTINGS_FILE
PATIENCE = 3600  # seconds to wait for another process that is building it


def build_if_missing(folder: Path) -> None:
    if _is_whole(folder):
        return
    logger.info("Building base-int8 in %s. This takes a few minutes, once.", folder)
    from .export import export_onnx

    with locked(folder.with_name("build"), PATIENCE):
        if not _is_whole(folder):
            remove(folder)
            export_onnx(BASE, folder, "int8")


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)
