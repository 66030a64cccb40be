"""Random changes to a photo that keep its boxes and phrases true."""

import re
from collections.abc import Iterable
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ...core.english import SPATIAL_WORDS

SIDE = re.compile(
    r"\b(left|right)(?=(?:most|hand|handed|side|er|est|ish|wards?)?\b)", re.IGNORECASE
)
# What a mirror would make false, and swapping sides would not mend.
UNFLIPPABLE = re.compile(
    r"\bright (?:next|behind|beside|above|below|under|over|in front|there|here|by|before|after)\b"
    r"|\bleft over\b|o\W?clock|\b\d+ ?[ap]m\b|\b(?:north|south)?(?:east|west)|\b(?:lft|rt|rght)\b",
    re.IGNORECASE,
)
# What a crop could make false, by moving the frame or cutting off what the target is compared to.
CROP_SENSITIVE = SPATIAL_WORDS | {"side", "corner", "edge", "fore", "close", "further"}
SPATIAL = re.compile(rf"\b(?:{'|'.join(CROP_SENSITIVE)})", re.IGNORECASE)
JITTER = 0.2
MIN_CROP = 0.6  # of each edge
MIN_SCALE = 0.8
BORDER = (123, 117, 104)


class Example(NamedTuple):
    photo: Image.Image
    phrases: list[str]
    boxes_xyxy: np.ndarray


def augment(example: Example, rng: Random) -> Example:
    if rng.random() < 0.5 and not any(map(SPATIAL.search, example.phrases)):
        example = crop(example, rng)
    if rng.random() < 0.8:
        example = colour_jitter(example, rng)
    if rng.random() < 0.5 and can_flip(example.phrases):
        example = flip(example)
    return zoom_out(example, rng)


def can_flip(phrases: Iterable[str]) -> bool:
    return not any(map(UNFLIPPABLE.search, phrases))


def flip(example: Example) -> Example:
    photo, phrases, boxes = example
    mirrored = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [photo.width, 0, photo.width, 0]
    return Example(ImageOps.mirror(photo), [swap_sides(phrase) for phrase in phrases], mirrored)


def swap_sides(phrase: str) -> str:
    """Swap whole words: "leftmost" becomes "rightmost", and "bright" stays."""
    return SIDE.sub(lambda word: "right" if word[0].lower() == "left" else "left", phrase)


def crop(example: Example, rng: Random) -> Example:
    """Cut the photo's margins, never into a box."""
    photo, phrases, boxes = example
    most = np.array(photo.size) * (1 - MIN_CROP) / 2
    before = np.vstack([boxes[:, :2], most]).min(0)
    after = np.vstack([photo.size - boxes[:, 2:], most]).min(0)
    left, top, right, bottom = (rng.randint(0, max(0, int(room))) for room in (*before, *after))
    cut = photo.crop((left, top, photo.width - right, photo.height - bottom))
    return Example(cut, phrases, boxes - [left, top, left, top])


def colour_jitter(example: Example, rng: Random) -> Example:
    """Hue stays as it is, since phrases name colours."""
    photo = example.photo
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = change(photo).enhance(rng.uniform(1 - JITTER, 1 + JITTER))
    return example._replace(photo=photo)


def zoom_out(example: Example, rng: Random) -> Example:
    """Add an uneven border. The processor then scales the whole to the model's size."""
    photo, phrases, boxes = example
    growth = 1 / rng.uniform(MIN_SCALE, 1) - 1
    across, down = int(photo.width * growth), int(photo.height * growth)
    left, top = rng.randint(0, across), rng.randint(0, down)
    framed = ImageOps.expand(photo, (left, top, across - left, down - top), BORDER)
    return Example(framed, phrases, boxes + np.array([left, top, left, top]))
