"""Few-shot object detection: teach a model your classes. Nothing that it had learnt changes."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from accelerate import Accelerator
from torch import nn
from transformers import BatchFeature

from ...core.digests import weights_digest
from ...core.downloads import locate
from ...core.errors import PamlError
from ...core.progress import plural
from ...core.provenance import CUSTOM
from ...core.ranks import Ranks
from ...data import Corpus
from ...training.job import Job
from ...training.metrics import Metrics
from ...training.recipe import DetectionRecipe
from ...training.sampling import Plan, Sample
from ...training.task import Loss, Start, Task, with_settings
from ..classes import with_classes
from ..evaluation.detection import MAX_CLASSES, plain_name
from ..loading import LOADER, load_model
from ..phrase_checks import check_phrases
from .class_loss import Truth, class_loss
from .class_validation import ClassValidation, DetectionMetrics
from .class_views import ClassViews
from .features import cache_photos
from .input_size import choose_size

logger = logging.getLogger(__name__)

CLASS_HEAD = "encoder.class_head."
IMAGE_SIZE = "image size"
RECURRENCE = 5  # rows for each phrase, from which own data's phrases are taken for classes
STATISTICS = 32  # photos from which the class head takes its features' mean and spread


class Detection(Task[DetectionRecipe]):
    metrics = DetectionMetrics
    detects = True
    rows: ClassViews

    @classmethod
    def check(cls, job: Job, init: str | None) -> None:
        super().check(job, init)
        if not init:
            raise PamlError("a detector starts from a trained model. Pass --init base.")

    def __init__(
        self, start: Start, recipe: DetectionRecipe, corpora: list[Corpus], validation: Corpus
    ) -> None:
        first, processor = load_model(start.init)
        self.recipe = recipe
        self.first_model = with_settings(first, recipe.model, str(start.init), ())
        if not first.config.has_candidates:
            raise PamlError(
                f"{start.init} gives one box a phrase, and no detector. Use --init base."
            )
        sources = _name_classes(self.first_model.config.classes or [], corpora)
        self.processor, processor.classes = processor, list(sources)
        check_phrases(sources, processor.tokenize)
        self.model = with_classes(self.first_model, processor, processor.classes)
        names = (name for name, _ in self.model.named_parameters())
        self.idle = tuple(name for name in names if not name.startswith(CLASS_HEAD))
        logger.info("Classes: %s", ", ".join(processor.classes))

        fit = processor.image_processor
        sizes, tiles = recipe.image_sizes, fit.tiles if recipe.tiles is None else recipe.tiles
        predates_choice = start.digests and IMAGE_SIZE not in start.digests
        if not (sizes or predates_choice):
            size, tiles = choose_size(corpora, fit, self.model.encoder.sizes.patch_size, tiles)
            sizes = [size]
        sizes, tiles = [fit.at(size).image_size for size in sizes or [fit.image_size]], bool(tiles)
        processor.image_processor = fit.at(max(sizes))
        if tiles or fit.tiles:
            processor.image_processor.tiles = tiles or None
        self.rows = ClassViews(corpora, processor.classes, sizes, tiles)
        self.validation = ClassValidation(validation, processor.classes, processor, tiles)
        self.validation_rows = self.validation.views
        self.plan = Plan(self.rows, recipe, mirror=recipe.mirror)
        for name in self.validation.names[len(sources) :]:
            logger.warning("%r has no box in the training photos, so it is not learnt", name)

    @property
    def trained(self) -> nn.Module:
        return self.model.encoder.class_head

    def digests(self) -> dict[str, str]:
        return super().digests() | {
            "vision backbone weights": weights_digest(self.model.encoder.vision_backbone),
            IMAGE_SIZE: str(self.processor.image_processor.image_size),
        }

    def cache(self) -> None:
        views = list(dict.fromkeys(map(self.rows.view, self.plan.used())))
        self.features = cache_photos(self.model.encoder, self.processor, views)
        self.validation.cache(self.model)
        tokens = self.model.encoder.unpack(
            self.features.read(views[:STATISTICS]).to(self.model.device)
        )
        self.model.encoder.class_head.standardise_once(tokens)

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        features = self.features.read(list(map(self.rows.view, samples)))
        return BatchFeature({"photo_features": features, **self.rows.labels(samples)})

    def start_step(self, step: int) -> None:
        """Nothing changes from step to step."""

    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        tokens = self.model.encoder.unpack(inputs["photo_features"])
        truth = Truth(*(inputs[name] for name in Truth._fields))
        logits, boxes_cxcywh = model(tokens)
        logits = logits + logits.new_tensor(self.rows.log_priors)
        losses = class_loss(logits, boxes_cxcywh, tokens.boxes_cxcywh, truth, inputs["is_known"])
        return Loss(losses.mean() / self.rows.boxes_per_photo, losses)

    def validate_start(self, accelerator: Accelerator) -> Metrics:
        model = self.first_model.to(accelerator.device)
        return self.validation.measure(model, Ranks.of(accelerator))

    def validate(self, accelerator: Accelerator) -> Metrics:
        return self.validation.tune(self.model, Ranks.of(accelerator))


def is_detection_data(corpus: Corpus) -> bool:
    """Its format says so, or a few phrases recur and have several boxes in a photo."""
    if corpus.classes or corpus.key != CUSTOM:
        return bool(corpus.classes)
    phrases = set(map(plain_name, corpus.column("phrase")))
    return RECURRENCE * len(phrases) <= len(corpus.rows) and corpus.several_targets > 0


def can_detect(model: str) -> bool:
    with suppress(ValueError):  # loading the model will say what is wrong with it
        return bool(LOADER.read_config(locate(model)).has_candidates)
    return False


def _name_classes(earlier: list[str], corpora: Sequence[Corpus]) -> dict[str, str]:
    """The earlier classes and then the new ones, each with a row that has it."""
    first = {plain_name(name): (name, "the model's classes") for name in earlier}
    for corpus in corpora:
        rows = zip(*map(corpus.column, ("phrase", "source", "box")), strict=True)
        order = {name: number for number, name in enumerate(corpus.classes)}
        for name, source, box in sorted(rows, key=lambda row: order.get(row[0], 0)):
            if box:
                first.setdefault(plain_name(name), (name, source))
    if not 0 < len(first) <= MAX_CLASSES:
        count = plural(len(first), "class", "es")
        raise PamlError(
            f"{corpora[0].name} has {count}, and a detector takes 1 to {MAX_CLASSES:,}."
        )
    return dict(first.values())
