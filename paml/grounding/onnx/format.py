"""What an ONNX export's folder holds."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from ...core.downloads import is_base_int8
from ...core.files import write_json
from ...core.records import open_record

FORMAT_VERSION = 4
# The format that each optional setting needs. An export is stored in the oldest that holds it.
LATER = {"instance_threshold": 2, "classes": 3, "image_sizes": 4}
SETTINGS_FILE = "onnx_config.json"
PHOTO_GRAPH, PHRASE_GRAPH, TOKENIZER_FILE = "photos.onnx", "phrases.onnx", "tokenizer.json"
TEXT_GRAPH = "text.onnx"  # from format 4 on; before, it was part of the phrase graph


@dataclass(frozen=True)
class Settings:
    """precision: fp32 or int8. unwanted_end: a token to drop from the end of each phrase.
    instance_threshold: the default for every instance, where the model can give them.
    image_sizes: all that the photo graph takes, where its size is not fixed.
    """

    precision: str
    image_size: int
    do_pad: bool
    image_mean: list[float]
    image_std: list[float]
    max_length: int
    pad_token_id: int
    unwanted_end: int | None
    instance_threshold: float | None = None
    classes: list[str] | None = None
    image_sizes: list[int] | None = None

    def as_stored(self) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v is not None or k not in LATER}

    def write(self, folder: Path) -> None:
        version = max(LATER.get(name, 1) for name in self.as_stored())
        write_json(folder / SETTINGS_FILE, {"format_version": version, **self.as_stored()})

    @classmethod
    def read(cls, folder: Path) -> "Settings":
        path = folder / SETTINGS_FILE
        with open_record(path, FORMAT_VERSION, "Export the model again.") as record:
            return cls(**record)._checked()

    def _checked(self) -> "Settings":
        for name, kind in Settings.__annotations__.items():
            value = getattr(self, name)
            if kind == list[float]:
                numbers = [n for n in value if type(n) in (int, float) and math.isfinite(n)]
                fits = len(numbers) == len(value) == 3
            elif kind == float | None:
                fits = value is None or (type(value) in (int, float) and 0 <= value <= 1)
            elif kind in (list[str] | None, list[int] | None):
                items = {*get_args(get_args(kind)[0])}
                fits = value is None or (type(value) is list and set(map(type, value)) == items)
            else:
                fits = isinstance(value, kind)
            if not fits:
                raise ValueError(f"{name} cannot be {value!r}")
        return self


def is_onnx(folder: Path) -> bool:
    files = SETTINGS_FILE, PHOTO_GRAPH, PHRASE_GRAPH
    return is_base_int8(folder) or any((folder / name).exists() for name in files)
