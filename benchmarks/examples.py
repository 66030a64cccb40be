"""AP50 from a few example photos, beside names alone, OWL-ViT's image queries and training.

    python -m benchmarks.examples EXAMPLES TEST --photos 1 3 7 10 30 --train 3 10 30 --plot FILE

The classes take turns in each draw, so as many photos as classes give one a class, which is the
default. Each figure is a mean over the draws, with F1 at the model's own threshold beside it.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.few_shot import run
from paml import Grounder, ReadOptions
from paml.core.errors import run_command
from paml.core.files import atomic_write
from paml.grounding.evaluation.detection import Detections, DetectionTruth, load_detection_truth
from paml.grounding.example_views import Example, closer_look
from paml.grounding.examples import Examples, read_examples
from paml.processing.phrases import Grounded

OPTIONS = ReadOptions(skip_bad_rows=True)
NAMES, NAMED, UNNAMED, TRAINED = (
    "Names alone",
    "Examples",
    "Examples, meaningless names",
    "Training",
)

Detect = Callable[[str], Grounded]


def draw(pool: list[Example], classes: list[str], count: int, seed: int) -> list[Example]:
    rng, chosen = random.Random(seed), list[Example]()
    for name in islice(cycle(rng.sample(classes, len(classes))), count):
        if left := [each for each in pool if name in dict(each.boxes) and each not in chosen]:
            chosen.append(rng.choice(left))
    return chosen


def renamed(examples: list[Example], names: dict[str, str]) -> list[Example]:
    """Other classes' boxes are left out."""
    boxes = ([(names[n], box) for n, box in each.boxes if n in names] for each in examples)
    return [each._replace(boxes=own) for each, own in zip(examples, boxes, strict=True)]


def score(truth: DetectionTruth, detect: Detect, names: list[str], least: float) -> list[float]:
    """names: what `detect` calls each of the true classes."""
    true_names = dict(zip(names, truth.classes, strict=True))
    rows = ((path, row) for path in truth.photos for row in detect(path))
    found = [(path, true_names[row["phrase"]], row["box"], row["score"]) for path, row in rows]
    result = Detections(truth, found, threshold=least).result
    return [result.ap50, result.f1 or 0]


def score_grounder(truth: DetectionTruth, ground: Grounder, names: list[str]) -> list[float]:
    least = ground.choose_threshold(None, True)
    return score(truth, lambda path: ground(path, names, 0, True), names, least)


def train(examples: list[Example], validation: str, folder: Path) -> Grounder:
    rows = ({"image": str(e.photo), "phrase": n, "box": b} for e in examples for n, b in e.boxes)
    (data := folder / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = "--recipe", "detector", "--init", "base", "--output", folder / "run"
    run("train_accelerate", *flags, "--data", data, "--val-data", validation)
    return Grounder.load(folder / "run", "cpu")


def trials(args: argparse.Namespace) -> Iterator[tuple[str, int, list[float]]]:
    base, truth = Grounder.load(device="cpu"), load_detection_truth(args.test, None, OPTIONS)
    print(truth.describe())
    classes, aliases = truth.classes, dict(pair.split("=") for pair in args.same)
    codes = [f"sku-{4471 + 37 * number}" for number in range(len(classes))]
    pool = [*read_examples(args.examples, OPTIONS).items]
    pool = renamed(pool, {aliases.get(name, name): name for name in classes})
    yield NAMES, 0, score_grounder(truth, base, classes)
    for seed in range(args.draws):
        for count in args.photos or [len(classes)]:
            named = draw(pool, classes, count, seed)
            unnamed = renamed(named, dict(zip(classes, codes, strict=True)))
            ways = [(NAMED, named, classes), (UNNAMED, unnamed, codes)]
            if args.crops and count == len(classes):
                ways += [(f"{way}, one crop", closer_look(e, n), n) for way, e, n in ways]
            for way, examples, names in ways:
                yield (
                    way,
                    count,
                    score_grounder(truth, base.with_examples(Examples(examples)), names),
                )
            if args.owl_vit and count == len(classes):
                from benchmarks.owl_vit import image_guided

                detect = image_guided(closer_look(unnamed, codes))
                yield "OWL-ViT's image queries", count, score(truth, detect, codes, 0.5)
            if count in args.train:
                with tempfile.TemporaryDirectory() as folder:
                    trained = train(named, args.examples, Path(folder))
                    yield TRAINED, count, score_grounder(truth, trained, classes)


def plot(means: dict[str, dict[int, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((6, 3.4), layout="constrained")).subplots()
    axes.axhline(means[NAMES][0], color="grey", linestyle=":", label=NAMES)
    for way in (way for way in (TRAINED, NAMED, UNNAMED) if way in means):
        axes.plot([*means[way]], [*means[way].values()], "o-", label=way)
    axes.set(xlabel="Labelled photos", ylabel="AP50", xscale="log", ylim=0)
    axes.set_xticks([*means[NAMED]], map(str, means[NAMED]))
    axes.minorticks_off()
    axes.legend()
    with atomic_write(path) as partial:
        figure.savefig(partial, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("examples", help="its train split gives them, and its val split validates training")
    add("test")
    add("--photos", type=int, nargs="+")
    add("--train", type=int, nargs="+", default=[], help="those of --photos to train on too")
    add("--draws", type=int, default=3)
    add("--same", nargs="+", default=[], metavar="TEST=EXAMPLE", help="two names of one class")
    add("--crops", action="store_true", help="also give only a crop of each class's largest box")
    add("--owl-vit", action="store_true", help="also give those crops to OWL-ViT")
    add("--plot", type=Path, metavar="PICTURE")
    args = parser.parse_args()
    scores: dict[str, dict[int, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for way, count, own in trials(args):
        print(way, count, *own, file=sys.stderr, flush=True)
        scores[way][count].append(own)
    means: dict[str, dict[int, float]] = defaultdict(dict)
    for way, by_count in scores.items():
        for count, draws in by_count.items():
            means[way][count], f1 = np.mean(draws, 0)
            print(f"{way}, {count} photos: AP50 {means[way][count]:.1f}, F1 {f1:.1f}")
    if args.plot:
        plot(means, args.plot)


if __name__ == "__main__":
    sys.exit(run_command(main))
