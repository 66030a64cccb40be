"""The captioner's second stage: masked tokens in a caption that sees only its past."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn
from tqdm import tqdm
from transformers import BatchFeature

from modeling_paml.modeling_oscar import IGNORED

from ...captioning.presets import new_captioner
from ...corpora import Corpus
from ...corpora.progress import progress
from ...digests import file_digest, value_digest, weights_digest
from ...evaluation.caption_metrics import CaptionScores
from ...models import load_captioner
from ...regions.files import RegionFiles, check_source
from ..features import RegionCache
from ..figures import CaptionFigures, Figures
from ..job import Job
from ..masking import mask_tokens
from ..recipe import Recipe
from ..sampling import Rows, Sample
from .task import Loss, Task, with_settings

MOST_MASKED = 3
VALIDATION_PHOTOS = 32


class Captioning(Task):
    """The other two stages share its model and its regions."""

    idle: tuple[str, ...] = ("detector.", "match_head.")

    def __init__(
        self, job: Job, recipe: Recipe, init: str | None, training: Corpus, validation: Corpus
    ) -> None:
        super().__init__(recipe, training, validation)
        rows = self.rows, self.validation_rows
        self.sizes = {
            path: size for r in rows for path, size in zip(r.images, r.sizes, strict=True)
        }
        self.files = RegionFiles(job.regions, self.sizes) if job.regions else None
        if init is None:
            own_size = self.files and self.files.read(self.rows.images[0])["features"].shape[1]
            self.model, self.processor = new_captioner(recipe.preset, own_size, **recipe.model)
        else:
            model, self.processor = load_captioner(init)
            self.model = with_settings(model, recipe.model, init, addable=())
            self.processor.max_regions = self.model.config.max_regions
        check_source(self.model.detector is not None, job.regions)
        self.model.word_head.meet(self._count_tokens())

    def digests(self) -> dict[str, str]:
        if self.files:
            regions = value_digest([file_digest(self.files.path(path)) for path in self.sizes])
        else:
            regions = weights_digest(self.model.detector)
        words = weights_digest(self.model.embeddings.words)
        return super().digests() | {"regions": regions, "word embeddings": words}

    def cache(self) -> None:
        self.photos = list(dict.fromkeys(photos_of(self.plan.used(), self.rows)))
        if not self.files:
            paths, model = {*self.photos, *self.validation_rows.images}, self.model
            fit, count = self.processor.image_processor, model.config.max_regions
            self.detected = RegionCache(model.detector, fit, paths, count)

    def regions(self, paths: Sequence[str]) -> dict[str, Tensor]:
        if not self.files:
            return self.model.region_inputs(self.detected.read(paths))
        regions = list(map(self.files.read, paths))
        return self.processor.encode_regions(regions, [self.sizes[path] for path in paths])

    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        captions = [[self.rows.phrases[row] for row in sample.rows] for sample in samples]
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

    def validate(self, accelerator: Accelerator) -> Figures:
        rows, found = self.validation_rows, []
        for batch in self.validation_batches(accelerator):
            inputs = BatchFeature(self.regions(photos_of(batch, rows))).to(accelerator.device)
            captions = self.processor.batch_decode(self.model.generate(**inputs, num_beams=1))
            found += zip((sample.rows for sample in batch), captions, strict=True)
        groups, captions = zip(*sorted(gather_object(found)), strict=True)
        scores = CaptionScores(captions, [[rows.phrases[row] for row in g] for g in groups])
        return CaptionFigures(float(scores.ciders.mean()), scores.bleu(), len(captions))

    def validation_batches(self, accelerator: Accelerator) -> Iterable[list[Sample]]:
        """This process's photos, each with all of its captions."""
        self.model.eval()
        samples = [Sample(rows, f"val {rows[0]}") for rows in self.validation_rows.by_photo]
        starts = range(0, len(samples), VALIDATION_PHOTOS)
        batches = [samples[start : start + VALIDATION_PHOTOS] for start in starts]
        mine = batches[accelerator.process_index :: accelerator.num_processes]
        return tqdm(mine, "Validating", leave=False, disable=not accelerator.is_local_main_process)

    def _count_tokens(self) -> Tensor:
        """In the training captions and the tags. Every file of regions is checked on the way."""
        config, tags = self.model.config, set(self.model.config.tags or ())
        for path in progress(self.sizes, "Checking regions", "files") if self.files else ():
            assert self.files
            tags.update(self.files.read(path, config.region_size)["tags"])
        rows = self.processor.tokenize([*self.rows.phrases, *tags])
        counts = torch.tensor([token for row in rows for token in row])
        counts = counts.bincount(minlength=config.vocab_size)
        ends = max(1, int(counts[config.sep_token_id]))
        counts[self.processor.tokenizer.all_special_ids] = 0
        counts[config.sep_token_id] = ends
        return counts


def photos_of(samples: Sequence[Sample], rows: Rows) -> list[str]:
    return [rows.images[sample.rows[0]] for sample in samples]


def row_chances(samples: Sequence[Sample]) -> Iterator[Random]:
    """A generator for each row, which is the same however the batch is shared out."""
    return (Random(f"{sample.seed} {row}") for sample in samples for row in sample.rows)
