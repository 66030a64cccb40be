"""Detection data in which one class stands in a row, beside things that have nothing to do with it.

In real photos the context often gives the answer away. Here only the words can.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from random import Random

import numpy as np
from PIL import Image, ImageOps

from ...core.digests import file_digest, value_digest
from ...core.files import cache_dir
from ...core.pictures import save_picture
from ...core.progress import progress
from ...data.corpus import Corpus
from ...processing.photos import load_photo
from ..lexicon import everyday_names
from .generation import Row, as_generated, new_row

SIDES = 180, 330  # of a cell, in pixels. With one size, a model learns where the seams lie.
COLUMNS = 2, 2, 2, 3, 3, 4
CLOSE_SHARE = 0.75  # of the mosaics, whose objects fill their cells, so that neighbours touch
ALIKE_RATE = 0.4  # how often another cell holds the same sort of thing, such as another animal
MIN_AREA = 0.03  # of its photo, for the object that a cell is cut round. It has no namesake there.
MIN_CLOSE_AREA = 0.12  # the same, for a cell that its object fills
MIN_VISIBLE = 0.35  # the share of another object that must lie in the cell for it to keep a box

Window = tuple[int, int, int, int]  # pixel xyxy
Cell = tuple[Row, Window, bool]  # an object, the window round it, and a flip
Mosaic = dict[Window, Cell]  # by place


def make_mosaics(corpus: Corpus, count: int, seed: int) -> Corpus:
    """The pictures are kept in the cache."""
    photos = defaultdict(list)
    for row in corpus.rows.to_list():
        photos[row["image"]].append(row)
    loose = _anchors(photos.values(), MIN_AREA)
    close = _anchors(photos.values(), MIN_CLOSE_AREA) or loose
    rows: list[Row] = []
    for number in progress(range(count if loose else 0), "Making mosaics", "mosaics"):
        rng = Random(f"{seed} {number}")
        anchors, cut = (close, _cut_close) if rng.random() < CLOSE_SHARE else (loose, _cut)
        mosaic = _lay_out(_draw_cells(anchors, cut, rng), rng)
        rows += _rows(mosaic, photos, f"mosaic {number + 1} of {corpus.name}")
    made = as_generated(corpus, rows)
    return replace(made, name=f"mosaics of {corpus.name}", classes=corpus.classes, cut_from=corpus)


def _anchors(photos: Iterable[list[Row]], min_area: float) -> list[list[Row]]:
    """The objects that a cell can be cut round, by class."""
    large = defaultdict(list)
    for own in photos:
        counts = Counter(row["phrase"] for row in own)
        for row in (row for row in own if counts[row["phrase"]] == 1):
            x0, y0, x1, y1 = row["box"]
            if (x1 - x0) * (y1 - y0) > min_area * row["width"] * row["height"]:
                large[row["phrase"]].append(row)
    return list(large.values())


def _draw_cells(
    by_class: list[list[Row]], cut: Callable[[Row, Random], Cell], rng: Random
) -> list[list[Cell]]:
    columns, repeated = rng.choice(COLUMNS), rng.choice(by_class)
    cells = [first := cut(rng.choice(repeated), rng)]
    for number in range(1, rng.randint(2, columns)):
        is_copy = rng.random() < 0.6
        cells.append(
            (*first[:2], number % 2 != first[2]) if is_copy else cut(rng.choice(repeated), rng)
        )
    alike = [own for own in by_class if own is not repeated and _sort(own) == _sort(repeated)]
    while len(cells) < 2 * columns:
        classes = alike if alike and rng.random() < ALIKE_RATE else by_class
        cells.append(cut(rng.choice(rng.choice(classes)), rng))
    if rng.random() < 0.2:
        rng.shuffle(cells)
    grid = rng.sample([rng.sample(cells[:columns], columns), cells[columns:]], 2)
    return [list(line) for line in zip(*grid, strict=True)] if rng.random() < 0.3 else grid


def _sort(objects: list[Row]) -> str | None:
    name = everyday_names().get(objects[0]["phrase"].lower())
    return name.sort if name else None


def _cut(row: Row, rng: Random) -> Cell:
    low, high = np.reshape(row["box"], (2, 2))
    size = np.array([row["width"], row["height"]])
    side = np.minimum(max((high - low).max() * rng.uniform(1.05, 2), size.min() / 2), size)
    start = np.clip(low - rng.random() * (side - (high - low)), 0, size - side)
    x0, y0, x1, y1 = np.concatenate([start, start + side]).round().astype(int).tolist()
    return row, (x0, y0, x1, y1), rng.random() < 0.5


def _cut_close(row: Row, rng: Random) -> Cell:
    """Each edge lies a little outside the object, or cuts into it."""
    corners = np.reshape(row["box"], (2, 2))
    margins = np.reshape([rng.uniform(-0.15, 0.2) for _ in range(4)], (2, 2)) * [[-1], [1]]
    window = (corners + margins * np.diff(corners, axis=0)).clip(0, [row["width"], row["height"]])
    x0, y0, x1, y1 = window.flatten().round().astype(int).tolist()
    return row, (x0, y0, x1, y1), rng.random() < 0.5


def _lay_out(grid: list[list[Cell]], rng: Random) -> Mosaic:
    rows, columns = (
        list(pairwise(accumulate((rng.randint(*SIDES) for _ in line), initial=0)))
        for line in (grid, grid[0])
    )
    return {
        (x0, y0, x1, y1): cell
        for (y0, y1), line in zip(rows, grid, strict=True)
        for (x0, x1), cell in zip(columns, line, strict=True)
    }


def _rows(mosaic: Mosaic, photos: dict[str, list[Row]], source: str) -> Iterator[Row]:
    *_, width, height = max(mosaic)
    path = _picture(mosaic, (width, height))
    common = {"image": path, "width": width, "height": height, "source": source}
    for place, (anchor, window, flip) in mosaic.items():
        start, end = np.reshape(place, (2, 2))
        for row in photos[anchor["image"]]:
            if (box := _in_cell(row["box"], window, flip)) is not None:
                placed = (start + box * (end - start)).flatten().tolist()
                yield new_row({**row, **common, "box": placed}, row["phrase"])


def _picture(mosaic: Mosaic, size: tuple[int, int]) -> str:
    """Its path in the cache."""
    key = value_digest([(at, file_digest(r["image"]), *cut) for at, (r, *cut) in mosaic.items()])
    if not (path := cache_dir() / "mosaics" / f"{key[:32]}.jpg").exists():
        picture = Image.new("RGB", size)
        for (x0, y0, x1, y1), (anchor, window, flip) in mosaic.items():
            cell = load_photo(anchor["image"]).resize((x1 - x0, y1 - y0), box=window)
            picture.paste(ImageOps.mirror(cell) if flip else cell, (x0, y0))
        save_picture(picture, path, quality=95)
    return str(path)


def _in_cell(box: list[float], window: Window, flip: bool) -> np.ndarray | None:
    """Its two corners as fractions of the cell, if enough of it is there."""
    start, end = np.reshape(window, (2, 2))
    whole = (np.reshape(box, (2, 2)) - start) / (end - start)
    seen = whole.clip(0, 1)
    if np.diff(seen, axis=0).prod() <= MIN_VISIBLE * np.diff(whole, axis=0).prod():
        return None
    if flip:
        seen[:, 0] = 1 - seen[::-1, 0]
    return seen
