"""PAML, OWL-ViT and two trivial baselines, scored by the same code on the same rows.

    python -m benchmarks.accuracy DATA...

Each DATA is scored on its test split, or else on its val split. A stopped run resumes.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from tqdm import tqdm

from paml import Grounder
from paml.corpora import ReadOptions
from paml.errors import run_command
from paml.evaluation.journal import open_journal
from paml.evaluation.scoring import Evaluation
from paml.evaluation.targets import Targets, load_targets
from processing.photos import photo_size

from .owl_vit import OWL_VIT, OwlVit

Contender = Callable[[str, list[str]], list[list[float]]]  # a photo's path and phrases to boxes


def paml_boxes(ground: Grounder, path: str, phrases: list[str]) -> list[list[float]]:
    return [found["box"] for found in ground(path, phrases)]


def fixed_box(margin: float, path: str, phrases: list[str]) -> list[list[float]]:
    width, height = photo_size(path)
    box = [width * margin, height * margin, width * (1 - margin), height * (1 - margin)]
    return [box] * len(phrases)


def compare(corpora: list[Targets], model: str | None, only: str | None) -> None:
    questions: dict[str, dict[str, None]] = defaultdict(dict)  # corpora share photos
    for targets in corpora:
        for path, phrase in zip(targets.paths, targets.phrases, strict=True):
            questions[path][phrase] = None
    contenders: dict[str, tuple[Contender, str]] = {}
    if only != "others":
        ground = Grounder.load(model, "cpu")
        contenders["PAML"] = partial(paml_boxes, ground), ground.identify()[0]
    if only != "paml":
        contenders[OWL_VIT] = OwlVit(), ""
        contenders["The whole photo"] = partial(fixed_box, 0.0), ""
        contenders["A centred box, 60% of each edge"] = partial(fixed_box, 0.2), ""

    print("| Acc@0.5 (95% interval) |", " | ".join(t.describe() for t in corpora), "|")
    print("|---" * (len(corpora) + 1) + "|")
    with open_journal() as journal:
        for name, (contender, version) in contenders.items():
            boxes = {}
            for path, asked in tqdm(questions.items(), name, leave=False, mininterval=5):
                phrases = list(asked)
                answer = partial(contender, path, phrases)
                found = journal.recall([name, version, path, phrases], answer)
                boxes.update({(path, p): box for p, box in zip(phrases, found, strict=True)})
            cells = []
            for targets in corpora:
                rows = [boxes[key] for key in zip(targets.paths, targets.phrases, strict=True)]
                result = Evaluation(targets, rows).result
                interval = " ({:.0f}-{:.0f})".format(*result.interval) if result.interval else ""
                cells.append(f"{result.accuracy:.1f}{interval}")
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model", help="default: the shipped model")
    parser.add_argument("--only", choices=["paml", "others"])
    args = parser.parse_args()
    compare([load_targets(data, None, ReadOptions()) for data in args.data], args.model, args.only)


if __name__ == "__main__":
    sys.exit(run_command(main))
