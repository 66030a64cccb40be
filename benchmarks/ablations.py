"""The paper's Tables 6 to 9, and our own changes, on a short recipe.

    python -m benchmarks.ablations FLICKR30K_ENTITIES REFCOCO_VAL --output runs/ablations

Each row trains on Flickr30K Entities, and is scored on its val split and across on RefCOCO.
Run the command again to go on: finished rows are kept, and an unfinished one resumes.
"""

import argparse
import itertools
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from accelerate import Accelerator

import train_accelerate
from paml.corpora import load_corpus
from paml.digests import value_digest
from paml.files import write_json
from paml.models import load_model
from paml.provenance import Training
from paml.training.batches import Batcher
from paml.training.recipe import load_recipe
from paml.training.sampling import Rows
from paml.training.validation import validate_and_calibrate

MODULES = {
    "VD": "use_discriminative_encoder",
    "PT": "use_prototypes",
    "MD": "use_multi_stage_decoder",
}


def off(*switches: str) -> str:
    return " ".join(f"--set {switch}=false" for switch in switches)


ROWS = {
    **{f"Base, seed {seed}": f"--seed {seed}" for seed in range(3)},
    "Tables 6-7: no AL": off("use_fusion"),
    **{
        f"Tables 6-7: no {', '.join(names)}": off(*(MODULES[name] for name in names))
        for count in (1, 2, 3)
        for names in itertools.combinations(MODULES, count)
    },
    "Table 8: neither curve": off("use_gaussian", "use_laplacian"),
    "Table 8: Gaussian alone": off("use_laplacian"),
    "Table 8: Laplacian alone": off("use_gaussian"),
    "Table 8: both, fixed λ": off("learn_balance"),
    **{f"Table 9: k = {k}": f"--set num_neighbours={k}" for k in (1, 3, 7, 9)},
    "Positions: DETR's sine": "--set position_encoding=sine",
    "Positions: iRPE": "--set position_encoding=irpe",
    "Ours: no dense loss": "--set dense_loss_weight=0",
    "Ours: no anchors": off("use_anchors"),
    "Ours: no early layer": "--set early_vision_layer=0",
    "Ours: no place prior": off("use_place_prior"),
    "Ours: no text shortcut": off("use_text_shortcut"),
    "Ours: no adapter": "--set num_adapter_layers=0",
    "Ours: no sine positions on f_v": off("use_absolute_positions"),
    "Ours: with the instance picker": "--set use_instance_picker=true",
    "Ours: AdamW at 1e-3 for Muon": "--no-muon --learning-rate 1e-3",
    "Ours: with generated rows": "--expressions 12 --absent-phrases 1",
}


def measure(data: str, across: str, recipe: str, flags: str, output: Path) -> list[float]:
    """Return the accuracy on both corpora. A row's folder is named for all that decides them."""
    folder = output / value_digest([data, across, vars(load_recipe(recipe)), flags])[:12]
    figures = folder / "figures.json"
    if not figures.exists():
        arguments = ["--data", data, "--recipe", recipe, "--output", str(folder), "--resume"]
        with redirect_stdout(sys.stderr):
            if status := train_accelerate.main([*arguments, *flags.split()]):
                sys.exit(status)
        (model, processor), training = load_model(folder), Training.read(folder)
        assert training is not None
        accelerator = Accelerator()
        batcher = Batcher(Rows(load_corpus(across)), processor)
        batcher.cache_features(model.to(accelerator.device).encoder, batcher.rows.samples(1))
        result = validate_and_calibrate(model, batcher, accelerator, workers=1)
        write_json(figures, [training.validation_accuracy, result.accuracy])
        for weights in folder.glob("*.safetensors"):
            weights.unlink()
    return json.loads(figures.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("across")
    parser.add_argument("--output", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--recipe", default=str(Path(__file__).with_name("ablation.toml")))
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    args = parser.parse_args()
    print("| Acc@0.5 | Flickr30K Entities val | RefCOCO val |\n|---|---|---|")
    for name, flags in ROWS.items():
        if args.only in name:
            own, across = measure(args.data, args.across, args.recipe, flags, args.output)
            print(f"| {name} | {own:.1f} | {across:.1f} |", flush=True)


if __name__ == "__main__":
    main()
