"""A folder with a subfolder of crops for each class, as torchvision's ImageFolder reads it."""

import logging
from pathlib import Path

from ..core.errors import PamlError
from ..processing.photos import photo_size
from .layout import PHOTO_SUFFIXES, entries, files_below, files_in, split_folders
from .readers import USUAL_SUFFIXES, other_suffixes
from .readers.yolo_layout import is_label_file
from .source import normalise_phrase
from .splits import split_of_folder

logger = logging.getLogger(__name__)

PHOTO_FOLDERS = ("images", "jpegimages")
LAYOUT = "Put crops in a subfolder that is named after their class, or name a file of boxes."


def find_crops(folder: Path) -> dict[str, list[Path]] | None:
    """Each class's photos, or None if this is no folder or may be part of annotated data."""
    if folder.is_file() and folder.suffix.lower() in PHOTO_SUFFIXES:
        raise PamlError(f"{folder}: this is a photo. {LAYOUT}")
    if not folder.is_dir() or _has_annotations(folder):
        return None
    inner = entries(folder, only_folders=True)
    if inner and all(split_of_folder(path.name) for path in inner):  # a class may be "train" too
        folder = split_folders(folder).get("train", [folder])[0]
        inner = entries(folder, only_folders=True)
    if any(path.name.lower() in PHOTO_FOLDERS for path in (folder, *inner)):
        return None  # YOLO's labels lie beside its images
    if all(split_of_folder(path.name) for path in inner):
        raise PamlError(f"{folder}: it has neither annotations nor a class's folder. {LAYOUT}")
    if loose := files_in(folder, PHOTO_SUFFIXES):
        logger.warning("%s: left out, as in no class's folder (%d in all)", loose[0], len(loose))
    crops: dict[str, list[Path]] = {}
    for path in inner:
        crops.setdefault(_class_name(path), []).extend(_photos_in(path))
    return crops


def _has_annotations(folder: Path) -> bool:
    """Notes, and a file for --classes, may lie among crops."""
    suffixes = {*USUAL_SUFFIXES, *other_suffixes("phrase"), ".txt", ".xml", ".arrow", ".p"}
    return any(
        is_label_file(path) if path.suffix.lower() == ".txt" else path.stem.lower() != "classes"
        for path in files_below(folder, suffixes)
    ) or any(folder.glob("data.y*ml"))


def _class_name(folder: Path) -> str:
    if (
        not (name := normalise_phrase(folder.name))
        or name.encode(errors="replace").decode() != name
    ):
        raise PamlError(f"{str(folder)!a}: a class's name must be text in Unicode. Rename it.")
    return name


def _photos_in(folder: Path) -> list[Path]:
    if not (photos := list(files_below(folder, PHOTO_SUFFIXES))):
        raise PamlError(f"{folder}: this class has no photo. Add a crop, or remove the folder.")
    for path in photos:
        photo_size(path)  # it refuses what does not open
    return photos
