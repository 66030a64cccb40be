"""`python -m paml.weights RUN` makes a run's model a built-in one. For maintainers."""

import argparse
import shutil
import sys
from pathlib import Path
from typing import Any

from ..core.digests import weights_digest
from ..core.downloads import BASE, BUILT_IN
from ..core.errors import PamlError, run_command
from ..core.files import atomic_folder, read_json
from ..core.models import head_weights, save_head
from ..core.outputs import claim
from ..core.provenance import TRAINING_FILE
from ..kinds import kind_of

MOST_BYTES = 25e6  # of a file in git
IDENTITY = "model_type", "vision_backbone"


def ship(run: Path) -> None:
    kind = kind_of(run)
    model, processor = kind.load(run)
    home, head = _home_of(model.config), head_weights(model).values()
    if sum(tensor.nbytes for tensor in head) > MOST_BYTES:
        for tensor in (tensor for tensor in head if tensor.is_floating_point()):
            tensor.copy_(tensor.half())
    with claim([home], [run]), atomic_folder(home, old_files="discard") as staged:
        save_head(model, processor, staged)
        shutil.copyfile(run / TRAINING_FILE, staged / TRAINING_FILE)
        if weights_digest(kind.load(staged)[0]) != weights_digest(model):
            raise PamlError(f"{run}: its backbones are not the Hub's, so its head cannot go alone")
    if home == BASE:
        from .graphs import ship_graphs  # late, since it needs the onnx extra

        ship_graphs()


def _home_of(config: Any) -> Path:
    for folder in BUILT_IN.values():
        own = read_json(folder / "config.json")
        if all(own[name] == getattr(config, name) for name in IDENTITY):
            return folder
    raise PamlError(f"no built-in model has the backbone {config.vision_backbone}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the output folder of a recipe's last stage")
    sys.exit(run_command(lambda: ship(parser.parse_args().run)))
