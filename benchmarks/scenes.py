"""Drawn scenes whose captions depend on where things are, with their files of regions.

Each has a square, a circle and a triangle, and says where the square is from the circle. The
triangle is a distractor. Neither the regions' features nor their order tell where anything is.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from paml.core.files import write_json_lines

SHAPES = ("square", "circle", "triangle")
COLOURS = ("red", "green", "blue", "yellow")
RELATIONS = {"left of": (-1, 0), "right of": (1, 0), "above": (0, -1), "below": (0, 1)}
WORDS = ("a", *SHAPES, *COLOURS, *dict.fromkeys(" ".join(RELATIONS).split()))
SIDE, RADIUS = 128, 8  # pixels, of a photo and of a shape
FEATURES, NOISE = 64, 0.3
LOOKS = dict(
    zip(SHAPES + COLOURS, np.random.default_rng(0).normal(size=(7, FEATURES)), strict=True)
)


class Scene(NamedTuple):
    relation: str
    caption: str
    colours: list[str]  # one a region
    regions: dict[str, Any]  # as the processor takes them


def make_scene(number: int) -> Scene:
    """The relations take turns, so that any one guess is right in a quarter of the scenes."""
    rng, relation = np.random.default_rng(number), list(RELATIONS)[number % len(RELATIONS)]
    centres = _place(np.array(RELATIONS[relation]), rng)
    colours = [str(colour) for colour in rng.choice(COLOURS, len(SHAPES))]
    looks = np.array([LOOKS[s] + LOOKS[c] for s, c in zip(SHAPES, colours, strict=True)])
    order = rng.permutation(len(SHAPES))
    regions = {
        "features": rng.normal(looks, NOISE)[order],
        "boxes": np.hstack([centres - RADIUS, centres + RADIUS])[order],
        "tags": np.array(SHAPES)[order],
    }
    caption = f"a {colours[0]} square {relation} a {colours[1]} circle"
    return Scene(relation, caption, [colours[place] for place in order], regions)


def _place(direction: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Centres of shapes that do not overlap. The square is within 18 degrees of the direction.

    iRPE has one bucket for all that is far off on both axes, so wider angles would be ambiguous.
    """
    while True:
        centres = rng.integers(RADIUS, SIDE - RADIUS, (len(SHAPES), 2), endpoint=True)
        gaps = np.abs(centres - np.roll(centres, 1, 0)).max(1)
        offset = centres[0] - centres[1]
        if gaps.min() > 2 * RADIUS and offset @ direction >= 3 * abs(offset @ direction[::-1]):
            return centres


def draw(scene: Scene) -> Image.Image:
    photo = Image.new("RGB", (SIDE, SIDE), "grey")
    pen, regions = ImageDraw.Draw(photo), scene.regions
    for shape, colour, box in zip(regions["tags"], scene.colours, regions["boxes"], strict=True):
        x0, y0, x1, y1 = box.tolist()
        if shape == "triangle":
            pen.polygon([(x0, y1), (x1, y1), (x0 + RADIUS, y0)], colour)
        else:
            (pen.rectangle if shape == "square" else pen.ellipse)((x0, y0, x1, y1), colour)
    return photo


def write_scenes(folder: Path, numbers: range) -> Path:
    """Write the photos, the folder `regions` and the file of captions, which is returned."""
    (folder / "regions").mkdir(parents=True, exist_ok=True)
    rows = []
    for number in numbers:
        scene = make_scene(number)
        draw(scene).save(folder / f"{number}.png")
        np.savez(folder / "regions" / str(number), **scene.regions)
        rows.append({"image": f"{number}.png", "caption": scene.caption})
    write_json_lines(folder / "captions.jsonl", rows)
    return folder / "captions.jsonl"
