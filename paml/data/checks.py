"""Checks on boxes: each against its photo, and all of them against their box format."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import PamlError
from .boxes import Floats, Mask, to_xyxy, turn_upright
from .options import BOX_FORMATS, FRACTION
from .table import Table

OVERHANG_PIXELS = 2.0  # by which a box may stick out without a word
MISFIT_FRACTION = 0.05  # of the photo's side: a box that sticks out further does not fit its photo
MIN_MISFITS = 3  # boxes that do not fit, from which the file is in doubt and not only its rows
STRAY_SHARE = 0.05  # of the boxes may not fit the format that they are in
MEANINGS = {
    "xyxy": "x0, y0, x1, y1",
    "xywh": "x, y, width, height",
    "cxcywh": "centre x, centre y, width, height",
}


@dataclass
class CheckedBoxes:
    boxes_xyxy: Floats  # pixels of the photo on disk, clamped
    faults: dict[int, str]  # by row
    overhanging: Mask  # clamped by more than OVERHANG_PIXELS


def check_boxes(table: Table, photo_sizes: Floats, box_format: str) -> CheckedBoxes:
    """Scale each box to its photo and name the bad ones. A photo that is absent has size NaN."""
    sizes = drawn_sizes(table, photo_sizes)
    boxes = to_xyxy(table.boxes, box_format, sizes)
    x0, y0, x1, y1 = boxes.T
    width, height = sizes.T
    is_corners = box_format.startswith("xyxy")
    causes = {
        "is not four finite numbers": ~np.isfinite(table.boxes).all(axis=1),
        "has x1 < x0" if is_corners else "has a negative width": x1 < x0,
        "has y1 < y0" if is_corners else "has a negative height": y1 < y0,
        "has no area": (x1 == x0) | (y1 == y0),
        "lies outside the {} photo": (x0 >= width) | (y0 >= height) | (x1 <= 0) | (y1 <= 0),
        "covers about a pixel, as fractions of the photo would": are_fractions(boxes),
    }
    faults = dict(table.faults)
    for cause, rows in causes.items():
        for row in np.flatnonzero(rows & table.has_box).tolist():
            if row not in faults:
                size = f"{width[row]:g} x {height[row]:g}"
                faults[row] = f"box {show_box(table.boxes[row])} {cause.format(size)}"

    overhanging = _overhang(boxes, sizes).max(axis=1) > OVERHANG_PIXELS
    sizes = np.where(table.orientations[:, None] >= 5, sizes[:, ::-1], sizes)
    scaled = turn_upright(boxes, sizes, table.orientations) * np.tile(photo_sizes / sizes, 2)
    return CheckedBoxes(scaled.clip(0, np.tile(photo_sizes, 2)), faults, overhanging)


def drawn_sizes(table: Table, photo_sizes: Floats) -> Floats:
    """The size at which each box was drawn: as annotated, or else the photo's own."""
    return np.where(table.annotated_sizes > 0, table.annotated_sizes, photo_sizes)


def check_box_format(
    table: Table, photo_sizes: Floats, box_format: str, *, can_choose: bool, insisted: bool
) -> None:
    """Stop if the file as a whole is misread. Skipping rows would keep boxes that are wrong.

    can_choose: --box-format applies to this source.
    insisted: the user named the format and asked to skip the rows that do not fit it.
    """
    judged, boxes, sizes = _judged(table, photo_sizes)
    misfits = _misfits(boxes, box_format, sizes)
    if not misfits.any():
        return
    first = judged[misfits.argmax()]
    example = f"{table.sources[first]}: box {show_box(table.boxes[first])}"
    count = f"{misfits.sum():,} of {len(judged):,} boxes"

    if not box_format.endswith(FRACTION) and are_fractions(boxes).mean() > 0.5:
        formats = fitting_formats(boxes, sizes) or ["xyxy" + FRACTION]
        advice = advise(formats) if can_choose else "This format takes pixels; convert them."
        raise PamlError(f"{example} covers about a pixel, as do {count}. {advice}")
    if misfits.sum() < MIN_MISFITS or insisted:
        return
    tolerance = min(STRAY_SHARE, misfits.mean() / 4)
    if can_choose and (formats := fitting_formats(boxes, sizes, tolerance)):
        raise PamlError(
            f"{example} does not fit as {box_format}, nor do {count}. {advise(formats)} If only "
            f"those rows are wrong, pass --box-format {box_format} --skip-bad-rows."
        )
    if stick_out(to_xyxy(boxes, box_format, sizes), sizes).mean() > 0.5:
        raise PamlError(
            f"{example} does not fit its photo, nor do {count}. If the photos were resized, pass "
            "the originals as --images, or scale the boxes."
        )


def check_not_xywh(table: Table, photo_sizes: Floats) -> None:
    """Stop where boxes that may be xyxy or xywh do not show which they are."""
    judged, boxes, sizes = _judged(table, photo_sizes)
    if not len(judged):
        return
    as_xyxy, as_xywh = (_misfits(boxes, name, sizes).mean() for name in ("xyxy", "xywh"))
    if as_xywh <= STRAY_SHARE or as_xywh < as_xyxy:
        raise PamlError(
            f"{table.sources[judged[0]]}: box {show_box(boxes[0])} could be xyxy or xywh, and the "
            f"other boxes do not show which. {advise(['xyxy', 'xywh'])}"
        )


def fitting_formats(boxes: Floats, sizes: Floats, tolerance: float = STRAY_SHARE) -> list[str]:
    """The box formats in which all but a share of the boxes are real boxes inside their photos."""
    return [name for name in BOX_FORMATS if _misfits(boxes, name, sizes).mean() <= tolerance]


def advise(formats: list[str]) -> str:
    def meaning(name: str) -> str:
        scale = " as fractions of the photo" if name.endswith(FRACTION) else ""
        return MEANINGS[name.removesuffix(FRACTION)] + scale

    return " ".join(f"If these are {meaning(name)}, pass --box-format {name}." for name in formats)


def show_box(box: Floats) -> str:
    return f"[{', '.join(f'{value:g}' for value in box)}]"


def _judged(table: Table, photo_sizes: Floats) -> tuple[list[int], Floats, Floats]:
    """The rows that say something of the box format, their boxes, and the sizes of those."""
    sizes = drawn_sizes(table, photo_sizes)
    rows = np.isfinite(np.hstack([table.boxes, sizes])).all(axis=1) & ~table.is_background
    rows[list(table.faults)] = False
    return np.flatnonzero(rows).tolist(), table.boxes[rows], sizes[rows]


def _misfits(boxes: Floats, box_format: str, sizes: Floats) -> Mask:
    boxes_xyxy = to_xyxy(boxes, box_format, sizes)
    x0, y0, x1, y1 = boxes_xyxy.T
    misfits: Mask = (x1 < x0) | (y1 < y0) | stick_out(boxes_xyxy, sizes)
    return misfits if box_format.endswith(FRACTION) else misfits | are_fractions(boxes)


def stick_out(boxes_xyxy: Floats, sizes: Floats) -> Mask:
    allowed = np.maximum(OVERHANG_PIXELS, MISFIT_FRACTION * np.tile(sizes, 2))
    return np.asarray((_overhang(boxes_xyxy, sizes) > allowed).any(axis=1))


def are_fractions(boxes: Floats) -> Mask:
    return np.asarray((np.abs(boxes) <= 1 + MISFIT_FRACTION).all(axis=1) & boxes.any(axis=1))


def _overhang(boxes_xyxy: Floats, sizes: Floats) -> Floats:
    """How far each side of each box lies beyond its photo, in pixels."""
    return np.hstack([-boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - sizes])
