"""`python -m paml.weights RUN` makes a run's model the shipped one. For maintainers."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from ..digests import weights_digest
from ..downloads import SHIPPED
from ..errors import PamlError, run_command
from ..models import load_model, save_head
from ..provenance import TRAINING_FILE


def ship(run: Path) -> None:
    model, processor = load_model(run)
    with tempfile.TemporaryDirectory() as name:
        staged = Path(name)
        save_head(model, processor, staged)
        shutil.copyfile(run / TRAINING_FILE, staged / TRAINING_FILE)
        if weights_digest(load_model(staged)[0]) != weights_digest(model):
            raise PamlError(f"{run}: its backbones are not the Hub's, so its head cannot go alone")
        shutil.rmtree(SHIPPED, ignore_errors=True)
        shutil.copytree(staged, SHIPPED)
        SHIPPED.chmod(0o755)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the output folder of a run of the shipped recipe")
    sys.exit(run_command(lambda: ship(parser.parse_args().run)))
