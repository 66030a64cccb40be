"""Examples as the pictures that the detector is to look at, each with its boxes."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from ..core.batching import batched
from ..processing.photos import load_photo

logger = logging.getLogger(__name__)

MOST_PHOTOS = 100  # or one a class. With more, training is the better use of the time.
SHEET = 576  # pixels along a sheet of crops
ALONE_FILL, SHEET_FILL, SHEET_ZOOM = 0.9, 0.8, 1.5


class Example(NamedTuple):
    """boxes: a class's name with pixel xyxy, or with None where the photo is a crop of it."""

    photo: Any
    boxes: Sequence[tuple[str, Sequence[float] | None]]
    source: str = "the example"


class View(NamedTuple):
    picture: Image.Image
    names: list[str]
    boxes_xyxy: np.ndarray  # as fractions of the picture
    is_crop: bool = False
    is_small: bool = False  # the detector's smallest size will do


def choose_examples(examples: Sequence[Example]) -> list[Example]:
    """The classes take turns, so that a rare one keeps its photos."""
    by_class: dict[str, list[int]] = {}
    for number, example in enumerate(examples):
        for name in dict(example.boxes):
            by_class.setdefault(name, []).append(number)
    turns = (n for n in chain.from_iterable(zip_longest(*by_class.values())) if n is not None)
    empty = (number for number, example in enumerate(examples) if not example.boxes)
    chosen = list(dict.fromkeys([*turns, *empty]))[: max(MOST_PHOTOS, len(by_class))]
    if len(chosen) < len(examples):
        counts = f"{len(chosen):,} of the {len(examples):,}"
        logger.info("Taking %s example photos. Training can use them all.", counts)
    return [examples[number] for number in sorted(chosen)]


def closer_look(examples: Sequence[Example], names: list[str]) -> list[Example]:
    """A crop of each of those classes' largest box."""
    crops = []
    for name in names:
        boxed = [(box, each) for each in examples for own, box in each.boxes if own == name and box]
        if boxed:
            (x0, y0, x1, y1), example = max(boxed, key=lambda pair: _area(*pair[0]))
            crop = load_photo(example.photo).crop((x0, y0, max(x1, x0 + 1.5), max(y1, y0 + 1.5)))
            crops.append(Example(crop, [(name, None)]))
    return crops


def views_of(examples: Sequence[Example]) -> Iterator[View]:
    crops = []
    for example in examples:
        photo = load_photo(example.photo)
        boxed = [(name, box) for name, box in example.boxes if box is not None]
        crops += [(name, _fitted(photo, SHEET, 1)) for name, box in example.boxes if box is None]
        if boxed or not example.boxes:
            boxes = np.array([box for _, box in boxed], np.float32).reshape(-1, 4)
            yield View(photo, [name for name, _ in boxed], boxes / (photo.size * 2))
    yield from _views_of_crops(crops)


def count_views(examples: Sequence[Example]) -> int:
    are_crops = [[box is None for _, box in example.boxes] for example in examples]
    crops = sum(map(sum, are_crops))
    return sum(not (own and all(own)) for own in are_crops) + crops + -(-crops // 4)


def _area(x0: float, y0: float, x1: float, y1: float) -> float:
    return (x1 - x0) * (y1 - y0)


def _views_of_crops(crops: list[tuple[str, Image.Image]]) -> Iterator[View]:
    """A crop is seen large by itself, and near its own size among three others."""
    for crop in crops:
        yield _sheet([crop], 1, ALONE_FILL, np.inf)._replace(is_small=True)
    for some in batched(crops, 4):
        yield _sheet(some, 2, SHEET_FILL, SHEET_ZOOM)


def _sheet(crops: list[tuple[str, Image.Image]], columns: int, fill: float, zoom: float) -> View:
    """Each crop's edges are smeared over its cell, or it would look like a picture on a wall."""
    sheet, cell, boxes = Image.new("RGB", (SHEET, SHEET), "grey"), SHEET // columns, []
    for number, (_, crop) in enumerate(crops):
        crop = _fitted(crop, fill * cell, zoom)
        left, top = ((cell - side) // 2 for side in crop.size)
        margins = (top, cell - crop.height - top), (left, cell - crop.width - left), (0, 0)
        ground = Image.fromarray(np.pad(np.asarray(crop), margins, "edge"))
        ground = ground.filter(ImageFilter.GaussianBlur(cell / 24))
        ground.paste(crop, (left, top))
        y, x = (cell * place for place in divmod(number, columns))
        sheet.paste(ground, (x, y))
        boxes.append([x + left, y + top, x + left + crop.width, y + top + crop.height])
    return View(sheet, [name for name, _ in crops], np.array(boxes) / SHEET, is_crop=True)


def _fitted(photo: Image.Image, side: float, most_zoom: float) -> Image.Image:
    scale = min(side / max(photo.size), most_zoom)
    return photo.resize([max(1, round(scale * each)) for each in photo.size])
