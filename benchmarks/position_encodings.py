"""Table 1 of the captioner's paper: five position encodings, with equal budgets.

    python -m benchmarks.position_encodings FLICKR30K_ENTITIES

Each row trains the --recipes in turn with each seed, on a draw of the training photos, and is
scored on the val split. Run it again to go on: finished runs are kept, and the last one resumes.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
from transformers import BatchFeature

from benchmarks.ablations import train
from paml.captioning.evaluation import CaptionAnswers
from paml.captioning.loading import load_captioner
from paml.captioning.regions.cache import RegionCache
from paml.captioning.results import CaptionResult
from paml.core.batching import batched
from paml.core.digests import value_digest
from paml.core.files import write_json, write_json_lines
from paml.core.intervals import resampled_interval
from paml.core.models import choose_device
from paml.data import Corpus, load_corpus
from paml.training.recipe import load_recipe

RECIPE = str(Path(__file__).with_suffix(".toml"))
BATCH = 32
ROWS = {
    "Oscar": ["--set=position_encoding=none"],
    "+ DETR": ["--set=position_encoding=sine"],
    **{
        f"+ iRPE ({on.upper()})": ["--set=position_encoding=irpe", f"--set=irpe_on={on}"]
        for on in ("q", "qk", "qkv")
    },
}


def write_subset(data: str, val: Corpus, count: int, output: Path) -> Path:
    """The captions of `count` training photos, and those of val."""
    learnt = load_corpus(data, "train", captions=True)
    kept = {*Random(0).sample(sorted(learnt.photos), min(count, len(learnt.photos))), *val.photos}
    rows = [
        {"image": str(Path(path).absolute()), "caption": text, "split": corpus.split}
        for corpus in (learnt, val)
        for path, texts in corpus.texts_by_photo().items()
        if path in kept
        for text in texts
    ]
    write_json_lines(path := output / value_digest(rows)[:12] / "captions.jsonl", rows)
    return path


def captions_of(
    args: argparse.Namespace, data: Path, val: Corpus, row: str, seed: int
) -> dict[str, str]:
    """A run's folder is named for all that decides its captions."""
    flags = [f"--seed={seed}", *ROWS[row]]
    if "iRPE" in row:
        flags.append(f"--irpe-lr-multiplier={args.irpe_lr_multiplier}")
    recipes = [vars(load_recipe(recipe)) for recipe in args.recipes]
    run = data.parent / value_digest([recipes, flags])[:12]
    if not (run / "captions.json").exists():
        for stage, recipe in enumerate(args.recipes):
            init = ["--init", run / str(stage - 1)] if stage else []
            train("--data", data, "--recipe", recipe, *init, "--output", run / str(stage), *flags)
        write_json(run / "captions.json", caption(run / str(len(recipes) - 1), val.photos))
    for weights in run.glob("*/*.safetensors"):
        weights.unlink()
    return json.loads((run / "captions.json").read_text("utf-8"))


def caption(folder: Path, photos: list[str]) -> dict[str, str]:
    """From the regions that training has cached, which spares running the detector for each row."""
    model, processor = load_captioner(folder)
    model.to(choose_device(None))
    assert model.detector is not None
    cache = RegionCache(model.detector, processor.image_processor, photos, model.config.max_regions)
    captions = []
    for batch in batched(photos, BATCH):
        inputs = model.region_inputs(cache.read(batch))
        ids = model.generate(**BatchFeature(inputs).to(model.device))
        captions += processor.batch_decode(ids)
    return dict(zip(photos, captions, strict=True))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--output", type=Path, default=Path("runs/position-encodings"))
    parser.add_argument("--recipes", nargs="+", default=[RECIPE], help="one for each stage")
    parser.add_argument("--photos", type=int, default=2000, help="to train on")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[*ROWS], metavar="ROW")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--irpe-lr-multiplier", type=float, default=100.0)
    args = parser.parse_args(argv)
    val, baseline = load_corpus(args.data, "val", captions=True), None
    data = write_subset(args.data, val, args.photos, args.output)
    gain_title = f"CIDEr's gain over {args.rows[0]}"
    print(f"| {val.describe()} |", " | ".join(CaptionResult.METRICS.values()), f"| {gain_title} |")
    print("|---" * (len(CaptionResult.METRICS) + 2) + "|")
    for row in args.rows:
        runs = [CaptionAnswers(val, captions_of(args, data, val, row, seed)) for seed in args.seeds]
        cells = [metric_cell([run.result for run in runs], key) for key in CaptionResult.METRICS]
        ciders = np.mean([run.scores.ciders for run in runs], 0)
        gain = "" if baseline is None else gain_cell(ciders - baseline)
        baseline = ciders if baseline is None else baseline
        print(f"| {row} |", " | ".join(cells), f"| {gain} |", flush=True)


def metric_cell(results: list[CaptionResult], key: str) -> str:
    """One seed's value with its interval, or the mean of several with each seed's value."""
    values = [getattr(result, key) for result in results]
    if len(values) == 1 or None in values:
        return cell(None if None in values else values[0], results[0].intervals.get(key), key)
    each = ", ".join(cell(value, None, key) for value in values)
    return f"{cell(float(np.mean(values)), None, key)} [{each}]"


def gain_cell(gains: np.ndarray) -> str:
    """Photo by photo, which is tighter than the two rows' own intervals."""
    ends = resampled_interval(lambda drawn: gains[drawn].mean(), len(gains))
    return cell(gains.mean(), ends, "cider")


def cell(value: float | None, ends: tuple[float, float] | None, key: str) -> str:
    show = ("{:.1f}" if key == "cider" else "{:.3f}").format
    interval = f" ({show(ends[0])} to {show(ends[1])})" if ends else ""
    return "-" if value is None else show(value) + interval


if __name__ == "__main__":
    main()
