"""Model files from the Hub, or from its local cache when there is no network."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .digests import file_digest, value_digest
from .errors import PamlError
from .files import cache_dir
from .model_files import read_settings

logger = logging.getLogger(__name__)

WEIGHTS = Path(__file__).parents[1] / "weights"
BASE, SMALL, CAPTIONER = WEIGHTS / "base", WEIGHTS / "small", WEIGHTS / "captioner"
BUILT_IN = {folder.name: folder for folder in (BASE, SMALL, CAPTIONER)}
BASE_INT8, BASE_GRAPHS = "base-int8", WEIGHTS / "base-graphs"
INT8_BUILD = 3  # raise it when the same graphs would be rounded differently
MODEL_FILES = ["*.json", "model*.safetensors", "*.onnx", "vocab.txt", "merges.txt", "*.model"]
COMPLETE = ("config.json", "model.safetensors")


def locate(name: str | Path | None) -> Path:
    """Return the folder of a model: a local one, a built-in one, a Hub id, or by default base.

    That of base-int8 is not there until `Grounder.load` has built it.
    """
    found = on_disk(name)
    if isinstance(found, Path) and is_base_int8(found):
        return found
    if not Path(found).is_dir():
        if Path(found).exists():
            raise PamlError(f"{name}: this is a file. Name the model's folder.")
        if "/" not in str(found):
            raise PamlError(
                f"{name}: no such folder. Name a model's folder, a Hub id such as owner/name, "
                "or base, base-int8, small or captioner."
            )
    return model_folder(found)


def on_disk(name: str | Path | None) -> str | Path:
    """A built-in model's folder, or else the name as it is. Nothing is downloaded."""
    if name is None:
        return BASE
    if name == BASE_INT8 and not Path(name).is_dir():
        return _int8_folder()
    return BUILT_IN[str(name)] if name in BUILT_IN and not Path(name).is_dir() else name


def is_base_int8(folder: Path) -> bool:
    return folder.name == BASE_INT8 and folder == _int8_folder()


def records_of(name: str | Path | None) -> Path:
    """The folder that tells how a model was trained, also before base-int8 is built."""
    return BASE if is_base_int8(folder := locate(name)) else folder


def public_name(name: Any) -> Any:
    """A folder goes by its last part alone. The rest would describe the author's machine."""
    return Path(name).resolve().name if isinstance(name, str) and Path(name).is_dir() else name


def model_type(folder: Path) -> str:
    """Told without torch. Of a folder with no config, it is for a loader to say what it is."""
    if not (path := folder / "config.json").exists():
        return ""
    try:
        return str(read_settings(path).get("model_type", ""))
    except ValueError as error:
        raise PamlError(f"{folder}: {error}") from None


def model_folder(name: str | Path, revision: str | None = None) -> Path:
    """Return the folder `name`, or else that Hub repository's files.

    A pinned revision that is in the cache costs no request.
    """
    if Path(name).is_dir():
        return Path(name)
    # Imported late, so that a local ONNX export starts fast.
    from huggingface_hub import constants
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

    if revision and (cached := _cached(str(name), revision)):
        return cached
    try:
        if revision and not constants.HF_HUB_OFFLINE:
            logger.info("Downloading %s", name)
        return _snapshot(str(name), revision)
    except (HFValidationError, RepositoryNotFoundError):
        raise PamlError(f"{name}: no such folder, and no such model on the Hub") from None
    except Exception as error:  # the HTTP client's errors share no base class
        cause = str(error).partition("\n")[0]
        raise PamlError(f"{name}: not a folder, and it did not download ({cause})") from None


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' bars and reports. What they would tell is checked here instead."""
    from transformers.utils import logging as transformers_logging

    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **{**options, "disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(hook)
        transformers_logging.set_verbosity(verbosity)


def _int8_folder() -> Path:
    """Named for all that it is made from, so that an upgrade builds a new one."""
    files = sorted([*BASE.iterdir(), *BASE_GRAPHS.glob("*")])
    sources = [file_digest(file) for file in files if file.name != "results.json"]
    return cache_dir() / "models" / value_digest([INT8_BUILD, sources])[:16] / BASE_INT8


def _cached(name: str, revision: str) -> Path | None:
    try:
        folder = _snapshot(name, revision, local_files_only=True)
    except (OSError, ValueError):
        return None
    return folder if all((folder / file).exists() for file in COMPLETE) else None


def _snapshot(name: str, revision: str | None, local_files_only: bool = False) -> Path:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        name,
        revision=revision,
        allow_patterns=MODEL_FILES,
        ignore_patterns=["*/*"],
        local_files_only=local_files_only,
    )
    return Path(folder)
