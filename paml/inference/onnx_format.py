"""What an ONNX export's folder holds."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

from ..errors import PamlError
from ..files import write_json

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
        path = folder / SETTINGS_FILE
        try:
            record = json.loads(path.read_text("utf-8-sig"))
            version = record.pop("format_version")
            if version <= FORMAT_VERSION:
                return cls(**record)._checked()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise PamlError(f"{path}: damaged ({error}). Export the model again.") from None
        raise PamlError(f"{path}: format version {version} is newer than this code. Upgrade PAML.")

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
