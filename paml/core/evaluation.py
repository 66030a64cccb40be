"""What evaluating any model takes: a job, resumable batches, and a result kept with the model."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from tqdm import tqdm

from .batching import batched
from .digests import digest_if_readable, value_digest
from .downloads import locate, records_of
from .errors import PamlError
from .journal import Journal
from .outputs import Claim
from .provenance import Training
from .ranks import Ranks
from .results import RESULTS_FILE, Result, ResultTypes, store_result

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationJob:
    """What `paml evaluate` asks for. A kind of model refuses the options that it cannot follow."""

    model: str | None
    data: str
    split: str | None
    read_options: Any
    batch_size: int
    ranks: Ranks
    journal: Journal
    claim: Claim  # on the files to write, which must not replace the corpus once it is read
    precision: str
    size: int | None
    tiles: bool | None
    all_instances: bool
    metric: str | None
    regions: Path | None
    predictions: Path | None
    save_predictions: Path | None
    misses: Path | None
    masks: bool
    load_grounder: Callable[[], Any]  # with all of the flags that only a grounding model has


class Answers(Protocol):
    """A model's answers, set against the true ones."""

    @property
    def result(self) -> Result: ...

    def write_predictions(self, path: Path) -> None: ...


class Evaluation(NamedTuple):
    answers: Answers
    runner: "Runner | None"  # None for another tool's predictions


class Runner:
    """`model` is a folder, a Hub id, or with None base."""

    result_types: ClassVar[ResultTypes]
    digest: str  # of the weights
    settings: Any  # all else that decides an answer
    is_resized: bool  # it runs at a size that is not the model's own

    def __init__(
        self, model: str | Path | None, batch_size: int, ranks: Ranks, journal: Journal
    ) -> None:
        self.batch_size, self.ranks, self.journal = batch_size, ranks, journal
        self.folder = locate(model)
        self.is_users_folder = model is not None and Path(model).is_dir()
        self.is_users_folder &= not _is_in_hub_cache(self.folder)
        self.training = Training.read(records_of(self.folder))

    def answer_all(
        self, photos: Sequence[tuple[Any, ...]], answer: Callable[[Any], list[Any]]
    ) -> list[Any]:
        """Share out batches of `photos`, each its path and whatever else decides its answers.

        Every process must call this, and each gets all the answers.
        """
        batches = tqdm(
            self.ranks.share(list(batched(photos, self.batch_size))),
            unit=" batches",
            delay=2,
            mininterval=0.1 if sys.stderr.isatty() else 30,
            disable=not self.ranks.is_main,
        )
        job, answers = value_digest([self.digest, self.settings, photos]), []
        for batch in batches:
            inputs = batch, [digest_if_readable(path) for path, *_ in batch]
            answers += self.journal.recall(inputs, partial(answer, batch), job)
        return self.ranks.gather(answers)

    def store(self, result: Result) -> None:
        """Keep a result in the model's folder, if that is the user's own and can take it."""
        if not self.is_users_folder:
            return
        if self.is_resized:
            logger.warning("not stored with the model, whose own size is another")
            return
        try:
            store_result(self.folder, self.digest, result, self.result_types)
        except (OSError, PamlError) as error:
            logger.warning("the result was not stored with the model: %s", error)
        else:
            logger.info("Stored in %s", self.folder / RESULTS_FILE)


def _is_in_hub_cache(folder: Path) -> bool:
    return any(parent.match("models--*/snapshots") for parent in folder.resolve().parents)
