"""What a run starts from: its recipe, its data, and the record of both."""

import logging
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from typing import Any, NamedTuple

from ..core.downloads import locate, public_name
from ..core.provenance import Training
from ..data import (
    Corpus,
    list_splits,
    load_corpus,
    mix,
    split_by_photo,
    split_together,
    warn_of_shared_photos,
)
from .checkpoints import RunState
from .job import Job
from .recipe import Recipe, load_recipe
from .task import Task

logger = logging.getLogger(__name__)

TRIES = 20


def choose_recipe(
    job: Job, saved: RunState | None, default: Callable[[], str], provisional: bool = False
) -> Recipe:
    """provisional: the data may yet choose another task's default, so that task's flags wait."""
    if job.recipe:
        recipe = load_recipe(job.recipe).changed(job.changes)
        return _as_begun(recipe, saved.recipe) if saved else recipe
    if saved:
        return saved.recipe.changed(job.changes)
    recipe = load_recipe(default())
    own = {name: value for name, value in job.changes.items() if name in vars(recipe)}
    return recipe.changed(own if provisional else job.changes)


def _as_begun(recipe: Recipe, begun: Recipe) -> Recipe:
    """A resumed run keeps what it had for the settings that its recipe leaves open."""
    kept: dict[str, Any] = {
        n: getattr(begun, n, None) for n in recipe.OPEN if getattr(recipe, n) is None
    }
    return replace(recipe, **kept, model=begun.model | recipe.model)


class Data(NamedTuple):
    """Each dataset's rows to train on, and its own rows to validate on, or None."""

    pairs: list[tuple[Corpus, Corpus | None]]
    validation: list[Corpus]  # from --val-data

    @property
    def training(self) -> list[Corpus]:
        return [corpus for corpus, _ in self.pairs]


def read_data(job: Job, captions: bool) -> Data:
    splits_of = partial(list_splits, options=job.read_options, captions=captions)

    def read(data: str, split: str | None) -> Corpus:
        return load_corpus(data, split, job.read_options, captions=captions)

    found = Data([], [])
    for data in job.validation_data or []:
        split = job.validation_split or ("val" if len(splits_of(data)) > 1 else None)
        found.validation.append(read(data, split))
    for data in job.data:
        splits = splits_of(data)
        training = read(data, (job.split or "train") if splits else None)
        has_own = job.validation_split or (training.split != "val" and "val" in splits)
        is_used = has_own and not job.validation_data
        own = read(data, job.validation_split or "val") if is_used else None
        found.pairs.append((training, own))
    return found


def divide_data(data: Data, recipe: Recipe, task: type[Task[Any]]) -> tuple[list[Corpus], Corpus]:
    """Return the corpora to train on, the generated ones last, and the one to validate on."""
    training, validation = task.add_generated(recipe, *_hold_out(data, recipe, task.detects))
    validating = mix(validation)
    for corpus in training:
        logger.info("Training on %s", corpus.describe())
    logger.info("Validating on %s", validating.describe())
    warn_of_shared_photos(mix(training), validating)
    return training, validating


def _hold_out(data: Data, recipe: Recipe, detects: bool) -> tuple[list[Corpus], list[Corpus]]:
    """Validation takes --val-data, or else each corpus's val split, or else some of its photos."""

    training, validation, together = [], data.validation[:], []
    for read, own in data.pairs:
        corpus = _with_terms(read, recipe)
        if recipe.corpus not in (None, corpus.key):
            logger.warning("the recipe is for %s, not for %s", recipe.corpus, corpus.key)
        if own:
            validation.append(own)
        elif recipe.validation_fraction and not data.validation:
            if recipe.split_together:
                together.append(corpus)
                continue
            if len(corpus.photos) > 1:
                corpus, held_out = _split(corpus, recipe, TRIES if detects else 1)
                validation.append(held_out)
        training.append(corpus)
    if together:
        sides = split_together(together, recipe.validation_fraction, recipe.seed)
        training += [kept for kept, _ in sides if len(kept.rows)]
        validation += [held_out for _, held_out in sides if len(held_out.rows)]
    return training, validation or training[:]


def _split(corpus: Corpus, recipe: Recipe, tries: int) -> tuple[Corpus, Corpus]:
    """Draw the photos again while training would lack a class, or validation any box."""
    for seed in range(recipe.seed, recipe.seed + tries):
        kept, held_out = split_by_photo(corpus, recipe.validation_fraction, seed)
        has_all = set(held_out.column("phrase")) <= set(kept.column("phrase"))
        if has_all and any(held_out.column("box")):
            break
    return kept, held_out


def _with_terms(corpus: Corpus, recipe: Recipe) -> Corpus:
    """A file does not say on what terms it may be used, so a recipe can."""
    names = corpus.name, corpus.file_name or corpus.name
    stated = (terms for key, terms in recipe.terms.items() if any(fnmatch(n, key) for n in names))
    return replace(corpus, terms=next(stated, corpus.terms))


def describe_run(
    init: str | None, task: Task[Any], training: list[Corpus], validation: Corpus
) -> Training:
    """The run's record, before any step. Folders appear by their last name alone."""
    recipe = task.recipe
    model = {name: public_name(value) for name, value in recipe.model.items()}
    return Training(
        recipe={k: v for k, v in vars(recipe).items() if k != "terms"} | {"model": model},
        data=[corpus.as_training_data() for corpus in training],
        validation_data=validation.describe(),
        validation_score=0.0,
        step=0,
        total_steps=task.plan.total_steps,
        started_from=public_name(init),
        earlier=Training.read(locate(init)) if init else None,
        validation_measure=task.metrics.MEASURE,
    )
