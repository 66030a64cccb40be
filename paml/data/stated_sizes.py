"""What it means that annotations state a size of another shape than their photo has."""

import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from ..processing.photos import QUARTER_TURNS
from .boxes import Floats, Mask, to_xyxy
from .checks import stick_out
from .options import FRACTION
from .photos import Photos
from .table import Table

SHAPE_TOLERANCE = 0.01  # in the aspect ratio, besides a pixel's rounding of each size
ADVICE = (
    "pass --stated-size scale if the photo was stretched since, "
    "or --stated-size ignore if the stated size is wrong"
)


def settle_sizes(
    table: Table, photos: Photos, box_format: str, choice: str | None, is_published: bool
) -> None:
    """Give each row the turn that its box needs, or a fault where only the user can tell.

    choice: `ReadOptions.stated_size`. A published corpus's sizes are right, whatever it says.
    """
    stated, upright = table.annotated_sizes, photos.sizes[table.photo_index]
    differs = _differ(stated, upright)
    sideways = differs & ~_differ(stated[:, ::-1], upright)
    if choice == "ignore":
        stated[sideways if is_published else slice(None)] = np.nan
        return
    if np.isin(_orientations(table, photos, sideways), QUARTER_TURNS).any():
        table.orientations = _drawn_on_stored_pixels(table, photos, sideways, box_format)
    if choice is None:
        is_safe_to_stretch = is_published or box_format.endswith(FRACTION)
        doubted = (sideways if is_safe_to_stretch else differs) & (table.orientations == 1)
        for row in np.flatnonzero(doubted & table.has_box).tolist():
            sizes = "{:g} x {:g}, but the upright photo is {:g} x {:g}"
            fault = f"its stated size is {sizes.format(*stated[row], *upright[row])}; {ADVICE}"
            table.faults[row] = fault


def _drawn_on_stored_pixels(
    table: Table, photos: Photos, sideways: Mask, box_format: str
) -> NDArray[np.int8]:
    """The EXIF orientation for each row whose tool ignored it, and 1 for the others."""
    stated, upright = table.annotated_sizes, photos.sizes[table.photo_index]
    is_known = (stated > 0).all(axis=1) & np.isfinite(upright[:, 0])
    orientations = _orientations(table, photos, is_known)
    is_quarter, is_alike = np.isin(orientations, QUARTER_TURNS), ~_differ(stated, upright)
    # Boxes that do not fit the stored pixels were drawn upright, and only the size is wrong.
    misfits = stick_out(to_xyxy(table.boxes, box_format, stated), stated)
    turned = sideways & is_quarter & ~np.isin(table.photo_index, table.photo_index[misfits])
    # The size of a square or upside-down photo tells nothing, so it follows the other photos.
    shows_a_turn = is_quarter & _differ(upright[:, ::-1], upright)
    if not (shows_a_turn & ~turned).any():
        turned |= is_alike
    return np.where(turned, orientations, 1).astype(np.int8)


def _differ(sizes: Floats, others: Floats) -> Mask:
    """False where a size is unknown."""
    sizes = np.where(sizes > 0, sizes, np.nan)
    stretch = np.log(sizes[:, 0] / sizes[:, 1] * others[:, 1] / others[:, 0])
    rounding = 1 / sizes.min(axis=1) + 1 / others.min(axis=1)
    return np.asarray(np.abs(stretch) > SHAPE_TOLERANCE + rounding)


def _orientations(table: Table, photos: Photos, rows: Mask) -> NDArray[np.int8]:
    """Each row's EXIF orientation. Only the photos of `rows` are opened."""
    found = np.ones(len(photos.paths), np.int8)
    for index in np.unique(table.photo_index[rows]).tolist():
        with warnings.catch_warnings(action="ignore"), Image.open(photos.paths[index]) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        found[index] = orientation if orientation in range(1, 9) else 1
    return found[table.photo_index]
