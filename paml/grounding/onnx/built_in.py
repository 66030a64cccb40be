"""base-int8, which its first use builds in the cache, from graphs that were traced ahead."""

import json
import logging
import lzma
import shutil
from pathlib import Path

from ...core.downloads import BASE, BASE_GRAPHS, model_folder
from ...core.files import atomic_folder, read_json
from ...core.locks import locked
from ...core.provenance import TRAINING_FILE
from .format import GRAPHS, SETTINGS_FILE, TOKENIZER_FILE

logger = logging.getLogger(__name__)

FILES = *GRAPHS, TOKENIZER_FILE, SETTINGS_FILE
FACTORS_FILE = "smoothing.safetensors"
PATIENCE = 3600  # seconds to wait for another process that is building it


def build_if_missing(folder: Path) -> None:
    if _is_whole(folder):
        return
    with locked(folder.with_name("build"), PATIENCE):
        if not _is_whole(folder):
            logger.info("Building base-int8 in %s, once", folder)
            with atomic_folder(folder, old_files="discard") as partial:
                build(partial, BASE_GRAPHS)


def build(folder: Path, traced: Path) -> None:
    import onnx  # late, since running an export does not need it
    from safetensors.numpy import load_file
    from tokenizers.models import BPE

    from .quantization import quantize_as_noted
    from .weightless import put_in_weights

    files, factors = weight_files(), load_file(traced / FACTORS_FILE)
    for name in GRAPHS:
        graph = onnx.load_from_string(lzma.decompress((traced / f"{name}.xz").read_bytes()))
        put_in_weights(graph.graph, files, factors)
        quantize_as_noted(graph)
        onnx.save(graph, folder / name)
    tokenizer = read_json(traced / TOKENIZER_FILE)
    words = (str(files["vision"].with_name(name)) for name in ("vocab.json", "merges.txt"))
    tokenizer["model"] |= zip(("vocab", "merges"), BPE.read_file(*words), strict=True)
    (folder / TOKENIZER_FILE).write_text(json.dumps(tokenizer))
    for path in traced / SETTINGS_FILE, BASE / TRAINING_FILE:
        shutil.copyfile(path, folder / path.name)


def weight_files() -> dict[str, Path]:
    config = read_json(BASE / "config.json")
    return {"head": BASE / "head.safetensors"} | {
        part: model_folder(config[f"{part}_backbone"], config[f"{part}_revision"])
        / "model.safetensors"
        for part in ("vision", "text")
    }


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)
