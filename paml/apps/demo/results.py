"""The files that a visitor keeps. Both are in the pixels of their photo, whatever is on screen."""

import json
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ...core.pictures import photo_suffix_for, save_picture
from ...processing.phrases import Grounded
from ..drawing import draw_found


@dataclass(frozen=True)
class Result:
    path: str
    size: tuple[int, int]
    threshold: float
    all_instances: bool
    phrases: list[str]
    found: Grounded

    def save_picture(self, photo: Image.Image, folder: Path) -> Path:
        file = self._file(folder, photo_suffix_for(self.size).removeprefix("."))
        # A small photo is enlarged for its labels.
        picture = draw_found(photo, self.found, phrases=self.phrases).resize(self.size)
        save_picture(picture, file, quality=95)
        return file

    def save_json(self, folder: Path) -> Path:
        record = {
            "image": Path(self.path).name,
            "width": self.size[0],
            "height": self.size[1],
            "threshold": self.threshold,
            "all_instances": self.all_instances,
            "boxes": self.found,
        }
        (file := self._file(folder, "json")).write_text(json.dumps(record, indent=2), "utf-8")
        return file

    def _file(self, folder: Path, extension: str) -> Path:
        return folder / f"{Path(self.path).stem[:50]}-boxes.{extension}"
