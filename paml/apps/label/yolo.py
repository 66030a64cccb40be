"""Labels as a YOLO set: copies of the photos, a text file for each, and lists of the two splits."""

import logging
import re
import shutil
import warnings
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
import yaml
from PIL import Image

from ...core.digests import value_digest
from ...core.pictures import photo_suffix_for, save_picture
from ...data.masks import Patch
from ...processing.photos import is_plain, load_photo
from ...segmentation.polygons import to_polygon
from .labels import Labels
from .sources import COPIES_MARK

logger = logging.getLogger(__name__)

# What every YOLO tool reads, by Pillow's name for the content.
SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "MPO": (".jpg", ".jpeg"), "PNG": (".png",)}
MAX_STEM_BYTES = 200
NOT_IN_A_LIST = re.compile(r"[/\\\x00-\x1f\x85\u2028\u2029]")


def write_yolo(labels: Labels, folder: Path) -> None:
    """`images/` is flat, and holds both splits."""
    for name in ("images", "labels"):
        (folder / name).mkdir()
    (folder / COPIES_MARK).touch()
    namesakes = Counter(_flat(entry.name).casefold() for entry in labels.entries())
    draws = {}
    for entry in labels.entries():
        stem = _flat(entry.name)
        if namesakes[stem.casefold()] > 1:
            stem += f"-{value_digest(entry.name)[:12]}"
        name = _place_photo(labels.photos / entry.name, folder / "images", stem)
        draws[name] = int(str(entry.digest)[:12], 16) / 16**12
        lines = []
        for number, (x0, y0, x1, y1), _, mask in labels.objects(entry):
            box = [((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)]
            numbers = np.divide(to_polygon(Patch.of(mask)) if mask else box, entry.size).flat
            lines.append(f"{number} {' '.join(f'{value:.7f}' for value in numbers)}\n")
        (folder / "labels" / f"{stem}.txt").write_text("".join(lines))

    splits = _split(draws, labels.val_share)
    for split, names in splits.items():
        listed = "".join(f"./images/{name}\n" for name in names)
        (folder / f"{split}.txt").write_text(listed, "utf-8")
    # Trainers insist on a val.
    settings = {split: f"{split}.txt" if splits else "images" for split in ("train", "val")}
    classes = {"nc": len(labels.phrases), "names": labels.phrases}
    text = yaml.safe_dump(settings | classes | labels.origin, sort_keys=False)
    (folder / "data.yaml").write_text(text)


def _split(draws: dict[str, float], val_share: float) -> dict[str, list[str]]:
    """A photo's draw, from 0 to 1, follows from its bytes, so copies of it stay together and new
    photos do not move it. Only a split that would be empty takes a photo from the other.
    """
    lowest, highest = min(draws.values()), max(draws.values())
    if val_share and lowest == highest:
        logger.warning("one photo cannot be split, so val is the same as train")
    if not val_share or lowest == highest:
        return {}
    splits: dict[str, list[str]] = {"train": [], "val": []}
    for name, draw in draws.items():
        is_val = draw == lowest or draw < min(val_share, highest)
        splits["val" if is_val else "train"].append(name)
    return splits


def _flat(name: str) -> str:
    stem = NOT_IN_A_LIST.sub("_", str(PurePosixPath(name).with_suffix("")))
    return stem.encode()[-MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".")


def _place_photo(photo: Path, folder: Path, stem: str) -> str:
    """Return its name. A photo that another tool could see otherwise than we do is written anew."""
    if suffix := _plain_suffix(photo):
        # Never a link: a trainer may save a photo over itself, as Ultralytics does to mend a JPEG.
        shutil.copyfile(photo, folder / f"{stem}{suffix}")
    else:
        upright = load_photo(photo)
        suffix = photo_suffix_for(upright.size)
        save_picture(upright, folder / f"{stem}{suffix}", quality=95)
    return f"{stem}{suffix}"


def _plain_suffix(photo: Path) -> str | None:
    """The one that fits its content, if that is an upright, opaque JPEG or PNG of 8 bits."""
    if not is_plain(photo):
        return None
    with warnings.catch_warnings(action="ignore"), Image.open(photo) as image:  # of a large one
        if image.mode not in ("RGB", "L", "P") or image.has_transparency_data:
            return None
        fitting = SUFFIXES.get(str(image.format), ())
    return photo.suffix.lower() if photo.suffix.lower() in fitting else next(iter(fitting), None)
