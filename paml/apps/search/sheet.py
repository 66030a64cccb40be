"""A contact sheet of what a search found."""

import logging
import os
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from ...processing.photos import load_photo
from ...processing.phrases import Grounded
from ..drawing import GAP, TILE, contact_sheet, draw_found
from ..fonts import load_font, shorten

logger = logging.getLogger(__name__)

MOST_TILES = 100
FONT_SIZE = 15


def draw_results(found: Grounded, folder: Path) -> Image.Image:
    if len(found) > MOST_TILES:
        logger.info("The picture has the first %d photos", MOST_TILES)
    phrases = [row["phrase"] for row in found]
    tiles = [_tile(row, phrases, folder) for row in found[:MOST_TILES]]
    return contact_sheet(tiles or [_under_heading(Image.new("RGB", (TILE, 0)), "Not found")])


def _tile(row: dict[str, Any], phrases: list[str], folder: Path) -> Image.Image:
    picture = draw_found(load_photo(Path(row["image"])), [row], as_tile=True, phrases=phrases)
    return _under_heading(picture, os.path.relpath(row["image"], folder))


def _under_heading(picture: Image.Image, heading: str) -> Image.Image:
    font, top = load_font(FONT_SIZE), FONT_SIZE + GAP
    tile = Image.new("RGB", (TILE, top + picture.height), "white")
    tile.paste(picture, (0, top))
    ImageDraw.Draw(tile).text((0, 0), shorten(heading, font, TILE), "black", font)
    return tile
