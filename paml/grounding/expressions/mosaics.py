"""Detection data in which one class stands in a row, beside things that have nothing to do with it.

In real photos the context often gives the answer away. Here only the words can.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from random import Random

import numpy as np
from PIL import Image, ImageOps

from ...core.digests import file_digest, value_digest
from ...core.files import cache_dir
from ...core.pictures import save_picture
from ...core.progress import progress
from ...data.corpus import Corpus
from ...processing.photos import load_photo
from .generation import Row, as_generated, new_row

CELL = 256  # pixels
COLUMNS = 2, 2, 2, 3, 3, 4
MIN_AREA = 0.03  # of its photo, for the object that a cell is cut round. It has no namesake there.
MIN_CLOSE_AREA = 0.12  # the same, for a cell that its object fills
MIN_VISIBLE = 0.35  # the share of another object that must lie in the cell for it to keep a box

Cell = tuple[Row, tuple[int, int, int, int], bool]  # an object, the window round it, and a flip


def make_mosaics(corpus: Corpus, count: int, seed: int) -> Corpus:
    """In the second half, objects fill their cells, so that neighbours touch. The pictures are
    kept in the cache.
    """
    photos = defaultdict(list)
    for row in corpus.rows.to_list():
        photos[row["image"]].append(row)
    loose = _anchors(photos.values(), MIN_AREA)
    close = _anchors(photos.values(), MIN_CLOSE_AREA) or loose
    rows: list[Row] = []
    for number in progress(range(count if loose else 0), "Making mosaics", "mosaics"):
        anchors, cut = (loose, _cut) if number < count / 2 else (close, _cut_close)
        cells = _draw_cells(anchors, cut, Random(f"{seed} {number}"))
        rows += _rows(cells, _picture(cells), photos, f"mosaic {number + 1} of {corpus.name}")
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
    first = cut(rng.choice(repeated), rng)
    kin = [first]
    for number in range(1, rng.randint(2, columns)):
        is_copy = rng.random() < 0.5
        kin.append(
            (*first[:2], number % 2 != first[2]) if is_copy else cut(rng.choice(repeated), rng)
        )
    others = [cut(rng.choice(rng.choice(by_class)), rng) for _ in range(2 * columns - len(kin))]
    cells = kin + others
    if rng.random() < 0.2:
        rng.shuffle(cells)
    grid = rng.sample([rng.sample(cells[:columns], columns), cells[columns:]], 2)
    return [list(line) for line in zip(*grid, strict=True)] if rng.random() < 0.3 else grid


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


def _picture(grid: list[list[Cell]]) -> str:
    """Its path in the cache."""
    key = value_digest([[(file_digest(r["image"]), *cut) for r, *cut in line] for line in grid])
    if not (path := cache_dir() / "mosaics" / f"{key[:32]}.jpg").exists():
        picture = Image.new("RGB", (CELL * len(grid[0]), CELL * len(grid)))
        for corner, (anchor, window, flip) in _placed(grid):
            cell = load_photo(anchor["image"]).resize((CELL, CELL), box=window)
            picture.paste(ImageOps.mirror(cell) if flip else cell, corner)
        save_picture(picture, path, quality=95)
    return str(path)


def _rows(
    grid: list[list[Cell]], path: str, photos: dict[str, list[Row]], source: str
) -> Iterator[Row]:
    width, height = CELL * len(grid[0]), CELL * len(grid)
    common = {"image": path, "width": width, "height": height, "source": source}
    for corner, (anchor, window, flip) in _placed(grid):
        for row in photos[anchor["image"]]:
            if (box := _in_cell(row["box"], window, flip)) is not None:
                placed = (CELL * box + corner).flatten().tolist()
                yield new_row({**row, **common, "box": placed}, row["phrase"])


def _placed(grid: list[list[Cell]]) -> Iterator[tuple[tuple[int, int], Cell]]:
    """Each cell with its top left corner."""
    for down, line in enumerate(grid):
        for across, cell in enumerate(line):
            yield (CELL * across, CELL * down), cell


def _in_cell(box: list[float], window: tuple[int, ...], flip: bool) -> np.ndarray | None:
    """Its two corners as fractions of the cell, if enough of it is there."""
    start, end = np.reshape(window, (2, 2))
    whole = (np.reshape(box, (2, 2)) - start) / (end - start)
    seen = whole.clip(0, 1)
    if np.diff(seen, axis=0).prod() <= MIN_VISIBLE * np.diff(whole, axis=0).prod():
        return None
    if flip:
        seen[:, 0] = 1 - seen[::-1, 0]
    return seen
