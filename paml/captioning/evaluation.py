"""Run a captioner over a split, and set its captions against the references and the boxes."""

import logging
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..core.digests import file_digest, settings_of, value_digest, weights_digest
from ..core.errors import PamlError
from ..core.evaluation import Evaluation, EvaluationJob, Runner
from ..core.files import write_json_lines
from ..core.journal import Journal
from ..core.progress import plural
from ..core.ranks import Ranks
from ..data import Corpus
from ..data.captions_or_boxes import with_sound_rows
from ..data.held_out import check_for_training_data, load_test_split, result_fields, short_names
from ..data.source import Detection
from . import BEAMS
from .captioner import Captioner
from .hallucination import Chair
from .loading import set_size
from .metrics import CaptionScores
from .regions.files import RegionFiles, check_source
from .results import RESULT_TYPES, CaptionResult

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaptionAnswers:
    """`captions` has one for each of the corpus's photos, by path.

    corpus: the references, or with none, the boxes. boxes: detection data, for CHAIR.
    """

    corpus: Corpus
    captions: dict[str, str]
    is_training_data: bool = False
    boxes: Corpus | None = None

    @cached_property
    def references(self) -> dict[str, list[str]]:
        return self.corpus.texts_by_photo()

    @cached_property
    def chair(self) -> Chair | None:
        return Chair(self.captions, self.boxes) if self.boxes else None

    @cached_property
    def scores(self) -> CaptionScores:
        captions = [self.captions[path] for path in self.references]
        return CaptionScores(captions, list(self.references.values()))

    @cached_property
    def result(self) -> CaptionResult:
        corpus, names = self.corpus, short_names([*self.captions])
        metrics: dict[str, Any] = {"intervals": {}}
        if corpus is not self.boxes:
            metrics = self._on_references()
        if chair := self.chair:
            metrics |= {"chair_s": round(chair.of_captions, 2), "chair_i": round(chair.of_names, 2)}
            metrics["intervals"]["chair_s"] = chair.interval()
        return CaptionResult(
            **result_fields(corpus, corpus.describe(), self.is_training_data),
            **metrics,
            count=len(self.captions),
            beams=BEAMS,
            data_digest=value_digest({names[path]: own for path, own in self.references.items()}),
        )

    def write_predictions(self, path: Path) -> None:
        names = short_names([*self.captions])
        records: dict[str, dict[str, Any]] = {
            photo: {"image": names[photo], "caption": self.captions[photo]} for photo in names
        }
        if self.corpus is not self.boxes:
            ciders = self.scores.ciders.round(2).tolist()
            for (photo, own), cider in zip(self.references.items(), ciders, strict=True):
                records[photo] |= {"cider": cider, "references": own}
        for photo, absent in self.chair.absent.items() if self.chair else ():
            records[photo]["absent"] = absent
        write_json_lines(path, records.values())

    def _on_references(self) -> dict[str, Any]:
        scores = self.scores
        if len(self.references) < 2:
            logger.warning(
                "CIDEr weighs words by the other photos, so with one photo it is always 0."
            )
        return {
            "bleu_4": round(scores.bleu(), 4),
            "rouge_l": round(float(scores.rouges.mean()), 4),
            "cider": round(float(scores.ciders.mean()), 2),
            "meteor": scores.with_java("meteor", logger.warning),
            "spice": scores.with_java("spice", logger.warning),
            "intervals": scores.intervals(),
        }


def evaluate(job: EvaluationJob) -> Evaluation:
    if job.all_instances or job.tiles:
        raise PamlError("--all and --tiles are for grounding, and this is a captioner.")
    if job.misses or job.precision != "fp32":
        raise PamlError("--misses and --precision are for grounding, and this is a captioner.")
    corpus, boxes = _captions_and_boxes(job)
    for each in filter(None, (corpus, boxes)):
        job.claim.protect_inputs([*each.files, *each.photos, *each.empty_photos])
    evaluator = CaptionEvaluator(job.model, job.batch_size, job.ranks, job.journal, job.size)
    return Evaluation(evaluator.evaluate(corpus, job.regions, boxes), evaluator)


def _captions_and_boxes(job: EvaluationJob) -> tuple[Corpus, Corpus | None]:
    """Detection data with no captions is both. COCO's own folder has each."""
    read = partial(load_test_split, job.data, job.split, job.read_options)
    boxes = with_sound_rows(job.data, "phrase", job.read_options)
    if not (isinstance(boxes, Detection) and boxes.is_exhaustive):
        return read(captions=True), None
    if not with_sound_rows(job.data, "caption", job.read_options):
        if not (corpus := read()).classes:
            raise PamlError(f"{corpus.name}: it has neither captions nor every box of its classes")
        return corpus, corpus
    corpus = read(captions=True)
    try:
        found = read()
    except PamlError as error:
        logger.warning("no CHAIR: %s", error)
        return corpus, None
    return corpus, found if found.classes and {*found.photos} & {*corpus.photos} else None


class CaptionEvaluator(Runner):
    result_types = RESULT_TYPES

    def __init__(
        self,
        model: str | Path | None,
        batch_size: int,
        ranks: Ranks,
        journal: Journal,
        size: int | None = None,
    ) -> None:
        super().__init__(model, batch_size, ranks, journal)
        self.captioner = Captioner.load(model, ranks.device)
        network, processor = self.captioner.model, self.captioner.processor
        self.is_resized = size not in (None, processor.image_processor.image_size)
        set_size(network, processor, size)
        self.digest = weights_digest(network)
        self.settings = settings_of(network, processor), network.device

    def evaluate(
        self, corpus: Corpus, regions: Path | None = None, boxes: Corpus | None = None
    ) -> CaptionAnswers:
        """Every process must call this, and each gets the whole evaluation."""
        model, photos = self.captioner.model, [*corpus.photos, *corpus.empty_photos]
        check_source(model.detector is not None, regions)
        files = RegionFiles(regions, photos) if regions else None
        is_training_data = check_for_training_data(self.training, corpus)
        logger.info("Captioning %s on %s", plural(len(photos), "photo"), model.device.type)

        def answer(batch: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
            paths = [path for path, _ in batch]
            given = files.read_each(paths, model.config.region_size) if files else None
            captions = self.captioner.each(paths, len(paths), regions=given)
            return list(zip(paths, captions, strict=True))

        questions = [(path, files and file_digest(files.path(path))) for path in photos]
        captions = dict(self.answer_all(questions, answer))
        return CaptionAnswers(corpus, captions, is_training_data, boxes)
