"""What a run starts from: its training and validation data, and its first weights."""

import logging
from pathlib import Path
from typing import Any

from modeling_paml.configuration_paml import PamlConfig
from modeling_paml.modeling_paml import PamlModel
from processing.processing_paml import PamlProcessor

from ..corpora import Corpus, list_splits, load_corpus, mix, split_by_photo, warn_of_shared_photos
from ..downloads import locate
from ..errors import PamlError
from ..expressions import generate
from ..models import load_model, load_weights
from ..presets import check_settings, new_model
from ..provenance import Training, TrainingData
from .job import Job
from .recipe import Recipe

logger = logging.getLogger(__name__)


def load_data(job: Job, recipe: Recipe) -> tuple[list[Corpus], Corpus]:
    """Return the corpora to train on, and the one to validate on.

    Validation takes --val-data, or else each corpus's val split, or else some of its photos.
    """
    options = job.read_options
    training, validation = [], []
    for data in job.validation_data or []:
        split = job.validation_split or ("val" if len(list_splits(data)) > 1 else None)
        validation.append(load_corpus(data, split, options))
    for data in job.data:
        splits = list_splits(data)
        corpus = load_corpus(data, (job.split or "train") if splits else None, options)
        if recipe.corpus not in (None, corpus.key):
            logger.warning("warning: the recipe is for %s, not for %s", recipe.corpus, corpus.key)
        if not job.validation_data:
            if job.validation_split or (corpus.split != "val" and "val" in splits):
                validation.append(load_corpus(data, job.validation_split or "val", options))
            elif recipe.validation_fraction and len(corpus.photos) > 1:
                corpus, held_out = split_by_photo(corpus, recipe.validation_fraction, recipe.seed)
                validation.append(held_out)
        training.append(corpus)

    validating = mix(validation or training)
    if recipe.expressions or recipe.absent_phrases:
        sizes = recipe.expressions, recipe.absent_phrases, recipe.seed
        training.append(generate(mix(training), *sizes))
    for corpus in training:
        logger.info("Training on %s", corpus.describe())
    logger.info("Validating on %s", validating.describe())
    warn_of_shared_photos(mix(training), validating)
    return training, validating


def first_model(init: str | None, recipe: Recipe) -> tuple[PamlModel, PamlProcessor]:
    if init is None:
        return new_model(recipe.preset, **recipe.model)
    check_settings(recipe.model)
    model, processor = load_model(init)
    if not recipe.model:
        return model, processor
    try:
        changed = PamlModel(PamlConfig.from_dict(model.config.to_dict() | recipe.model))
        expected = changed.state_dict()
        kept = {name: tensor for name, tensor in model.state_dict().items() if name in expected}
        # A part may be switched off, but only one that starts by changing nothing may be added.
        added = {name: expected[name] for name in expected if name.startswith("instance_picker.")}
        load_weights(changed, added | kept, expected)
    except ValueError as error:
        raise PamlError(f"{init}, with the changed settings: {error}") from None
    return changed, processor


def describe_run(
    init: str | None, recipe: Recipe, training: list[Corpus], validation: Corpus, total_steps: int
) -> Training:
    """The run's record, before any step. Folders appear by their last name alone."""
    model = {name: _public(value) for name, value in recipe.model.items()}
    return Training(
        recipe={**vars(recipe), "model": model},
        data=[TrainingData(corpus.key, corpus.describe(), corpus.terms) for corpus in training],
        validation_data=validation.describe(),
        validation_accuracy=0.0,
        step=0,
        total_steps=total_steps,
        started_from=_public(init),
        earlier=Training.read(locate(init)) if init else None,
    )


def _public(value: Any) -> Any:
    return Path(value).resolve().name if isinstance(value, str) and Path(value).is_dir() else value
