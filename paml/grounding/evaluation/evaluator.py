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
from ...data import Corpus, load_corpus
from ...data.corpus import count_shared_photos
from ...data.held_out import check_for_training_data, choose_test_split
from ...processing.photos import load_photo
from ...processing.phrases import quote
from ..grounder import Grounder
from ..named_classes import plain_name
from ..phrase_checks import check_phrases
from ..results import RESULT_TYPES
from .detection import (
    MAX_DETECTIONS,
    Detections,
    DetectionTruth,
    Found,
    best_of_each_photo,
    has_classes,
    load_detection_truth,
)
from .prediction_files import read_predictions
from .scoring import Box, BoxAnswers
from .sets import SetAnswers, target_sets
from .targets import Targets, load_targets

logger = logging.getLogger(__name__)

Batch = list[tuple[Any, ...]]  # each photo's path, with its phrases
Answer = tuple[str, str, Box, float]  # path, phrase, box and score


def evaluate(job: EvaluationJob) -> Evaluation:
    if job.regions:
        raise PamlError("--regions is for a captioner. Name one with --model.")

    def make_evaluator() -> Evaluator:
        return Evaluator(job.model, job.batch_size, job.ranks, job.journal, job.load_grounder())

    if job.all_instances:
        if job.misses or job.predictions:
            raise PamlError("--misses and --predictions are for one box a phrase. Leave out --all.")
        split = choose_test_split(job.data, job.split, job.read_options)
        corpus = load_corpus(job.data, split, job.read_options, masks=job.masks)
        metric = job.metric or ("ap" if job.masks or has_classes(corpus) else "sets")
        if not (job.metric or job.masks) and corpus.key == CUSTOM and not corpus.classes:
            kind = "classes" if metric == "ap" else "referring expressions"
            logger.info("Its phrases look like %s. --metric chooses.", kind)
        if metric == "sets":
            job.claim.protect_inputs([*corpus.files, *corpus.photos])
            evaluator = make_evaluator()
            return Evaluation(evaluator.find_sets(corpus), evaluator)
        truth = load_detection_truth(job.data, split, job.read_options, corpus)
        job.claim.protect_inputs([*corpus.files, *truth.photos])
        evaluator = make_evaluator()
        return Evaluation(evaluator.detect(truth, job.masks), evaluator)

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
        grounder: Grounder,
    ) -> None:
        super().__init__(model, batch_size, ranks, journal)
        self.grounder, self.is_resized = grounder, grounder.is_resized
        self.digest, settings = grounder.identify()
        self.settings = settings, grounder.device, grounder.precision, grounder.named.classes

    def evaluate(self, targets: Targets) -> BoxAnswers:
        """Every process must call this, and each gets the whole evaluation."""
        is_training_data = self._has_seen(targets.corpus)
        self._check_phrases(targets.phrases, targets.sources)
        count, device = self.ranks.count, self.grounder.device
        shared = f", shared among {count} processes" if count > 1 else ""
        logger.info("Grounding %s on %s%s", plural(len(targets), "phrase"), device, shared)

        questions = list(zip(targets.paths, targets.phrases, strict=True))
        answers = self.answer_all(_by_photo(questions), self._answer)
        found = {(path, phrase): (box, score) for path, phrase, box, score in answers}
        boxes_xyxy, scores = map(list, zip(*(found[each] for each in questions), strict=True))
        return BoxAnswers(targets, boxes_xyxy, scores, is_training_data)

    def detect(self, truth: DetectionTruth, with_masks: bool = False) -> Detections:
        """Look for every class in every photo. Every process must call this."""
        threshold = self.grounder.choose_threshold(None, all_instances=True)
        is_training_data = self._has_seen(truth.corpus)
        mask_digest = with_masks and self.grounder.segmenter.digest  # it loads before the work
        boxed = Targets.of(truth.corpus)
        self._check_phrases(boxed.phrases, boxed.sources)
        self._warn_of_other_classes(truth)
        own = self.grounder.thresholds(truth.classes, None, all_instances=True)
        counts = plural(len(truth.classes), "class", "es"), plural(len(truth.photos), "photo")
        logger.info("Detecting %s in %s on %s", *counts, self.grounder.device)
        photos = [(path, truth.classes, "all") for path in truth.photos]
        found = self.answer_all(photos, partial(self._answer, all_instances=True))
        detections = Detections(truth, found, is_training_data, threshold, class_thresholds=own)
        if not with_masks:
            return detections
        logger.info("Segmenting the best %d boxes of each photo", MAX_DETECTIONS)
        best = [(path, rows, mask_digest) for path, rows in best_of_each_photo(found).items()]
        return replace(detections, masked=self.answer_all(best, self._segment))

    def find_sets(self, corpus: Corpus) -> SetAnswers:
        """Every instance of each phrase in its own photo. Every process must call this."""
        threshold = self.grounder.choose_threshold(None, all_instances=True)
        is_training_data = self._has_seen(corpus)
        self._check_phrases(corpus.column("phrase"), corpus.column("source"))
        targets = target_sets(corpus)
        logger.info("Grounding %s on %s", plural(len(targets), "phrase"), self.grounder.device)
        questions = [(own.path, own.phrase) for own in targets]
        photos = [(*each, "sets") for each in _by_photo(questions)]
        found: dict[tuple[str, str], list[Box]] = defaultdict(list)
        for path, phrase, box, _ in self.answer_all(photos, self._answer_apart):
            found[path, phrase].append(box)
        boxes = [found[each] for each in questions]
        return SetAnswers(corpus, targets, boxes, threshold, is_training_data)

    def store(self, result: Result) -> None:
        if self.is_users_folder and self.grounder.precision in ("bf16", "fp16"):
            logger.warning("not stored with the model, whose own precision is fp32")
            return
        if self.is_users_folder and self._is_adapted:
            logger.warning("not stored with the model, since --examples or --classes changed it")
            return
        if self.grounder.tiles is not None:
            result = _marked(result, "with tiles" if self.grounder.tiles else "without tiles")
        if getattr(result, "mask_ap", None) is not None:
            segmenter = self.grounder.segmenter
            result = _marked(result, f"with masks from {segmenter.name} at {segmenter.size} pixels")
        super().store(result)

    @property
    def _is_adapted(self) -> bool:
        return bool(self.grounder.examples or self.grounder.named.classes)

    def _has_seen(self, corpus: Corpus) -> bool:
        """Warn of photos that the model learnt from. Return whether they are certainly all."""
        was_trained, photos = check_for_training_data(self.training, corpus), corpus.photos
        examples = self.grounder.examples
        if shared := count_shared_photos(examples.photos, photos) if examples else 0:
            logger.warning(
                "%s of the %s of %s are among the examples, so the accuracy is too high.",
                *(f"{shared:,}", plural(len(photos), "photo"), corpus.title),
            )
        return was_trained or shared == len(photos)

    def _warn_of_other_classes(self, truth: DetectionTruth) -> None:
        known = set(map(plain_name, self.grounder.classes))
        others = [name for name in truth.classes if plain_name(name) not in known]
        if others and self._is_adapted:
            logger.warning(
                "%s of %s, such as %s: with no example or prompt, and sought by name alone",
                *(plural(len(others), "class", "es"), truth.corpus.title, quote(others[0])),
            )

    def _segment(self, batch: Batch) -> list[Found]:
        masked: list[Found] = []
        for path, rows, _ in batch:
            masks = self.grounder.segmenter(load_photo(Path(path)), [box for _, _, box, _ in rows])
            masked += [(*row, mask) for row, mask in zip(rows, masks, strict=True)]
        return masked

    def _answer(self, batch: Batch, all_instances: bool = False) -> list[Answer]:
        asked = [(path, phrases) for path, phrases, *_ in batch]
        found = self.grounder.each(asked, len(asked), 0, all_instances, split_lists=False)
        return [
            (path, row["phrase"], row["box"], row["score"])
            for (path, _), rows in zip(asked, found, strict=True)
            for row in rows
        ]

    def _answer_apart(self, batch: Batch) -> list[Answer]:
        """Two phrases may mean one object, and must not compete for it."""
        return [
            (path, phrase, row["box"], row["score"])
            for path, phrases, _ in batch
            for photo in [self.grounder.encode(path)]
            for phrase in phrases
            for row in self.grounder(photo, [phrase], all_instances=True, split_lists=False)
        ]

    def _check_phrases(self, phrases: list[str], sources: list[str]) -> None:
        check_phrases(dict(zip(phrases, sources, strict=True)), self.grounder.tokenize)


def _by_photo(questions: list[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    phrases: dict[str, list[str]] = defaultdict(list)
    for path, phrase in dict.fromkeys(questions):
        phrases[path].append(phrase)
    return list(phrases.items())


def _marked(result: Result, mark: str) -> Result:
    """It is stored beside the result with the defaults, and not in its place."""
    name, description = (f"{text}, {mark}" for text in (result.corpus_name, result.description))
    split = result.split if result.corpus_key == CUSTOM else f"{result.split}, {mark}"
    return replace(result, corpus_name=name, description=description, split=split)
