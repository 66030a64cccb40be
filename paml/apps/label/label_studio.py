"""Label Studio's tasks with pre-annotations, least certain first, and its labelling config."""

import html
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from ...core.files import atomic_write
from ...data.brushes import write_brush
from ...data.masks import Patch
from .labels import Labels, write_list
from .record import Entry

logger = logging.getLogger(__name__)

FROM_NAME, TO_NAME = "label", "image"  # as in Label Studio's own template for bounding boxes
# For every model: a project pre-labels only with the version that its first import had.
MODEL_VERSION = "PAML"
NOT_IN_XML = re.compile("[\x00-\x1f\ufffe\uffff]")


def write_tasks(labels: Labels, path: Path) -> None:
    ranked = sorted(labels.done, key=lambda done: certainty(labels.recorded(done.read())))
    with path.open("w", encoding="ascii") as file:
        write_list(file, (_task(labels, done.read()) for done in ranked))
        file.write("\n")


def certainty(recorded: Iterable[tuple[int, list[float], float, float]]) -> float:
    """The margin of a photo's closest call: 0 for a score at the threshold, 1 for one of 0 or 1.

    Boxes under the threshold count too, since each may be an object that was missed.
    """

    def margin(score: float, threshold: float) -> float:
        room = threshold if score < threshold else 1 - threshold
        return abs(score - threshold) / room if room else 0.0

    return round(min((margin(*box[2:]) for box in recorded), default=1.0), 6)


def config_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.label_config.xml")


def write_config(labels: Labels, out: Path) -> None:
    """One that is there stays, since people add their own colours and keys."""
    path, text = config_path(out), _config(labels)
    if not path.exists():
        with atomic_write(path) as partial:
            partial.write_bytes(text)
    elif path.read_bytes() != text:
        logger.warning("%s was kept. Check that it fits these labels, or delete it.", path)
    photos = labels.photos.resolve()
    root = photos.parents[len(_from_root(labels).parts) - 1] if photos.name else photos
    logger.info("Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and")
    logger.info("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s", root)
    logger.info("The project's labelling config is %s, and its local storage is %s", path, photos)


def _task(labels: Labels, entry: Entry) -> dict[str, Any]:
    prediction = {
        "model_version": MODEL_VERSION,
        "score": certainty(labels.recorded(entry)),
        "result": list(_regions(labels, entry)),
    }
    return {
        "data": {TO_NAME: f"/data/local-files/?d={quote(str(_from_root(labels) / entry.name))}"},
        # It stays with a task that was corrected, so it does not say that a model made the labels.
        "meta": {
            "format_version": labels.origin["format_version"],
            "photo_folder": labels.to_photos,
            "prelabelled_by": labels.model,
        },
        "predictions": [prediction],
    }


def _regions(labels: Labels, entry: Entry) -> Iterator[dict[str, Any]]:
    width, height = entry.size
    kind = _control(labels).lower()
    for number, (phrase, box, score, mask) in enumerate(labels.objects(entry), 1):
        if mask:
            shape = {"format": "rle", "rle": write_brush(Patch.of(mask))}
        else:
            shape = _rectangle(box, width, height)
        yield {
            "id": f"box{number}",
            "type": kind,
            "from_name": FROM_NAME,
            "to_name": TO_NAME,
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "score": score,
            "value": {**shape, kind: [_name(labels.phrases[phrase])]},
        }


def _rectangle(box_xyxy: list[float], width: int, height: int) -> dict[str, Any]:
    x0, y0, x1, y1 = box_xyxy
    place = {"x": x0 / width, "y": y0 / height}
    place |= {"width": (x1 - x0) / width, "height": (y1 - y0) / height}
    return {name: round(100 * value, 6) for name, value in place.items()} | {"rotation": 0}


def _control(labels: Labels) -> str:
    """A brush, unlike a polygon, can leave holes and paint several pieces."""
    return "BrushLabels" if labels.masks else "RectangleLabels"


def _from_root(labels: Labels) -> PurePosixPath:
    """The way down to the photos, from the nearest folder that holds both them and the output.

    Label Studio serves no storage that is its document root itself, so the way is never empty.
    """
    way = PurePath(labels.to_photos)
    down = [] if way.is_absolute() else [part for part in way.parts if part != ".."]
    return PurePosixPath(*down or [labels.photos.resolve().name])


def _config(labels: Labels) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=TO_NAME, value=f"${TO_NAME}", zoom="true")
    boxes = ElementTree.SubElement(view, _control(labels), name=FROM_NAME, toName=TO_NAME)
    for name in dict.fromkeys(map(_name, labels.phrases)):
        label = ElementTree.SubElement(boxes, "Label", value=name)
        if "$" in name:  # a button would show a field of the task in place of $word
            label.set("html", html.escape(name))
    ElementTree.indent(view)
    return f"{ElementTree.tostring(view, 'unicode')}\n".encode()


def _name(phrase: str) -> str:
    return NOT_IN_XML.sub(" ", phrase)
