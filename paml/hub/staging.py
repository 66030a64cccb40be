"""A fresh export to upload, which is first shown to work where this package is absent."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from processing.phrases import Grounded

from ..errors import PamlError
from ..export import write_export
from .card import Address
from .card_edits import Edits

logger = logging.getLogger(__name__)

STRANGER = Path(__file__).with_name("stranger.py")
PHRASES = ["the dog on the left", "a red ball"]
PIXEL_TOLERANCE = 0.05


@contextmanager
def staged(model: str, address: Address, published: Edits) -> Iterator[Path]:
    """Yield a temporary folder that holds exactly the files to upload."""
    with tempfile.TemporaryDirectory(prefix="paml-") as scratch:
        folder, photo = Path(scratch, "model"), Path(scratch, "photo.png")
        folder.mkdir()
        noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
        Image.fromarray(noise).save(photo)
        expected = _boxes(write_export(model, folder, address, published)(photo, PHRASES))
        if not np.isfinite(expected).all():
            raise PamlError(f"{model}: its boxes are not numbers, so its weights are damaged")

        logger.info("Loading the export in a clean process")
        found = _boxes(_ground_as_stranger(model, folder, photo))
        if not (gap := np.abs(found - expected).max()) <= PIXEL_TOLERANCE:
            raise PamlError(f"{model}: in a clean process its boxes move by {gap:.2f} pixels")
        yield folder


def _ground_as_stranger(model: str, folder: Path, photo: Path) -> Grounded:
    home = photo.parent / "huggingface"
    apart = {"HF_HOME": str(home), "HF_MODULES_CACHE": str(home / "modules"), "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(
        [sys.executable, "-P", str(STRANGER), str(folder), str(photo), *PHRASES],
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


def _boxes(found: Grounded) -> np.ndarray:
    return np.array([row["box"] for row in found])
