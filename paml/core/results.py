"""The metrics of one evaluation, and the file that keeps them beside the weights they belong to."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from .errors import PamlError
from .files import write_json
from .locks import locked
from .provenance import CUSTOM
from .records import check_fields, open_record

logger = logging.getLogger(__name__)

RESULTS_FILE = "results.json"
FORMAT_VERSION = 3
ADVICE = "Delete it, and evaluate again."
SECONDS_TO_WAIT = 60  # for another process that is storing its result


@dataclass(frozen=True, kw_only=True)
class Result(ABC):
    """Metrics on one split. They are rounded already, so show them as they are.

    description: one line that names the data, and says if it is a subset or was trained on.
    data_digest: a fingerprint of the rows, which tells apart two files of one name.
    """

    METRICS: ClassVar[dict[str, str]]  # names by field; the first tells a stored result's class

    corpus_key: str
    corpus_name: str
    split: str | None
    description: str
    is_subset: bool
    count: int
    is_training_data: bool = False
    data_digest: str = ""

    @abstractmethod
    def report(self) -> str:
        """The result as text for the terminal."""

    def metrics(self) -> list[tuple[str, str, float]]:
        """The field, name and value of each metric that was measured."""
        values = ((key, name, getattr(self, key)) for key, name in self.METRICS.items())
        return [each for each in values if each[2] is not None]

    def subject(self) -> tuple[Any, ...]:
        """What it is about. A trial on a subset never displaces a whole split's result."""
        if self.corpus_key == CUSTOM or self.split is None:
            return type(self), self.corpus_name, self.split, self.data_digest
        return type(self), self.corpus_key, self.split, self.is_subset


ResultTypes = Sequence[type[Result]]  # those that one kind of model can have


def read_results(folder: Path, digest: str, types: ResultTypes) -> list[Any]:
    """Return the results stored in a model's folder, which must be those of its weights."""
    path = folder / RESULTS_FILE
    if (results := _read(path, digest, types)) is None:
        raise PamlError(
            f"{path}: these results are of other weights. Run paml evaluate again, or delete it."
        )
    return results


def store_result(folder: Path, digest: str, result: Result, types: ResultTypes) -> None:
    """Add a result, in place of an earlier one on the same data and split."""
    path = folder / RESULTS_FILE
    with locked(path, SECONDS_TO_WAIT):
        if (earlier := _read(path, digest, types)) is None:
            logger.warning("%s held results of other weights, which are dropped", path)
        results = {each.subject(): each for each in [*(earlier or []), result]}.values()
        record = {"weights": digest, "results": [*map(asdict, results)]}
        write_json(path, {"format_version": FORMAT_VERSION, **record})


def _read(path: Path, digest: str, types: ResultTypes) -> list[Result] | None:
    """None if the results are of other weights."""
    if not path.exists():
        return []
    with open_record(path, FORMAT_VERSION, ADVICE) as record:
        if record["weights"] != digest:
            return None
        return [_parse(each, types) for each in record["results"]]


def _parse(record: dict[str, Any], types: ResultTypes) -> Result:
    kind = next((kind for kind in types if next(iter(kind.METRICS)) in record), types[0])
    check_fields(result := kind(**record))
    result.report()  # which fails on tables and intervals of another shape
    return result
