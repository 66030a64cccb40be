"""Run a grounding model over a split."""

import logging
from collections import defaultdict
from pathlib import Path

from ..errors import PamlError
from ..inference.grounder import Grounder
from ..processes import Processes
from ..progress import plural
from .journal import Journal
from .leaks import check_for_training_data
from .results import CaptionResult, Result
from .runner import Runner
from .scoring import Box, Evaluation
from .targets import Targets

logger = logging.getLogger(__name__)

Batch = list[tuple[str, list[str]]]  # each photo's path, with its phrases
Answer = tuple[str, str, Box, float]  # path, phrase, box and score


class Evaluator(Runner):
    def __init__(
        self,
        model: str | Path | None,
        batch_size: int,
        processes: Processes,
        journal: Journal,
        precision: str = "fp32",
    ) -> None:
        super().__init__(model, batch_size, processes, journal)
        self.grounder = grounder = Grounder.load(model, processes.device, precision)
        self.digest, settings = grounder.identify()
        self.settings = settings, grounder.device, grounder.precision

    def evaluate(self, targets: Targets) -> Evaluation:
        """Every process must call this, and each gets the whole evaluation."""
        is_training_data = check_for_training_data(self.training, targets.corpus)
        self._check_phrases(targets)
        count, device = self.processes.count, self.grounder.device
        shared = f", shared among {count} processes" if count > 1 else ""
        logger.info("Grounding %s on %s%s", plural(len(targets), "phrase"), device, shared)

        questions = list(zip(targets.paths, targets.phrases, strict=True))
        phrases: dict[str, list[str]] = defaultdict(list)
        for path, phrase in dict.fromkeys(questions):
            phrases[path].append(phrase)
        answers = self.answer_all(list(phrases.items()), self._answer)
        found = {(path, phrase): (box, score) for path, phrase, box, score in answers}
        boxes_xyxy, scores = map(list, zip(*(found[each] for each in questions), strict=True))
        return Evaluation(targets, boxes_xyxy, scores, is_training_data)

    def store(self, result: Result | CaptionResult) -> None:
        if self.is_users_folder and self.grounder.precision in ("bf16", "fp16"):
            logger.warning("note: not stored with the model, whose own precision is fp32")
        else:
            super().store(result)

    def _answer(self, batch: Batch) -> list[Answer]:
        grounded = zip(batch, self.grounder.each(batch, len(batch)), strict=True)
        return [
            (path, row["phrase"], row["box"], row["score"])
            for (path, _), rows in grounded
            for row in rows
        ]

    def _check_phrases(self, targets: Targets) -> None:
        """A phrase of characters that the tokenizer drops would stop the run with no row named."""
        for phrase, source in zip(targets.phrases, targets.sources, strict=True):
            if not any(map(str.isalnum, phrase)):
                try:
                    self.grounder.tokenize([phrase])
                except PamlError:
                    raise PamlError(f"{source}: the phrase {phrase!r} has no words.") from None
