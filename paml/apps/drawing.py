"""Boxes as lines of text and drawn on photos, and sheets of such pictures."""

import itertools
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from ..core.errors import PamlError
from ..core.progress import plural
from ..data.masks import Patch, area
from ..processing.phrases import Grounded
from .fonts import load_font, shorten, wrap
from .label_placement import Box, LabelPlacer

MOST_NAMED = 12  # phrases in a line
PALETTE = (
    *("#d62728", "#1f77b4", "#2a8f2a", "#9467bd", "#d9650a", "#0e8f9c", "#c2409a", "#b5763c"),
    *("#ffd91a", "#3fe0f0", "#a6e22e", "#ff9ec7", "#ffab40", "#8fb8ff", "#5ff0b0", "#d9b3ff"),
    *("#3355ff", "#ff2e63", "#9d2bff", "#ff3df2"),
)
DISTINCT = 100  # colours this far apart in RGB are told apart at a glance
MASK_OPACITY = 0.4
MIN_FONT_SIZE = 14
MAX_LABELS = 500  # more fit in no picture
TILE = 400
GAP = 6
# A photo is enlarged to a tile's length and to this breadth, but no thin one past this length.
MIN_BREADTH, MAX_LENGTH = 100, 2000


class Mark(NamedTuple):
    """One box to draw. Its label is `name` and `ending`, or in a crowd just `brief`."""

    box: Box
    colour: str
    name: str
    ending: str = ""
    brief: str = ""


def colour_of(phrase: str) -> str:
    """A phrase's colour in every picture, unless an earlier phrase there has one like it."""
    return PALETTE[zlib.crc32(phrase.strip().encode(errors="replace")) % len(PALETTE)]


def colours_of(phrases: Iterable[str]) -> dict[str, str]:
    """No two phrases share a colour while the palette lasts."""
    colours, gaps = {}, dict.fromkeys(PALETTE, float(DISTINCT))
    for phrase in dict.fromkeys(phrases):
        colours[phrase] = taken = max((colour_of(phrase), *PALETTE), key=gaps.__getitem__)
        for colour, gap in gaps.items():
            gaps[colour] = min(gap, math.dist(*map(ImageColor.getrgb, (colour, taken))))
    return colours


def draw_boxes(
    photo: Image.Image,
    boxes_xyxy: Sequence[Box],
    labels: Sequence[str],
    colours: Sequence[str] | None = None,
) -> Image.Image:
    """Return a copy of the photo with each box outlined, and labelled where there is room."""
    picture = photo.convert("RGB")
    chosen = itertools.cycle(colours) if colours else map(colours_of(labels).__getitem__, labels)
    _draw_marks(picture, [Mark(*each) for each in zip(boxes_xyxy, chosen, labels, strict=False)])
    return picture


def format_found(row: Mapping[str, Any]) -> str:
    """Any mask is COCO's RLE."""
    corners = ", ".join(f"{value:.0f}" for value in row["box"])
    line = f"{row['phrase']}: [{corners}], score {row['score']:.2f}"
    return f"{line}, mask of {plural(area(row['mask']), 'pixel')}" if row.get("mask") else line


def format_missing(
    thresholds: Mapping[str, float], found: Grounded, guesses: Sequence[Any] = ()
) -> str:
    """A line on the phrases with no box, if any, with the score of each one's best guess."""
    answered = {row["phrase"] for row in found}
    scores = {row["phrase"]: f" ({row['score']:.2f})" for row in guesses}
    if not (missing := [phrase for phrase in thresholds if phrase not in answered]):
        return ""
    least, *others = {thresholds[phrase] for phrase in missing}
    level = "their thresholds" if others else f"a score of {least:g}"
    named = ", ".join(f'"{each}"{scores.get(each, "")}' for each in missing[:MOST_NAMED])
    more = f" and {len(missing) - MOST_NAMED:,} more" * (len(missing) > MOST_NAMED)
    return f"Not found at {level}: {named}{more}"


def draw_found(
    photo: Image.Image,
    found: Grounded,
    caption: str | None = None,
    as_tile: bool = False,
    phrases: Sequence[str] = (),
    frame: tuple[int, int] | None = None,
) -> Image.Image:
    """Draw rows with their phrases, scores, masks and track ids, and any caption below the photo.

    A small photo is enlarged. The picture's width over the photo's is the scale.
    phrases: all that were asked for, so that each has one colour in a series of pictures.
    frame: the size that a screen shrinks the picture to fit, at which labels must still be legible.
    """
    boxes = [row["box"] for row in found]
    picture, boxes = fit_tile(photo, boxes) if as_tile else _enlarge(photo, boxes)
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    colours = colours_of([*phrases, *(row["phrase"] for row in found)])
    marks = [_mark(row, box, colours) for row, box in zip(found, boxes, strict=True)]
    for row, mark in zip(found, marks, strict=True):
        if row.get("mask") is not None:
            _fill_mask(picture, Patch.of(row["mask"]), mark.colour)
    _draw_marks(picture, marks, frame)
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


def _font_size(picture: Image.Image, frame: tuple[int, int] | None = None) -> int:
    breadth, length = sorted(picture.size)
    shrinkage = max(np.divide(picture.size, np.maximum(frame, 1))) if frame else 1
    legible = min(math.ceil(MIN_FONT_SIZE * shrinkage), breadth // 2)
    return max(MIN_FONT_SIZE, legible, min(length // 36, breadth // 8))


def _text_colour_on(colour: str) -> str:
    red, green, blue, *_ = ImageColor.getrgb(colour)
    return "black" if 0.3 * red + 0.59 * green + 0.11 * blue > 135 else "white"


def _mark(row: Mapping[str, Any], box: Box, colours: Mapping[str, str]) -> Mark:
    phrase, score, track = row["phrase"], f"{row['score']:.2f}", row.get("track_id")
    if track is None:
        return Mark(box, colours[phrase], phrase, f" {score}", score)
    return Mark(box, PALETTE[track % len(PALETTE)], phrase, f" #{track} {score}", f"#{track}")


def _fill_mask(picture: Image.Image, patch: Patch, colour: str) -> None:
    """The whole mask covers the picture, at any scale."""
    if not patch.pixels.size:
        return
    window = patch.pixels * np.uint8(255 * MASK_OPACITY)
    start, end = np.round(np.divide(picture.size, patch.size) * np.reshape(patch.window, (2, 2)))
    (x, y), (width, height) = map(int, start), map(int, np.maximum(end - start, 1))
    opacity = Image.fromarray(window).resize((width, height), Image.Resampling.BILINEAR)
    picture.paste(colour, (x, y), opacity)


def _draw_marks(
    picture: Image.Image, marks: Sequence[Mark], frame: tuple[int, int] | None = None
) -> None:
    draw, size = ImageDraw.Draw(picture), _font_size(picture, frame)
    for (x0, y0, x1, y1), colour, *_ in marks:
        line = max(2, size // 14, min(size // 6, int(min(x1 - x0, y1 - y0)) // 10))
        draw.rectangle((x0, y0, x1, y1), outline=colour, width=line)

    font, margin = load_font(size), size // 4
    placer = LabelPlacer([mark.box for mark in marks], picture.size, round(size * 1.35))

    def label(index: int, is_brief: bool = False, insist: bool = False) -> bool:
        _, colour, name, ending, brief = marks[index]
        text = brief if is_brief else shorten(name, font, picture.width - 2 * margin, ending)
        width = math.ceil(font.getlength(text)) + 2 * margin
        if not (text and (spot := placer.place(index, width, insist))):
            return False
        x0, y0, x1, y1 = spot
        draw.rectangle((x0, y0, x1 - 1, y1 - 1), fill=colour)
        draw.text((x0 + margin, y0 + size), text, _text_colour_on(colour), font, anchor="ls")
        return True

    # Each name is shown once before any is repeated, and even where it must hide something.
    counts = {mark.name: itertools.count() for mark in marks}
    ranks = [next(counts[mark.name]) for mark in marks]
    tried = sorted(range(len(marks)), key=ranks.__getitem__)[:MAX_LABELS]
    named: dict[str, int] = {}
    for insist, index in itertools.product((False, True), tried):
        if marks[index].name not in named and label(index, insist=insist):
            named[marks[index].name] = index
    for index in tried:
        if named.get(marks[index].name) != index and not label(index):
            label(index, is_brief=True)
