"""A contact sheet of a corpus, to see that its boxes sit where they should."""

import random

from PIL import Image

from ..data.corpus import Corpus
from ..data.schema import Columns, select, to_list
from ..processing.photos import load_photo
from .drawing import contact_sheet, draw_boxes, fit_tile

BOXES_A_PHOTO = 4  # more would hide the photo
INSTANCES_A_PHOTO = 50  # in detection data, a box that is not drawn looks like one that is missing


def preview(corpus: Corpus, count: int, seed: int) -> Image.Image:
    """Draw some photos, chosen at random, each with its first few different boxes."""
    photos = corpus.photos
    chosen = sorted(random.Random(seed).sample(range(len(photos)), min(count, len(photos))))
    rows: dict[str, list[int]] = {photos[index]: [] for index in chosen}
    for index, path in enumerate(corpus.column("image")):
        if path in rows:
            rows[path].append(index)
    most = INSTANCES_A_PHOTO if corpus.classes else BOXES_A_PHOTO
    return contact_sheet(
        [_tile(path, select(corpus.columns, indices), most) for path, indices in rows.items()]
    )


def _tile(path: str, rows: Columns, most: int) -> Image.Image:
    phrases: dict[tuple[float, ...], str] = {}
    for phrase, box in zip(rows["phrase"], to_list(rows["box"]), strict=True):
        if box is not None and len(phrases) < most:
            phrases.setdefault(tuple(box), phrase)
    photo, boxes = fit_tile(load_photo(path), list(phrases))
    return draw_boxes(photo, boxes, list(phrases.values()))
