"""A fresh export to upload, which is first shown to work where this package is absent.

A kind's probe is a module that imports nothing of ours. Its `installed(model, processor, photo)`
and `exported(folder, photo)` must give the same numbers, and `MOVED` words the gap if they do not.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..core.downloads import on_disk
from ..core.errors import PamlError
from ..core.files import cache_dir, remove
from ..core.outputs import claim
from ..kinds import kind_of
from .card import Address
from .card_edits import Choices, Edits
from .export import write_export

logger = logging.getLogger(__name__)

PROBE_SCRIPT = """
import json, runpy, sys
sys.modules.update(paml=None, modeling_paml=None)  # None bars an import
print(json.dumps(runpy.run_path(sys.argv[1])["exported"](*sys.argv[2:])))
"""
TOLERANCE = 0.05


@contextmanager
def scratch_folder(repo_id: str, model: str) -> Iterator[Path]:
    """Yield an empty folder. A repository always gets the same, so a killed push's is cleared."""
    scratch = cache_dir() / "uploads" / repo_id.replace("/", "--")
    with claim([scratch], [on_disk(model)]):
        remove(scratch)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            remove(scratch)


def stage_model(
    model: str, scratch: Path, address: Address, published: Edits, choices: Choices
) -> Path:
    """Return a folder in `scratch` that holds exactly the files to upload."""
    folder, photo = scratch / "model", scratch / "photo.png"
    folder.mkdir()
    noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    Image.fromarray(noise).save(photo)
    network, processor = write_export(model, folder, address, published, choices)
    probe = import_module(kind_of(folder).probe)
    expected = probe.installed(network, processor, str(photo))
    if not np.isfinite(expected).all():
        raise PamlError(f"{model}: its output is not numbers, so it is damaged")

    logger.info("Loading the export in a clean process")
    found = _run_in_clean_process(model, str(probe.__file__), folder, photo)
    if not (gap := np.abs(np.subtract(found, expected)).max()) <= TOLERANCE:
        raise PamlError(f"{model}: in a clean process its {probe.MOVED.format(gap)}")
    return folder


def _run_in_clean_process(model: str, probe: str, folder: Path, photo: Path) -> Any:
    home = photo.parent / "huggingface"
    apart = {"HF_HOME": str(home), "HF_MODULES_CACHE": str(home / "modules"), "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(
        [sys.executable, "-P", "-c", PROBE_SCRIPT, probe, str(folder), str(photo)],
        env=os.environ | apart,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise PamlError(f"{model}: its export does not load in a clean process ({cause})")
    return json.loads(process.stdout.splitlines()[-1])
