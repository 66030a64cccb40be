"""A PAML model or OWL-ViT, scored by the same code on the same rows.

    python -m benchmarks.accuracy --model MODEL [DATA...] [--detection DATA...]

Each DATA is scored on its test split, or else on its val split. A stopped run resumes.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from benchmarks.behaviour import auroc, calibration_error
from benchmarks.owl_vit import OwlVit
from paml import Grounder
from paml.core.errors import run_command
from paml.core.journal import Journal, open_journal
from paml.data import ReadOptions
from paml.grounding.evaluation.detection import Detections, load_detection_truth
from paml.grounding.evaluation.overlap import HIT
from paml.grounding.evaluation.scoring import BoxAnswers
from paml.grounding.evaluation.targets import Targets, load_targets
from paml.grounding.lexicon import everyday_names
from paml.processing.phrases import Grounded

Pair = tuple[str, str]  # a photo and a phrase
Questions = dict[str, list[str]]  # each photo's phrases


class Contender(NamedTuple):
    """`detect` gives the instances once for each of `ways`."""

    identity: Any
    ground: Callable[[str, list[str]], Grounded]
    detect: Callable[[str, list[str]], list[Grounded]]
    ways: tuple[str, ...] = ("",)
    threshold: float = 0.0  # its default for one box


def load_contender(model: str | None, size: int | None) -> Contender:
    if model == "owl-vit":
        owl, ways = OwlVit(size), (", as it comes", ", with base's post-processing")
        return Contender([model, size], owl, owl.detect, ways)
    ground = Grounder.load(model, "cpu", size=size)
    guess = partial(ground, threshold=0, split_lists=False)
    own = Contender(ground.identify(), guess, lambda *asked: [guess(*asked, all_instances=True)])
    return own._replace(threshold=ground.choose_threshold(None, False))


def ask(answer: Callable[..., Any], key: Any, questions: Questions, journal: Journal) -> Any:
    photos = tqdm(questions.items(), leave=False, mininterval=5, unit=" photos")
    return {p: journal.recall([key, p, asked], partial(answer, p, asked)) for p, asked in photos}


def wrong_names(targets: Targets) -> list[Pair]:
    """Each photo with the next photo's phrases. Only where no two photos share a kind of thing, as
    in the mosaics, are all of them absent.
    """
    own = defaultdict(list)
    for path, phrase in zip(targets.paths, targets.phrases, strict=True):
        own[path].append(phrase)
    paths = list(own)
    pairs = zip(paths, [*paths[1:], paths[0]], strict=True)
    return [(path, name) for path, other in pairs for name in own[other] if name not in own[path]]


def answer_corpora(
    ground: Callable[..., Grounded],
    identity: Any,
    corpora: Iterable[Targets],
    journal: Journal,
    further: Iterable[Pair] = (),
) -> dict[Pair, Any]:
    pairs = [pair for each in corpora for pair in zip(each.paths, each.phrases, strict=True)]
    questions: Questions = defaultdict(list)  # corpora share photos
    for path, phrase in dict.fromkeys([*pairs, *further]):
        questions[path].append(phrase)
    answers = ask(ground, identity, questions, journal)
    return {(path, row["phrase"]): row for path, rows in answers.items() for row in rows}


def report_grounding(
    contender: Contender, data: list[str], names_data: str | None, journal: Journal
) -> None:
    corpora = {each: load_targets(each, None, ReadOptions()) for each in data}
    wrong = wrong_names(corpora[names_data]) if names_data else []
    found = answer_corpora(contender.ground, contender.identity, corpora.values(), journal, wrong)
    for name, targets in corpora.items():
        rows = [found[pair] for pair in zip(targets.paths, targets.phrases, strict=True)]
        evaluation = BoxAnswers(targets, [row["box"] for row in rows])
        result, scores = evaluation.result, np.array([row["score"] for row in rows])
        interval = " ({:.0f}-{:.0f})".format(*result.interval) if result.interval else ""
        error = calibration_error(scores, evaluation.ious > HIT)
        print(f"{result.description}: Acc@0.5 {result.accuracy:.1f}{interval}, ECE {error:.3f}")
        if name == names_data:
            absent = np.array([found[pair]["score"] for pair in wrong])
            print(f"  AUROC against {len(wrong)} wrong names: {auroc(scores, absent):.3f}")
            kept = (evaluation.ious > HIT) & (scores >= (least := contender.threshold))
            print(f"  At {least}: {kept.mean():.1%} found, {(absent < least).mean():.1%} left out")
            report_unlisted(targets, evaluation.ious > HIT)


def report_unlisted(targets: Targets, hits: np.ndarray) -> None:
    """Leave out the phrases that `base` met in training, as one of its everyday names."""
    names, phrases = everyday_names(), [phrase.lower() for phrase in targets.phrases]
    is_name = np.array([phrase in names for phrase in phrases])
    ends_in_name = is_name | [phrase.split()[-1] in names for phrase in phrases]
    for how, is_listed in ("are", is_name), ("are or end in", ends_in_name):
        print(
            f"  {is_listed.sum()} phrases {how} a name of names.toml. "
            f"The other {(~is_listed).sum()}: Acc@0.5 {100 * hits[~is_listed].mean():.1f}"
        )


def report_detection(contender: Contender, data: str, journal: Journal) -> None:
    truth = load_detection_truth(data, None, ReadOptions())
    questions = dict.fromkeys(truth.photos, truth.classes)
    answers = ask(contender.detect, [contender.identity, "all"], questions, journal)
    for number, way in enumerate(contender.ways):
        found = [(path, *row.values()) for path, own in answers.items() for row in own[number]]
        result = Detections(truth, found).result
        print(f"{result.description}{way}: AP {result.ap:.1f}, AP50 {result.ap50:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--detection", nargs="+", default=[], metavar="DATA")
    parser.add_argument(
        "--names",
        metavar="DATA",
        help="also ask its photos each other's phrases, and score it without those in names.toml",
    )
    parser.add_argument("--model", help="owl-vit, or a PAML model (default: base)")
    parser.add_argument("--size", type=int)
    args = parser.parse_args()
    contender = load_contender(args.model, args.size)
    with open_journal() as journal:
        data = list(dict.fromkeys([*args.data, *filter(None, [args.names])]))
        report_grounding(contender, data, args.names, journal)
        for each in args.detection:
            report_detection(contender, each, journal)


if __name__ == "__main__":
    sys.exit(run_command(main))
