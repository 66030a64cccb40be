"""A contact sheet of the worst misses."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw

from ..grounding.evaluation.overlap import HIT
from ..grounding.evaluation.scoring import BoxAnswers
from ..processing.photos import load_photo
from .drawing import GAP, TILE, contact_sheet, draw_boxes, fit_tile
from .fonts import load_font

NUM_TILES = 12
TRUE, PREDICTED = "#2a8f2a", "#d62728"
FONT_SIZE = 15


def draw_misses(evaluation: BoxAnswers) -> Image.Image:
    tiles = [_tile(evaluation, row) for row in worst_misses(evaluation)]
    sheet = contact_sheet(tiles) if tiles else Image.new("RGB", (TILE, 0))
    legend = "The worst misses. Green is true, red is predicted." if tiles else "No misses."
    return _under_heading(sheet, [evaluation.result.description, legend])


def worst_misses(evaluation: BoxAnswers) -> list[int]:
    """The rows with the lowest IoU, one a photo. Among equals, the most confident comes first."""
    ious = evaluation.ious
    confidence = np.array(evaluation.scores or np.zeros_like(ious))
    worst: dict[str, int] = {}
    for row in np.lexsort([-confidence, ious]).tolist():
        if ious[row] <= HIT:
            worst.setdefault(evaluation.targets.paths[row], row)
    return list(worst.values())[:NUM_TILES]


def _tile(evaluation: BoxAnswers, row: int) -> Image.Image:
    targets, predicted = evaluation.targets, evaluation.boxes_xyxy[row]
    boxes_xyxy, labels = [targets.boxes_xyxy[row].tolist()], [targets.phrases[row]]
    if predicted:
        boxes_xyxy.append(np.clip(predicted, 0, np.tile(targets.sizes[row], 2)).tolist())
        labels.append(f"IoU {evaluation.ious[row]:.2f}")
    photo, boxes_xyxy = fit_tile(load_photo(targets.paths[row]), boxes_xyxy)
    tile = Image.new("RGB", (TILE, photo.height), "white")
    tile.paste(draw_boxes(photo, boxes_xyxy, labels, [TRUE, PREDICTED]))
    return _under_heading(tile, [targets.names[row] + ("" if predicted else ": no box given")])


def _under_heading(picture: Image.Image, paragraphs: list[str]) -> Image.Image:
    font, line_height = load_font(FONT_SIZE), FONT_SIZE + GAP
    characters = int(picture.width / font.getlength("0"))
    lines = [line for text in paragraphs for line in textwrap.wrap(text, characters)]
    top = len(lines) * line_height + GAP
    page = Image.new("RGB", (picture.width, top + picture.height), "white")
    page.paste(picture, (0, top))
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((GAP, GAP + number * line_height), line, "black", font)
    return page
