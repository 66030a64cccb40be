"""Run a grounding model over a split."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...core.errors import PamlError
from ...core.evaluation import Evaluation, EvaluationJob, Runner
from ...core.journal import Journal
from ...core.progress import plural
from ...core.provenance import CUSTOM
from ...core.ranks import Ranks
from ...core.results import Result
from ...data.held_out import check_for_training_data
from ..grounder import Grounder
from ..phrase_checks import check_phrases
from ..results import RESULT_TYPES
from .detection import Detections, DetectionTruth, load_detection_truth
from .prediction_files import read_predictions
from .scoring import Box, BoxAnswers
from .targets import Targets, load_targets

logger = logging.getLogger(__name__)

Batch = list[tuple[Any, ...]]  # each photo's path, with its phrases
Answer = tuple[str, str, Box, float]  # path, phrase, box and score


def evaluate(job: EvaluationJob) -> Evaluation:
    if job.regions:
        raise PamlError("--regions is for a captioner. Name one with --model.")
    looks = job.precision, job.size, job.tiles
    make_evaluator = partial(Evaluator, job.model, job.batch_size, job.ranks, job.journal, *looks)
    if job.all_instances:
        if job.misses or job.predictions:
            raise PamlError("--misses and --predictions are for one box a phrase. Leave out --all.")
        truth = load_detection_truth(job.data, job.split, job.read_options)
        job.claim.protect_inputs([*truth.corpus.files, *truth.photos])
        evaluator = make_evaluator()
        return Evaluation(evaluator.detect(truth), evaluator)

    targets = load_targets(job.data, job.split, job.read_options)
    job.claim.protect_inputs([*targets.corpus.files, *targets.corpus.photos])
    if job.predictions:
        boxes_xyxy = read_predictions(job.predictions, targets, job.read_options.encoding)
        return Evaluation(BoxAnswers(targets, boxes_xyxy), None)
    evaluator = make_evaluator()
    return Evaluation(evaluator.evaluate(targets), evaluator)


class Evaluator(Runner):
    result_types = RESULT_TYPES

    def __init__(
        self,
        model: str | Path | None,
        batch_size: int,
        ranks: Ranks,
        journal: Journal,
        precision: str = "fp32",
        size: int | None = None,
        tiles: bool = False,
    ) -> None:
        super().__init__(model, batch_size, ranks, journal)
        self.grounder = grounder = Grounder.load(model, ranks.device, precision, size, tiles)
        self.is_resized = grounder.is_resized
        self.digest, settings = grounder.identify()
        self.settings = settings, grounder.device, grounder.precision

    def evaluate(self, targets: Targets) -> BoxAnswers:
        """Every process must call this, and each gets the whole evaluation."""
        is_training_data = check_for_training_data(self.training, targets.corpus)
        self._check_phrases(targets)
        count, device = self.ranks.count, self.grounder.device
        shared = f", shared among {count} processes" if count > 1 else ""
        logger.info("Grounding %s on %s%s", plural(len(targets), "phrase"), device, shared)

        questions = list(zip(targets.paths, targets.phrases, strict=True))
        phrases: dict[str, list[str]] = defaultdict(list)
        for path, phrase in dict.fromkeys(questions):
            phrases[path].append(phrase)
        answers = self.answer_all(list(phrases.items()), self._answer)
        found = {(path, phrase): (box, score) for path, phrase, box, score in answers}
        boxes_xyxy, scores = map(list, zip(*(found[each] for each in questions), strict=True))
        return BoxAnswers(targets, boxes_xyxy, scores, is_training_data)

    def detect(self, truth: DetectionTruth) -> Detections:
        """Look for every class in every photo. Every process must call this."""
        self.grounder.choose_threshold(None, all_instances=True)
        is_training_data = check_for_training_data(self.training, truth.corpus)
        self._check_phrases(Targets.of(truth.corpus))
        counts = plural(len(truth.classes), "class", "es"), plural(len(truth.photos), "photo")
        logger.info("Detecting %s in %s on %s", *counts, self.grounder.device)
        photos = [(path, truth.classes, "all") for path in truth.photos]
        found = self.answer_all(photos, partial(self._answer, all_instances=True))
        return Detections(truth, found, is_training_data)

    def store(self, result: Result) -> None:
        if self.is_users_folder and self.grounder.precision in ("bf16", "fp16"):
            logger.warning("not stored with the model, whose own precision is fp32")
        elif self.grounder.tiles:
            super().store(_with_tiles(result))
        else:
            super().store(result)

    def _answer(self, batch: Batch, all_instances: bool = False) -> list[Answer]:
        asked = [(path, phrases) for path, phrases, *_ in batch]
        grounded = zip(asked, self.grounder.each(asked, len(asked), 0, all_instances), strict=True)
        return [
            (path, row["phrase"], row["box"], row["score"])
            for (path, _), rows in grounded
            for row in rows
        ]

    def _check_phrases(self, targets: Targets) -> None:
        sources = dict(zip(targets.phrases, targets.sources, strict=True))
        check_phrases(sources, self.grounder.tokenize)


def _with_tiles(result: Result) -> Result:
    """It is stored beside the result without them, and not in its place."""
    name, description = (f"{text}, with tiles" for text in (result.corpus_name, result.description))
    split = result.split if result.corpus_key == CUSTOM else f"{result.split}, with tiles"
    return replace(result, corpus_name=name, description=description, split=split)
