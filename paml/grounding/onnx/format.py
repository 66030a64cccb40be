"""What an ONNX export's folder holds."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from tokenizers import Tokenizer

from ...core.digests import value_digest
from ...core.downloads import is_base_int8
from ...core.files import write_json
from ...core.records import (
    Count,
    Finite,
    Positive,
    PositiveInt,
    Probability,
    check_fields,
    open_record,
)

FORMAT_VERSION = 5
SETTINGS_FILE = "onnx_config.json"
PHOTO_GRAPH, PHRASE_GRAPH, TOKENIZER_FILE = "photos.onnx", "phrases.onnx", "tokenizer.json"
TEXT_GRAPH = "text.onnx"  # with candidates; up to format 3, part of the phrase graph
ESTIMATE_GRAPH = "estimates.onnx"  # with candidates, from format 5
TAKES_PADDING = "takes_padding"  # a note on the text graph, which format 4's lacks
GRAPHS = TEXT_GRAPH, PHOTO_GRAPH, PHRASE_GRAPH, ESTIMATE_GRAPH
THREE = Meta(min_length=3, max_length=3)


@dataclass(frozen=True)
class Settings:
    """precision: fp32 or int8. unwanted_end: a token to drop from the end of each phrase.
    threshold: the default for a phrase's best box. Format 5 added it.
    instance_threshold: the default for every instance, where the model can give them.
    image_sizes: all that the photo graph takes, where its size is not fixed.
    tiles: whether the model was trained with tiles.
    skip_margin: as `ResizeAndPad` has it.
    weights_digest, tokenizer_digest: of what was exported, so that another model's file shows.
    """

    precision: str
    image_size: PositiveInt
    do_pad: bool
    image_mean: Annotated[list[Finite], THREE]
    image_std: Annotated[list[Positive], THREE]
    max_length: PositiveInt
    pad_token_id: Count
    unwanted_end: Count | None
    threshold: Probability | None = None
    instance_threshold: Probability | None = None
    classes: list[str] | None = None
    image_sizes: list[PositiveInt] | None = None
    tiles: bool | None = None
    skip_margin: Positive | None = None
    weights_digest: str | None = None
    tokenizer_digest: str | None = None

    def fingerprint(self) -> dict[str, Any]:
        """An unset option is left out, so that a stopped job knows its model after an upgrade."""
        options = {field.name for field in fields(self) if field.default is None}
        return {k: v for k, v in asdict(self).items() if v is not None or k not in options}

    def write(self, folder: Path) -> None:
        write_json(folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Settings":
        path = folder / SETTINGS_FILE
        with open_record(path, FORMAT_VERSION, "Export the model again.") as record:
            check_fields(settings := cls(**record))
            return settings


def tokenizer_digest(tokenizer: Tokenizer) -> str:
    """Of a sample of its vocabulary: quick, and the same however its file is laid out."""
    size = tokenizer.get_vocab_size()
    return value_digest([size, *map(tokenizer.id_to_token, range(0, size, size // 1000 + 1))])


def is_onnx(folder: Path) -> bool:
    files = SETTINGS_FILE, PHOTO_GRAPH, PHRASE_GRAPH
    return is_base_int8(folder) or any((folder / name).exists() for name in files)
