"""Training PAML: phrases with their boxes."""

import logging
from collections.abc import Sequence

from accelerate import Accelerator
from torch import nn
from transformers import BatchFeature

from modeling_paml.candidate_role_encoder import RoleEncoder

from ...core.digests import weights_digest
from ...core.errors import PamlError
from ...core.progress import plural
from ...core.provenance import CUSTOM
from ...data import Corpus, mix
from ...training.metrics import Metrics
from ...training.recipe import DetectionRecipe, GroundingRecipe
from ...training.sampling import Plan, Sample
from ...training.task import Loss, Start, Task, with_settings
from ..expressions import generate, generate_from_classes, make_mosaics
from ..loading import load_model
from ..presets import new_model
from .attribute_labels import AttributeLabels
from .batches import Batcher
from .detection import CLASS_HEAD, can_detect, is_detection_data
from .hard_negatives import HardNegatives
from .language import LANGUAGE, add_familiar_nouns, learn_language
from .pseudo_labels import Teacher
from .rows import PhraseRows
from .validation import GroundingMetrics, validate_and_calibrate

logger = logging.getLogger(__name__)

# A recipe's settings that only a model with candidates, or only one with a grid, can follow.
ONLY_FOR = {
    True: GroundingRecipe.ADDED,
    False: ("coarse", "backbone_learning_rate"),
}
DENSE_MAP = "use_dense_map"
ADDABLE = ("instance_picker.",)
NUM_PSEUDO_LABELS = 2  # unless the recipe says, so that fine-tuning keeps the vocabulary
PER_MOSAIC = 3  # times a photo's expressions


class Grounding(Task[GroundingRecipe]):
    metrics = GroundingMetrics
    idle = (CLASS_HEAD, *LANGUAGE)

    @classmethod
    def recipe_for(cls, init: str | None, corpora: list[Corpus]) -> str | None:
        if init and all(map(is_detection_data, corpora)) and can_detect(init):
            logger.info("This is detection data. To learn it as phrases, pass --recipe finetune.")
            return DetectionRecipe.WITH_INIT
        return None

    @classmethod
    def add_generated(
        cls, recipe: GroundingRecipe, training: list[Corpus], validation: list[Corpus]
    ) -> tuple[list[Corpus], list[Corpus]]:
        for name in (
            "class_expressions",
            "absent_classes",
            "num_mosaics",
            "num_hard_negatives",
            "num_attribute_phrases",
        ):
            if getattr(recipe, name) and not any(corpus.classes for corpus in training):
                raise PamlError(f"{name} needs detection data")
        if recipe.class_expressions or recipe.absent_classes:
            counts = recipe.class_expressions, recipe.absent_classes, recipe.seed
            training = [*training, *generate_from_classes(training, *counts)]
            # Absent classes in validation calibrate the score.
            validation = [*validation, *generate_from_classes(validation, 0, *counts[1:])]
        if recipe.num_mosaics:
            detection = next(corpus for corpus in training if corpus.classes)
            mosaics = make_mosaics(detection, recipe.num_mosaics, recipe.seed)
            counts = PER_MOSAIC * recipe.class_expressions, recipe.absent_classes, recipe.seed
            training = [*training, *generate_from_classes([mosaics], *counts, with_names=True)]
        if recipe.expressions or recipe.absent_phrases:
            sizes = recipe.expressions, recipe.absent_phrases, recipe.seed
            training = [*training, generate(mix(training), *sizes)]
        return training, validation

    def __init__(
        self, start: Start, recipe: GroundingRecipe, corpora: list[Corpus], validation: Corpus
    ) -> None:
        self.recipe, settings, training = recipe, recipe.model, mix(corpora)
        init, self.is_new = start.init, start.is_new
        if settings and start.predates(DENSE_MAP):
            settings = settings | {DENSE_MAP: None}
        if init is None:
            self.model, self.processor = new_model(recipe.preset, start.is_resumed, **settings)
        else:
            model, self.processor = load_model(init)
            self.model = with_settings(model, settings, init, ADDABLE, start.is_resumed)
            vars(self.processor.image_processor).pop("skip_margin", None)  # it may learn new names
        self.grid_size: int | None = None
        instances = self.model.config.has_candidates
        for name in (name for name in ONLY_FOR[not instances] if getattr(recipe, name)):
            raise PamlError(f"{name} has no effect on {init or recipe.preset}. Set it to 0.")
        for size in recipe.image_sizes or ():
            self.processor.image_processor.at(size)
        encoder = self.model.encoder
        if isinstance(encoder, RoleEncoder) and (init is None or encoder.config.familiar_nouns):
            add_familiar_nouns(encoder, self.processor.tokenizer, training)
        self.rows = PhraseRows(training, recipe.drop_repeats, instances)
        self.validation_rows = PhraseRows(validation, instances=instances)
        if (num_pseudo_labels := recipe.num_pseudo_labels) is None:
            num_pseudo_labels = NUM_PSEUDO_LABELS if instances and not recipe.augment else 0
        added = num_pseudo_labels, recipe.num_hard_negatives, recipe.num_attribute_phrases
        seeded = recipe.augment or any(added)
        mirror = recipe.mirror and not recipe.augment  # augmentation flips by itself
        self.plan = Plan(self.rows, recipe, recipe.phrases_per_photo, mirror, seeded)
        if not instances and training.key == CUSTOM and (count := training.several_targets):
            logger.warning(
                "this model learns one box a phrase, and the data has %s with several, "
                "which pull against each other. Pass --init base.",
                plural(count, "phrase"),
            )
        self.batcher = Batcher(self.rows, self.processor, recipe.image_sizes)
        self.validation_batcher = Batcher(self.validation_rows, self.processor)
        self.adders = (
            HardNegatives(self.model, self.batcher, corpora, recipe.num_hard_negatives),
            AttributeLabels(self.model, self.batcher, corpora, recipe.num_attribute_phrases),
            Teacher(self.model, self.batcher, num_pseudo_labels),
        )

    def digests(self) -> dict[str, str]:
        return super().digests() | {
            "vision backbone weights": weights_digest(self.model.encoder.vision_backbone),
            "text backbone weights": weights_digest(self.model.encoder.text_backbone),
            DENSE_MAP: str(getattr(self.model.config, DENSE_MAP, True)),
        }

    def cache(self) -> None:
        encoder = self.model.encoder
        if self.is_new and isinstance(encoder, RoleEncoder):
            run = self.plan.total_steps, self.recipe.seed
            learn_language(encoder, self.processor.tokenizer, self.rows.texts, *run)
        if not self.recipe.backbone_learning_rate and not self.recipe.augment:
            added = [phrase for adder in self.adders for phrase in adder.phrases]
            self.batcher.cache_features(encoder, self.plan.used(), added)
            self.validation_batcher.cache_features(encoder, self.validation_rows.samples(1))

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        inputs = self.batcher(samples)
        for adder in self.adders:
            inputs = adder.add_phrases(samples, inputs)
        return inputs

    def start_step(self, step: int) -> None:
        # What the words mean is learned as well on a quarter of the cells, and much sooner.
        is_coarse = step < self.recipe.coarse * self.plan.total_steps
        self.grid_size = max(1, self.model.config.grid_size // 2) if is_coarse else None
        if not self.recipe.backbone_learning_rate:
            self.model.encoder.vision_backbone.eval()
            self.model.encoder.text_backbone.eval()

    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        outputs = model(**inputs, grid_size=self.grid_size)
        return Loss(outputs.loss, outputs.pred_boxes[: sum(len(s.rows) for s in samples)])

    def validate(self, accelerator: Accelerator) -> Metrics:
        batcher, workers = self.validation_batcher, self.recipe.workers
        return validate_and_calibrate(self.model, batcher, accelerator, workers)
