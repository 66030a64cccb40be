"""The captioner's second stage: masked tokens in a caption that sees only its past."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar

from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn
from tqdm import tqdm
from transformers import BatchFeature

from modeling_paml.oscar_embeddings import IGNORED

from ...core.batching import batched
from ...core.digests import file_digest, value_digest, weights_digest
from ...core.errors import PamlError
from ...core.progress import progress
from ...core.ranks import Ranks
from ...data import Corpus, mix
from ...training.metrics import Metrics
from ...training.recipe import CaptioningRecipe
from ...training.sampling import Plan, Rows, Sample
from ...training.task import Loss, Start, Task, with_settings
from ..loading import load_captioner
from ..metrics import CaptionScores
from ..presets import check_image_size, new_captioner, processor_for
from ..regions.cache import RegionCache
from ..regions.files import RegionFiles, check_source
from .masking import mask_tokens

logger = logging.getLogger(__name__)

MOST_MASKED = 3
VALIDATION_PHOTOS = 32
STANDARD_PHOTOS = 500  # whose regions give each feature's mean and deviation
STANDARDIZE = "standardize_regions"


@dataclass(frozen=True)
class CaptionMetrics(Metrics):
    MEASURE = "CIDEr of greedy captions"

    cider: float
    bleu_4: float
    count: int

    @property
    def rank(self) -> tuple[float, float]:
        return self.cider, self.bleu_4

    def __str__(self) -> str:
        return f"CIDEr {self.cider:.2f}, BLEU-4 {self.bleu_4:.4f}"


class Captioning(Task[CaptioningRecipe]):
    """The other two stages share its model and its regions."""

    metrics: ClassVar[type[Metrics]] = CaptionMetrics
    reads_captions = True
    idle: tuple[str, ...] = ("detector.", "match_head.")

    def __init__(
        self, start: Start, recipe: CaptioningRecipe, corpora: list[Corpus], validation: Corpus
    ) -> None:
        (job, init, _), training = start, mix(corpora)
        keys = map(str.lower, training.column("caption")) if recipe.drop_repeats else None
        self.recipe, self.is_new = recipe, start.is_new
        self.rows, self.validation_rows = Rows(training, keys), Rows(validation)
        self.plan = Plan(self.rows, recipe, recipe.phrases_per_photo, seeded=True)
        rows = self.rows, self.validation_rows
        self.sizes = {
            path: size for r in rows for path, size in zip(r.images, r.sizes, strict=True)
        }
        self.files = RegionFiles(job.regions, self.sizes) if job.regions else None
        settings, resuming = dict(recipe.model), start.is_resumed
        if start.predates(STANDARDIZE):
            settings[STANDARDIZE] = False
        if init is None:
            width = self._width(self.files) if self.files else None
            self.model, self.processor = new_captioner(recipe.preset, width, resuming, **settings)
        else:
            model, processor = load_captioner(init)
            if (size := settings.pop("image_size", None)) is not None:
                check_image_size(size, model.detector.sizes if model.detector else None)
                processor.image_processor.image_size = size
            self.model = with_settings(model, settings, init, (), resuming)
            self.processor = processor_for(
                self.model, processor.image_processor, processor.tokenizer
            )
        check_source(self.model.detector is not None, job.regions)

    def digests(self) -> dict[str, str]:
        if self.files:
            regions = value_digest([file_digest(self.files.path(path)) for path in self.sizes])
        else:
            regions = weights_digest(self.model.detector)
        words = weights_digest(self.model.embeddings.words)
        own = {"regions": regions, "word embeddings": words}
        return super().digests() | own | {STANDARDIZE: str(self.model.config.standardize_regions)}

    def cache(self) -> None:
        self.photos = list(dict.fromkeys(photos_of(self.plan.used(), self.rows)))
        self._add_words(self._check_regions(self.files) if self.files else self.model.config.tags)
        if not self.files:
            paths, model = {*self.photos, *self.validation_rows.images}, self.model
            fit, count = self.processor.image_processor, model.config.max_regions
            self.detected = RegionCache(model.detector, fit, paths, count)
        if self.is_new and self.model.config.standardize_regions:
            inputs = self.regions(self.photos[:STANDARD_PHOTOS])
            if len(features := inputs["region_features"][inputs["region_mask"].bool()]):
                self.model.regions.standardization.fit(features)

    def regions(self, paths: Sequence[str]) -> dict[str, Tensor]:
        if not self.files:
            return self.model.region_inputs(self.detected.read(paths))
        regions = map(self.files.read_again, paths)
        return self.processor.encode_regions(regions, [self.sizes[path] for path in paths])

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        captions = [[self.rows.texts[row] for row in sample.rows] for sample in samples]
        inputs = self.processor.encode_captions(captions)
        if not self.model.config.use_masked_slots:
            pairs = zip(inputs["input_ids"], inputs["labels"], row_chances(samples), strict=True)
            for ids, labels, rng in pairs:
                labels[:] = mask_tokens(ids, labels != IGNORED, self.model.config, rng, MOST_MASKED)
        return BatchFeature(inputs | self.regions(photos_of(samples, self.rows)))

    def start_step(self, step: int) -> None:
        """Nothing changes from step to step."""

    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        outputs = model(**inputs, is_masked=not self.model.config.use_masked_slots)
        return Loss(outputs.loss, outputs.token_losses)

    def validate(self, accelerator: Accelerator) -> Metrics:
        rows = self.validation_rows
        found: list[tuple[list[int], str]] = []
        for batch in self.validation_batches(accelerator):
            inputs = BatchFeature(self.regions(photos_of(batch, rows))).to(accelerator.device)
            captions = self.processor.batch_decode(self.model.generate(**inputs, num_beams=1))
            found += zip((sample.rows for sample in batch), captions, strict=True)
        groups, captions = zip(*sorted(gather_object(found)), strict=True)
        scores = CaptionScores(captions, [[rows.texts[row] for row in g] for g in groups])
        return CaptionMetrics(float(scores.ciders.mean()), scores.bleu(), len(captions))

    def validation_batches(self, accelerator: Accelerator) -> Iterable[list[Sample]]:
        """This process's photos, each with all of its captions."""
        self.model.eval()
        samples = [Sample(rows, f"val {rows[0]}") for rows in self.validation_rows.by_photo]
        mine = Ranks.of(accelerator).share(list(batched(samples, VALIDATION_PHOTOS)))
        return tqdm(mine, "Validating", leave=False, disable=not accelerator.is_local_main_process)

    def _width(self, files: RegionFiles) -> int:
        for path in self.sizes:
            if len(features := files.read(path)["features"]):
                return int(features.shape[1])
        raise PamlError(f"{files.folder}: none of its files has a region")

    def _check_regions(self, files: RegionFiles) -> set[str]:
        """Read each file once, so that a bad one shows now. Return all their tags."""
        config, tags, has_masks = self.model.config, set(), False
        for path in progress(self.sizes, "Checking regions", "files"):
            regions = files.read(path, config.region_size)
            tags.update(regions["tags"])
            has_masks |= regions["masks"] is not None
        if has_masks and config.position_encoding != "sine":
            logger.warning("only --set position_encoding=sine makes use of the masks")
        return tags

    def _add_words(self, tags: Iterable[str]) -> None:
        ids = self.processor.word_ids(self.rows.texts)
        warnings.filterwarnings("ignore", ".* captions are cut to ")  # it has been said once
        self.model.add_words(ids, self.processor.word_ids([*tags] or [""]))


def photos_of(samples: Sequence[Sample], rows: Rows) -> list[str]:
    return [rows.images[sample.rows[0]] for sample in samples]


def row_chances(samples: Sequence[Sample]) -> Iterator[Random]:
    """A generator for each row, which is the same however the batch is shared out."""
    return (Random(f"{sample.seed} {row}") for sample in samples for row in sample.rows)
