"""Checks on boxes: each against its photo, and all of them against their box format."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import PamlError
from .boxes import Floats, Mask, to_xyxy
from .options import BOX_FORMATS, FRACTION
from .table import Table

OVERHANG_PIXELS = 2.0  # by which a box may stick out without a word
MISFIT_FRACTION = 0.05  # of the photo's side: a box that sticks out further does not fit its photo
MIN_MISFITS = 3  # boxes that do not fit, from which the file is in doubt and not only its rows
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
        "was drawn on a {} photo, but the upright photo is turned": _turned(sizes, photo_sizes),
    }
    faults = dict(table.faults)
    for cause, rows in causes.items():
        for row in np.flatnonzero(rows & table.has_box).tolist():
            if row not in faults:
                size = f"{width[row]:g} x {height[row]:g}"
                faults[row] = f"box {show_box(table.boxes[row])} {cause.format(size)}"

    overhanging = _overhang(boxes, sizes).max(axis=1) > OVERHANG_PIXELS
    scaled = boxes * np.tile(photo_sizes / sizes, 2)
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
    sizes = drawn_sizes(table, photo_sizes)
    judged = np.flatnonzero(np.isfinite(np.hstack([table.boxes, sizes])).all(axis=1))
    boxes, sizes = table.boxes[judged], sizes[judged]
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
    if can_choose and (formats := fitting_formats(boxes, sizes, min(0.05, misfits.mean() / 4))):
        raise PamlError(
            f"{example} does not fit as {box_format}, nor do {count}. {advise(formats)} If only "
            f"those rows are wrong, pass --box-format {box_format} --skip-bad-rows."
        )
    overhang = _overhang(to_xyxy(boxes, box_format, sizes), sizes) / np.tile(sizes, 2)
    if (overhang > MISFIT_FRACTION).any(axis=1).mean() > 0.5:
        raise PamlError(
            f"{example} does not fit its photo, nor do {count}. If the photos were resized, pass "
            "the originals as --images, or scale the boxes."
        )


def fitting_formats(boxes: Floats, sizes: Floats, tolerance: float = 0.05) -> list[str]:
    """The box formats in which all but a share of the boxes are real boxes inside their photos."""
    return [name for name in BOX_FORMATS if _misfits(boxes, name, sizes).mean() <= tolerance]


def advise(formats: list[str]) -> str:
    def meaning(name: str) -> str:
        scale = " as fractions of the photo" if name.endswith(FRACTION) else ""
        return MEANINGS[name.removesuffix(FRACTION)] + scale

    return " ".join(f"If these are {meaning(name)}, pass --box-format {name}." for name in formats)


def show_box(box: Floats) -> str:
    return f"[{', '.join(f'{value:g}' for value in box)}]"


def _misfits(boxes: Floats, box_format: str, sizes: Floats) -> Mask:
    boxes_xyxy = to_xyxy(boxes, box_format, sizes)
    x0, y0, x1, y1 = boxes_xyxy.T
    allowed = np.maximum(OVERHANG_PIXELS, MISFIT_FRACTION * np.tile(sizes, 2))
    misfits: Mask = (x1 < x0) | (y1 < y0) | (_overhang(boxes_xyxy, sizes) > allowed).any(axis=1)
    return misfits if box_format.endswith(FRACTION) else misfits | are_fractions(boxes)


def are_fractions(boxes: Floats) -> Mask:
    return np.asarray((np.abs(boxes) <= 1 + MISFIT_FRACTION).all(axis=1) & boxes.any(axis=1))


def _overhang(boxes_xyxy: Floats, sizes: Floats) -> Floats:
    """How far each side of each box lies beyond its photo, in pixels."""
    return np.hstack([-boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - sizes])


def _turned(sizes: Floats, photo_sizes: Floats) -> Mask:
    """Boxes drawn by a tool that ignored an EXIF rotation: scaling them would hide the fault."""
    drawn, upright = (np.log(size[:, 0] / size[:, 1]) for size in (sizes, photo_sizes))
    return (np.abs(drawn) > 0.05) & (np.abs(drawn + upright) < 0.01)
