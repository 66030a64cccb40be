"""Run those of the paper's experiments for which there is a model and a corpus."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ...core.downloads import records_of
from ...core.errors import PamlError
from ...core.progress import align
from ...core.provenance import TRAINING_FILE, Training
from ...data import ReadOptions
from ..results import AccuracyResult
from .discovery import Part, find_corpora
from .evaluator import Evaluator
from .protocols import CORPORA, EXPERIMENTS, Experiment
from .targets import Targets, load_targets

logger = logging.getLogger(__name__)

HEADER = ("Tested on", "Ours", "95% interval", "The paper's", "Ours is on")
FOOTER = "Acc@0.5 in percent. The paper's figures are as published: ViT-B/16, whole splits."

Model = str | None  # a folder, a Hub id, or a built-in name


@dataclass(frozen=True)
class Outcome:
    """An experiment's result, or else why it has none."""

    experiment: Experiment
    model: Model
    result: AccuracyResult | None
    not_run: str | None = None


def reproduce(
    places: Sequence[str],
    models: dict[str, Model],
    options: ReadOptions,
    load: Callable[[Model], Evaluator],
    store: bool,
) -> list[Outcome]:
    """Test each model, given by the corpus that it was trained on. One is loaded at a time."""
    found = find_corpora(places, options.encoding)
    experiments = [
        each
        for each in EXPERIMENTS
        if each.trained_on in models and (each.paper_accuracy or _part(each) in found)
    ]
    wanted = dict.fromkeys(map(_part, experiments))
    corpora = _read({part: found[part] for part in wanted if part in found}, options)
    if not corpora:
        names = ", ".join(dict.fromkeys(CORPORA[key] for key, _ in wanted)) or "its own corpus"
        raise PamlError(f"no split to test on could be read. These models are tested on {names}.")

    results: dict[Experiment, AccuracyResult] = {}
    for key, model in models.items():
        own = [each for each in experiments if each.trained_on == key and _part(each) in corpora]
        if own:
            results |= _run(load(model), {each: corpora[_part(each)] for each in own}, store)
    outcomes = []
    for each in experiments:
        cause = "the corpus could not be read" if _part(each) in found else "no corpus"
        result = results.get(each)
        outcomes.append(Outcome(each, models[each.trained_on], result, None if result else cause))
    return outcomes


def models_by_corpus(arguments: Sequence[Model]) -> dict[str, Model]:
    """Read `CORPUS=MODEL`, or `MODEL` alone where its training record names one corpus."""
    models: dict[str, Model] = {}
    for argument in arguments:
        label, equals, rest = (argument or "").partition("=")
        is_labelled = bool(equals) and label.lower() in CORPORA
        model = rest if is_labelled else argument
        key = _corpus_of(model, label.lower() if is_labelled else None)
        if key in models:
            raise PamlError(f"two models were trained on {CORPORA[key]}. Give one at a time.")
        models[key] = model
    return models


def _corpus_of(model: Model, claimed: str | None) -> str:
    name, training = model or "base", Training.read(records_of(model))
    keys = {data.key for run in (training.runs if training else []) for data in run.data}
    if claimed is None:
        if len(keys) == 1 and keys <= CORPORA.keys():
            return keys.pop()
        raise PamlError(
            f"{name}: it has no {TRAINING_FILE} that names just one of the paper's corpora. "
            f"Pass --model CORPUS=MODEL, where CORPUS is one of {', '.join(CORPORA)}."
        )
    if recorded := ", ".join(sorted(keys)) if keys - {claimed} else None:
        if claimed not in keys and keys & CORPORA.keys():
            raise PamlError(f"{name}: its {TRAINING_FILE} names {recorded}, not {claimed}.")
        logger.warning(
            "%s was trained on %s, where the paper's saw only %s", name, recorded, claimed
        )
    return claimed


def _read(found: dict[Part, str], options: ReadOptions) -> dict[Part, Targets]:
    """All splits are checked before the first model runs, so that faults show at once."""
    corpora = {}
    for (key, split), data in found.items():
        try:
            corpora[key, split] = load_targets(data, split, options)
        except PamlError as error:
            logger.warning("skipping %s %s: %s", CORPORA[key], split, error)
    return corpora


def _run(
    evaluator: Evaluator, corpora: dict[Experiment, Targets], store: bool
) -> dict[Experiment, AccuracyResult]:
    results = {}
    for experiment, targets in corpora.items():
        trained_on = CORPORA[experiment.trained_on]
        logger.info("Trained on %s, testing on %s", trained_on, targets.describe())
        results[experiment] = evaluator.evaluate(targets).result
        if store and evaluator.ranks.is_main:
            evaluator.store(results[experiment])
    return results


def _part(experiment: Experiment) -> Part:
    return experiment.tested_on, experiment.split


def format_outcomes(outcomes: Sequence[Outcome]) -> str:
    """One block for each table of the paper and each model."""
    blocks = []
    for (table, trained_on, model), group in groupby(
        outcomes, lambda each: (each.experiment.table, each.experiment.trained_on, each.model)
    ):
        title = f"Table {table}, trained on {CORPORA[trained_on]}: {model or 'base'}"
        blocks.append("\n".join([title, *align([HEADER, *map(_row, group)], "<>>><")]))
    return "\n\n".join([*blocks, FOOTER])


def _row(outcome: Outcome) -> tuple[str, ...]:
    experiment, result = outcome.experiment, outcome.result
    tested_on = f"{CORPORA[experiment.tested_on]} {experiment.split}"
    papers = f"{experiment.paper_accuracy:.2f}" if experiment.paper_accuracy else "none"
    if result is None:
        return tested_on, "-", "-", papers, f"not run: {outcome.not_run}"
    extent = result.description.removeprefix(tested_on).lstrip(",: ")
    return tested_on, f"{result.accuracy:.2f}", result.interval_text(), papers, extent
