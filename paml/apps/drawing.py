"""Boxes as lines of text and drawn on photos, and sheets of such pictures."""

import bisect
import itertools
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageColor, ImageDraw

from ..core.errors import PamlError
from ..processing.phrases import Grounded
from .fonts import load_font, shorten, wrap

Box = Sequence[float]

MOST_NAMED = 12  # phrases in a line
PALETTE = (
    *("#d62728", "#1f77b4", "#2a8f2a", "#9467bd", "#d9650a", "#0e8f9c", "#c2409a", "#8c564b"),
    *("#ffd91a", "#3fe0f0", "#a6e22e", "#ff9ec7", "#ffab40", "#8fb8ff", "#5ff0b0", "#d9b3ff"),
    *("#1d2fd6", "#8a0f3c", "#6a0dad", "#ff3df2"),
)
TILE = 400
GAP = 6
# A photo is enlarged to a tile's length and to this breadth, but no thin one past this length.
MIN_BREADTH, MAX_LENGTH = 100, 2000


def colour_of(phrase: str) -> str:
    """It follows from the phrase alone, so it is the same in every picture. Two can share one."""
    return PALETTE[zlib.crc32(phrase.strip().encode(errors="replace")) % len(PALETTE)]


def draw_boxes(
    photo: Image.Image,
    boxes_xyxy: Sequence[Box],
    labels: Sequence[str],
    colours: Sequence[str] | None = None,
    scores: Sequence[float] | None = None,
) -> Image.Image:
    """Return a copy of the photo with each box outlined, and labelled while there is room."""
    picture = photo.convert("RGB")
    draw = ImageDraw.Draw(picture)
    size = _font_size(picture)
    font = load_font(size)
    endings = [f" {score:.2f}" for score in scores] if scores else itertools.repeat("")
    chosen = itertools.cycle(colours) if colours else map(colour_of, labels)
    drawn = list(zip(boxes_xyxy, labels, endings, chosen, strict=False))
    for box, _, _, colour in drawn:
        draw.rectangle(tuple(box), outline=colour, width=max(2, size // 6))

    height, margin = round(size * 1.35), size // 4
    taken: list[Box] = []  # top down; the picture's area bounds their number
    for box, label, ending, colour in drawn:
        text = shorten(label, font, picture.width - 2 * margin, ending)
        width = math.ceil(font.getlength(text)) + 2 * margin
        if text and (place := _free_place(box, width, height, picture, taken)):
            bisect.insort(taken, place, key=lambda each: each[1])
            x0, y0, x1, y1 = place
            draw.rectangle((x0, y0, x1 - 1, y1 - 1), fill=colour)
            draw.text((x0 + margin, y0 + size), text, _text_colour_on(colour), font, anchor="ls")
    return picture


def format_found(row: Mapping[str, Any]) -> str:
    corners = ", ".join(f"{value:.0f}" for value in row["box"])
    return f"{row['phrase']}: [{corners}], score {row['score']:.2f}"


def format_missing(
    phrases: Sequence[str], found: Grounded, threshold: float, guesses: Sequence[Any] = ()
) -> str:
    """A line on the phrases with no box, if any, with the score of each one's best guess."""
    answered = {row["phrase"] for row in found}
    scores = {row["phrase"]: f" ({row['score']:.2f})" for row in guesses}
    missing = [f'"{each}"{scores.get(each, "")}' for each in phrases if each not in answered]
    more = f" and {len(missing) - MOST_NAMED:,} more" * (len(missing) > MOST_NAMED)
    line = f"Not found at a score of {threshold:g}: {', '.join(missing[:MOST_NAMED])}{more}"
    return line if missing else ""


def draw_found(
    photo: Image.Image, found: Grounded, caption: str | None = None, as_tile: bool = False
) -> Image.Image:
    """Draw a model's boxes with their phrases and scores, and any caption below the photo.

    A small photo is enlarged. The picture's width over the photo's is the scale.
    """
    boxes = [row["box"] for row in found]
    photo, boxes = fit_tile(photo, boxes) if as_tile else _enlarge(photo, boxes)
    phrases, scores = [row["phrase"] for row in found], [row["score"] for row in found]
    picture = draw_boxes(photo, boxes, phrases, scores=scores)
    if caption is None:
        return picture
    size = _font_size(picture)
    lines = wrap(caption, font := load_font(size), picture.width - size)
    page = Image.new(
        "RGB", (picture.width, picture.height + size * (3 * len(lines) + 2) // 2), "white"
    )
    page.paste(picture)
    for number, line in enumerate(lines, 1):
        place = size // 2, picture.height + size * 3 * number // 2
        ImageDraw.Draw(page).text(place, line, "black", font, anchor="ls")
    return page


def fit_tile(photo: Image.Image, boxes_xyxy: Sequence[Box]) -> tuple[Image.Image, list[Box]]:
    """Scale a photo and its boxes to a contact sheet's tile, before the labels are drawn."""
    return _scale(photo, boxes_xyxy, TILE / max(photo.size))


def contact_sheet(pictures: Sequence[Image.Image], columns: int = 4) -> Image.Image:
    """Lay pictures out on a grid, in reading order."""
    columns = min(columns, len(pictures))
    width = max(picture.width for picture in pictures) + GAP
    height = max(picture.height for picture in pictures) + GAP
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * width + GAP, rows * height + GAP), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(picture, (GAP + column * width, GAP + row * height))
    return sheet


def check_picture_name(path: str | Path) -> None:
    if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
        raise PamlError(f"{path}: not a picture's file name. End it in .png or .jpg.")


def _enlarge(photo: Image.Image, boxes_xyxy: Sequence[Box]) -> tuple[Image.Image, list[Box]]:
    breadth, length = sorted(photo.size)
    scale = max(1, TILE / length, min(MIN_BREADTH / breadth, MAX_LENGTH / length))
    return _scale(photo, boxes_xyxy, scale)


def _scale(
    photo: Image.Image, boxes_xyxy: Sequence[Box], scale: float
) -> tuple[Image.Image, list[Box]]:
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    return photo.resize(size), [[value * scale for value in box] for box in boxes_xyxy]


def _font_size(picture: Image.Image) -> int:
    return max(14, min(max(picture.size) // 36, min(picture.size) // 8))


def _text_colour_on(colour: str) -> str:
    red, green, blue, *_ = ImageColor.getrgb(colour)
    return "black" if 0.3 * red + 0.59 * green + 0.11 * blue > 135 else "white"


def _free_place(
    box: Box, width: int, height: int, picture: Image.Image, taken: Sequence[Box]
) -> Box | None:
    """On the box's top edge, or else the nearest room in the picture below that, or above it."""
    x = max(0, min(int(box[0]), picture.width - width))
    wanted = max(0, min(int(box[1]), picture.height) - height)
    for is_down in (True, False):
        y: float = wanted
        for other in taken if is_down else reversed(taken):
            if _overlap((x, y, x + width, y + height), other):
                y = other[3] if is_down else other[1] - height
        if 0 <= y <= picture.height - height:
            return x, y, x + width, y + height
    return None


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
