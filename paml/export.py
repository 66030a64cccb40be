"""Write a model as a folder that needs neither this package nor any other download."""

import shutil
from pathlib import Path

from .files import atomic_folder
from .models import load_model, locate, save_model
from .provenance import TRAINING_FILE


def export_hf(name: str | Path | None, folder: Path) -> None:
    with atomic_folder(folder) as partial:
        save_model(*load_model(name), partial)
        if (record := locate(name) / TRAINING_FILE).exists():
            shutil.copyfile(record, partial / TRAINING_FILE)
