"""Labels as our JSON Lines, as COCO, as YOLO or for Label Studio. Each goes photo by photo."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TextIO

from ...core.files import write_json_lines
from ...data.masks import area
from .label_studio import write_config, write_tasks
from .labels import Labels, write_list
from .record import Entry
from .yolo import write_yolo


def write_jsonl(labels: Labels, path: Path) -> None:
    def place(entry: Entry) -> dict[str, Any]:
        image = str(PurePosixPath(labels.to_photos, entry.name))
        return {"image": f"./{image}" if image[0].isspace() else image}  # readers trim a cell

    def rows(entry: Entry) -> Iterator[dict[str, Any]]:
        for row, (*_, mask) in zip(labels.rows(entry), labels.objects(entry), strict=True):
            yield place(entry) | row | ({"mask": mask} if mask else {}) | labels.origin

    write_json_lines(path, (row for entry in labels.entries() for row in rows(entry)))


def write_coco(labels: Labels, path: Path) -> None:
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
        _write_list(file, "annotations", _annotations(labels))
        file.write("}\n")


class Writer(NamedTuple):
    write: Callable[[Labels, Path], None]
    makes_folder: bool = False
    write_beside: Callable[[Labels, Path], None] | None = None  # takes the output's own path


WRITERS = {
    "jsonl": Writer(write_jsonl),
    "coco": Writer(write_coco),
    "yolo": Writer(write_yolo, makes_folder=True),
    "label-studio": Writer(write_tasks, write_beside=write_config),
}


def _annotations(labels: Labels) -> Iterator[dict[str, Any]]:
    numbered = enumerate(labels.entries(), 1)
    found = ((image, *box) for image, entry in numbered for box in labels.objects(entry))
    for number, (image, phrase, (x0, y0, x1, y1), score, mask) in enumerate(found, 1):
        width, height = round(x1 - x0, 2), round(y1 - y0, 2)
        ids = {"id": number, "image_id": image, "category_id": phrase + 1}
        box: dict[str, Any] = {"bbox": [x0, y0, width, height], "area": round(width * height, 2)}
        if mask:
            box |= {"area": area(mask), "segmentation": mask}
        yield ids | box | {"iscrowd": 0, "score": score}


def _write_list(file: TextIO, name: str, items: Iterable[Any]) -> None:
    file.write(f',\n"{name}": ')
    write_list(file, items)
