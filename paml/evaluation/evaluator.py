"""Run a model over a split, and keep the result with the model."""

import logging
import math
import os
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ..corpora.corpus import plural
from ..digests import value_digest
from ..downloads import locate
from ..errors import PamlError
from ..inference.grounder import Grounder
from ..provenance import Training
from .journal import Journal
from .leaks import check_for_training_data
from .processes import Processes
from .results import RESULTS_FILE, Result, store_result
from .scoring import Box, Evaluation
from .targets import Targets

logger = logging.getLogger(__name__)

Batch = list[tuple[str, list[str]]]  # each photo's path, with its phrases
Answer = tuple[str, str, Box, float]  # path, phrase, box and score


class Evaluator:
    """A model: a folder, a Hub id, or with None the shipped one."""

    def __init__(
        self,
        model: str | Path | None,
        batch_size: int,
        processes: Processes,
        journal: Journal,
        precision: str = "fp32",
    ) -> None:
        self.batch_size, self.processes, self.journal = batch_size, processes, journal
        self.folder = locate(model)
        self.is_users_folder = model is not None and not _is_in_hub_cache(self.folder)
        self.training = Training.read(self.folder)
        self.grounder = grounder = Grounder.load(model, processes.device, precision)
        self.digest, settings = grounder.identify()
        self._fingerprint = value_digest(
            [self.digest, settings, grounder.device, grounder.precision]
        )

    def evaluate(self, targets: Targets) -> Evaluation:
        """Every process must call this, and each gets the whole evaluation."""
        is_training_data = check_for_training_data(self.training, targets.corpus)
        answers = self.processes.gather(self._answer_own_share(targets))
        found = {(path, phrase): (box, score) for path, phrase, box, score in answers}
        rows = (found[question] for question in zip(targets.paths, targets.phrases, strict=True))
        boxes_xyxy, scores = map(list, zip(*rows, strict=True))
        return Evaluation(targets, boxes_xyxy, scores, is_training_data)

    def store(self, result: Result) -> None:
        """Keep a result in the model's folder, if that is the user's own and can take it."""
        if not self.is_users_folder:
            return
        if self.grounder.precision in ("bf16", "fp16"):
            logger.warning("note: not stored with the model, whose own precision is fp32")
            return
        try:
            store_result(self.folder, self.digest, result)
        except (OSError, PamlError) as error:
            logger.warning("note: the result was not stored with the model: %s", error)
        else:
            logger.info("Stored in %s", self.folder / RESULTS_FILE)

    def _answer_own_share(self, targets: Targets) -> list[Answer]:
        self._check_phrases(targets)
        count, device = self.processes.count, self.grounder.device
        shared = f", shared among {count} processes" if count > 1 else ""
        logger.info("Grounding %s on %s%s", plural(len(targets), "phrase"), device, shared)
        batches = tqdm(
            self.processes.share(_batches(targets, self.batch_size)),
            unit=" batches",
            delay=2,
            mininterval=0.1 if sys.stderr.isatty() else 30,
            disable=not self.processes.is_main,
        )
        answers = []
        for batch in batches:
            files = [(stat.st_size, stat.st_mtime_ns) for stat in (os.stat(p) for p, _ in batch)]
            inputs = self._fingerprint, batch, files
            answers += self.journal.recall(inputs, partial(self._answer, batch))
        return answers

    def _answer(self, batch: Batch) -> list[Answer]:
        answers = []
        grounded = self.grounder.each(batch, len(batch))
        for (path, phrases), rows in zip(batch, grounded, strict=True):
            numbers = (number for row in rows for number in row["box"])
            if len(rows) < len(phrases) or not all(map(math.isfinite, numbers)):
                raise PamlError(f"{self.folder}: its output for {path} is not finite numbers.")
            answers += [(path, row["phrase"], row["box"], row["score"]) for row in rows]
        return answers

    def _check_phrases(self, targets: Targets) -> None:
        """A phrase of characters that the tokenizer drops would stop the run with no row named."""
        for phrase, source in zip(targets.phrases, targets.sources, strict=True):
            if not any(map(str.isalnum, phrase)):
                try:
                    self.grounder.tokenize([phrase])
                except PamlError:
                    raise PamlError(f"{source}: the phrase {phrase!r} has no words.") from None


def _batches(targets: Targets, size: int) -> list[Batch]:
    """Each photo once, with each of its phrases once."""
    phrases: dict[str, dict[str, None]] = defaultdict(dict)
    for path, phrase in zip(targets.paths, targets.phrases, strict=True):
        phrases[path][phrase] = None
    photos = [(path, list(asked)) for path, asked in phrases.items()]
    return [photos[start : start + size] for start in range(0, len(photos), size)]


def _is_in_hub_cache(folder: Path) -> bool:
    return any(parent.match("models--*/snapshots") for parent in folder.resolve().parents)
