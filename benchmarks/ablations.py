"""The paper's Tables 6 and 7 on `base`: each choice of modules, with three seeds.

    python -m benchmarks.ablations --data TRAINING_DATA... --test DATA... --output runs/ablations

Run the command again to go on: finished runs are kept, and an unfinished one resumes.
"""

import argparse
import itertools
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from accelerate import Accelerator

import train_accelerate
from paml.core.digests import value_digest
from paml.core.files import write_json
from paml.data import Corpus, ReadOptions
from paml.data.held_out import load_test_split
from paml.grounding.loading import load_model
from paml.grounding.training.batches import Batcher
from paml.grounding.training.rows import PhraseRows
from paml.grounding.training.validation import validate_and_calibrate
from paml.training.recipe import load_recipe

MODULES = {
    "VD": "use_discriminative_encoder",
    "PT": "use_prototypes",
    "MD": "use_multi_stage_decoder",
}
ROWS = {
    " + ".join(names) or "None": [f"{MODULES[name]}=false" for name in MODULES if name not in names]
    for count in range(len(MODULES) + 1)
    for names in itertools.combinations(MODULES, count)
}


def train(*flags: object) -> None:
    """Start a run, or go on with it. Standard output is for the table."""
    with redirect_stdout(sys.stderr):
        if status := train_accelerate.main([*map(str, flags), "--resume"]):
            sys.exit(status)


def score(folder: Path, corpora: list[Corpus]) -> list[float]:
    """Acc@0.5 on each corpus, from cached features."""
    (model, processor), accelerator = load_model(folder), Accelerator()
    metrics = []
    for corpus in corpora:
        batcher = Batcher(PhraseRows(corpus), processor)
        batcher.cache_features(model.to(accelerator.device).encoder, batcher.rows.samples(1))
        metrics.append(validate_and_calibrate(model, batcher, accelerator, workers=1).accuracy)
    return metrics


def measure(args: argparse.Namespace, flags: list[str], corpora: list[Corpus]) -> list[float]:
    """A run's folder is named for all that decides its metrics."""
    recipe = vars(load_recipe(args.recipe))
    folder = args.output / value_digest([args.data, args.test, recipe, flags])[:12]
    metrics = folder / "metrics.json"
    if not metrics.exists():
        train("--data", *args.data, "--recipe", args.recipe, "--output", folder, *flags)
        write_json(metrics, score(folder, corpora))
        for weights in folder.glob("*.safetensors"):
            weights.unlink()
    return json.loads(metrics.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--test", nargs="+", required=True, metavar="DATA")
    parser.add_argument("--output", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--recipe", default=str(Path(__file__).with_name("ablation.toml")))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[*ROWS], metavar="ROW")
    args = parser.parse_args()
    corpora = [load_test_split(data, None, ReadOptions()) for data in args.test]
    print("| Acc@0.5, mean ± standard deviation |", " | ".join(c.name for c in corpora), "|")
    print("|---" * (len(corpora) + 1) + "|")
    for name in args.rows:
        flags = [f"--set={setting}" for setting in ROWS[name]]
        runs = np.array([measure(args, [f"--seed={seed}", *flags], corpora) for seed in args.seeds])
        spread = runs.std(0, ddof=min(1, len(runs) - 1))
        cells = [f"{mean:.1f} ± {sd:.1f}" for mean, sd in zip(runs.mean(0), spread, strict=True)]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
