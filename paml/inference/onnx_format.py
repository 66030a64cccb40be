"""What an ONNX export's folder holds."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

from ..files import read_versioned, write_json

FORMAT_VERSION = 1
SETTINGS_FILE = "onnx_config.json"
PHOTO_GRAPH, PHRASE_GRAPH, TOKENIZER_FILE = "photos.onnx", "phrases.onnx", "tokenizer.json"


@dataclass(frozen=True)
class Settings:
    """precision: fp32 or int8. unwanted_end: a token to drop from the end of each phrase."""

    precision: str
    image_size: int
    do_pad: bool
    image_mean: list[float]
    image_std: list[float]
    max_length: int
    pad_token_id: int
    unwanted_end: int | None

    def write(self, folder: Path) -> None:
        write_json(folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Settings":
        return read_versioned(
            folder / SETTINGS_FILE,
            FORMAT_VERSION,
            lambda record: cls(**record)._checked(),
            "Export the model again.",
            encoding="utf-8-sig",
        )

    def _checked(self) -> "Settings":
        for name, kind in Settings.__annotations__.items():
            value = getattr(self, name)
            if kind == list[float]:
                numbers = [n for n in value if type(n) in (int, float) and math.isfinite(n)]
                fits = len(numbers) == len(value) == 3
            else:
                fits = isinstance(value, kind)
            if not fits:
                raise ValueError(f"{name} cannot be {value!r}")
        return self


def is_onnx(folder: Path) -> bool:
    return any((folder / name).exists() for name in (SETTINGS_FILE, PHOTO_GRAPH, PHRASE_GRAPH))
