"""Checks on the files of a model's folder, so that a fault names its file. They need no torch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open

from .files import read_json
from .records import Count, Finite, Positive, PositiveInt, Probability, check_type

PROCESSOR_FILE = "processor_config.json"
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
READ_BY_TRANSFORMERS = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json"),
    *("generation_config.json", "model.safetensors.index.json"),
)
IMAGE_SETTINGS = ("image_size", "do_pad", "image_mean", "image_std")
PROCESSOR_TYPES = {
    "image_size": PositiveInt,
    "image_sizes": list[PositiveInt] | None,
    "image_mean": tuple[Finite, Finite, Finite],
    "image_std": tuple[Positive, Positive, Positive],
    "threshold": Probability | None,
    "instance_threshold": Probability | None,
    "skip_margin": Positive | None,
    "tiles": bool | None,
    "do_pad": bool,
    "add_separator": bool,
    "max_length": PositiveInt,
    "max_tag_length": Count,
    "max_regions": Count,
}


@contextmanager
def blaming(name: str, verdict: str = "is damaged") -> Iterator[None]:
    """The libraries raise any kind of error on a wrong file, and seldom say which file it was."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{name} {verdict} ({' '.join(cause.split())[:300]})") from None


def read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"not a model's folder: it has no {path.name}")
    with blaming(path.name):
        if not isinstance(settings := read_json(path), dict):
            raise ValueError("it is not a JSON object")
    return settings


def check_files(folder: Path) -> None:
    """Open each file that transformers would read of a whole model."""
    from tokenizers import Tokenizer

    for path in filter(Path.exists, map(folder.joinpath, READ_BY_TRANSFORMERS)):
        settings = read_settings(path)
        if "index" in path.name and not isinstance(settings.get("weight_map"), dict):
            raise ValueError(f"{path.name} is damaged (it has no weight_map)")
    for path in folder.glob("model*.safetensors"):
        with blaming(path.name), safe_open(path, "np"):
            pass
    if (path := folder / "tokenizer.json").exists():
        with blaming(path.name):
            if not Tokenizer.from_buffer(path.read_bytes()).get_vocab_size(False):
                raise ValueError("it has no tokens")


def check_vocabulary(folder: Path) -> None:
    if not any((folder / name).exists() for name in VOCABULARIES):
        raise ValueError("it has no tokenizer.json")  # transformers would make up an empty one


def read_processor_settings(folder: Path, own: Iterable[str]) -> dict[str, Any]:
    """`own`: the settings that this kind of processor has beside its image processor."""
    settings = read_settings(folder / PROCESSOR_FILE)
    with blaming(PROCESSOR_FILE):
        check_type("image_processor", images := settings["image_processor"], dict)
        values = {name: images[name] for name in IMAGE_SETTINGS} | images
        for name, value in (values | {name: settings[name] for name in own}).items():
            check_type(name, value, PROCESSOR_TYPES.get(name, Any))
    return settings
