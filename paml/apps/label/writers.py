"""Labels as our JSON Lines, as COCO, as YOLO or for Label Studio. Each goes photo by photo."""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TextIO

import yaml

from ...core.digests import value_digest
from ...core.files import write_json_lines
from ...core.pictures import save_picture
from ...processing.photos import is_plain, load_photo
from .label_studio import write_config, write_tasks
from .labels import Labels, write_list
from .record import Entry
from .sources import YOLO_MARK

PLAIN_SUFFIXES = (".jpg", ".jpeg", ".png")  # which every YOLO tool reads
MAX_STEM_BYTES = 200


def write_jsonl(labels: Labels, path: Path) -> int:
    def place(entry: Entry) -> dict[str, Any]:
        image = str(PurePosixPath(labels.to_photos, entry.name))
        return {"image": f"./{image}" if image[0].isspace() else image}  # readers trim a cell

    return _write_rows(labels, path, place)


def write_frames(labels: Labels, path: Path) -> int:
    def place(entry: Entry) -> dict[str, Any]:
        return {"video": labels.to_photos, "frame": int(entry.name), "time": entry.time}

    return _write_rows(labels, path, place)


def write_coco(labels: Labels, path: Path) -> int:
    """File names start from the photos' folder, as other tools expect. `info` says where it is."""
    info = {"description": "Model-labelled by PAML", "photo_folder": labels.to_photos}
    images = (
        {"id": number, "file_name": entry.name, "width": entry.size[0], "height": entry.size[1]}
        for number, entry in enumerate(labels.entries(), 1)
    )
    # In ASCII, since pycocotools opens the file in the system's own encoding.
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"info": {json.dumps(info | labels.origin)}, "licenses": []')
        categories = ({"id": i, "name": phrase} for i, phrase in enumerate(labels.phrases, 1))
        _write_list(file, "categories", categories)
        _write_list(file, "images", images)
        count = _write_list(file, "annotations", _annotations(labels))
        file.write("}\n")
    return count


def write_yolo(labels: Labels, folder: Path) -> int:
    """`images/` is flat, and has copies. A turned or unusual photo is written anew."""
    for name in ("images", "labels"):
        (folder / name).mkdir()
    (folder / YOLO_MARK).touch()
    namesakes = Counter(_flat(entry.name).casefold() for entry in labels.entries())
    count = 0
    for entry in labels.entries():
        stem = _flat(entry.name)
        if namesakes[stem.casefold()] > 1:
            stem += f"-{value_digest(entry.name)[:12]}"
        _place_photo(labels.photos / entry.name, folder / "images", stem)
        (width, height), lines = entry.size, []
        for number, (x0, y0, x1, y1), _ in labels.boxes(entry):
            centre = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height
            numbers = *centre, (x1 - x0) / width, (y1 - y0) / height
            lines.append(f"{number} {' '.join(f'{value:.7f}' for value in numbers)}\n")
        (folder / "labels" / f"{stem}.txt").write_text("".join(lines))
        count += len(lines)
    names = {"train": "images", "val": "images", "nc": len(labels.phrases), "names": labels.phrases}
    (folder / "data.yaml").write_text(yaml.safe_dump(names | labels.origin, sort_keys=False))
    return count


class Writer(NamedTuple):
    write: Callable[[Labels, Path], int]  # returns the number of boxes
    makes_folder: bool = False
    write_beside: Callable[[Labels, Path], None] | None = None  # takes the output's own path


WRITERS = {
    "jsonl": Writer(write_jsonl),
    "coco": Writer(write_coco),
    "yolo": Writer(write_yolo, makes_folder=True),
    "label-studio": Writer(write_tasks, write_beside=write_config),
}


def _write_rows(labels: Labels, path: Path, place: Callable[[Entry], dict[str, Any]]) -> int:
    rows = (place(e) | row | labels.origin for e in labels.entries() for row in labels.rows(e))
    return write_json_lines(path, rows)


def _annotations(labels: Labels) -> Iterator[dict[str, Any]]:
    numbered = enumerate(labels.entries(), 1)
    found = ((image, *box) for image, entry in numbered for box in labels.boxes(entry))
    for number, (image, phrase, (x0, y0, x1, y1), score) in enumerate(found, 1):
        width, height = round(x1 - x0, 2), round(y1 - y0, 2)
        ids = {"id": number, "image_id": image, "category_id": phrase + 1}
        box = {"bbox": [x0, y0, width, height], "area": round(width * height, 2)}
        yield ids | box | {"iscrowd": 0, "score": score}


def _write_list(file: TextIO, name: str, items: Iterable[Any]) -> int:
    file.write(f',\n"{name}": ')
    return write_list(file, items)


def _flat(name: str) -> str:
    stem = str(PurePosixPath(name).with_suffix("")).replace("/", "_")
    return stem.encode()[-MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".")


def _place_photo(photo: Path, folder: Path, stem: str) -> None:
    """Tools disagree on whether to turn a phone's photo, so they get it upright."""
    if not is_plain(photo) or photo.suffix.lower() not in PLAIN_SUFFIXES:
        save_picture(load_photo(photo), folder / f"{stem}.jpg", quality=95)
        return
    # Never a link: a trainer may save a photo over itself, as Ultralytics does to mend a JPEG.
    shutil.copyfile(photo, folder / f"{stem}{photo.suffix.lower()}")
