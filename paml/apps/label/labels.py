"""What a finished run gives each writer, and what the writers share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO

from ...data.masks import Rle
from ...data.source import LABELS_VERSION
from .mask_record import MaskRecord
from .record import Done, Entry


@dataclass(frozen=True)
class Labels:
    """photos: the folder or video. to_photos: the way there from the output's folder.
    val_share: of the photos, for a format that has splits.
    """

    done: Sequence[Done]
    phrases: list[str]
    thresholds: Mapping[str, float]
    model: str
    photos: Path
    to_photos: str
    masks: MaskRecord | None = None
    val_share: float = 0.0

    @property
    def origin(self) -> dict[str, Any]:
        return {"model_labelled": True, "model": self.model, "format_version": LABELS_VERSION}

    def entries(self) -> Iterator[Entry]:
        return map(Done.read, self.done)

    def recorded(self, entry: Entry) -> Iterator[tuple[int, list[float], float, float]]:
        """The phrase's number, the xyxy box, the score and the threshold that it must reach."""
        for turn, found in enumerate(entry.found):
            number = int(found[5]) if found[5:] else turn
            box = [round(value, 2) for value in found[:4]]
            yield number, box, found[4], self.thresholds[self.phrases[number]]

    def boxes(self, entry: Entry) -> Iterator[tuple[int, list[float], float]]:
        for number, box, score, threshold in self.recorded(entry):
            if score >= threshold and box[0] < box[2] and box[1] < box[3]:
                yield number, box, score

    def rows(self, entry: Entry) -> Iterator[dict[str, Any]]:
        for number, box, score in self.boxes(entry):
            yield {"phrase": self.phrases[number], "box": box, "score": score}

    def objects(self, entry: Entry) -> Iterator[tuple[int, list[float], float, Rle | None]]:
        """A photo's `boxes`, each with its mask if the run has them."""
        masks = self.masks.read(entry.digest, None, list(self.rows(entry))) if self.masks else []
        for (number, box, score), mask in zip_longest(self.boxes(entry), masks):
            yield number, box, score, mask


def write_list(file: TextIO, items: Iterable[Any]) -> None:
    """Write a JSON list in ASCII, an item a line."""
    file.write("[")
    for number, item in enumerate(items):
        file.write(f"{',' if number else ''}\n{json.dumps(item)}")
    file.write("\n]")
