"""How a model was trained: the record that lies beside its weights, and feeds its card."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .files import write_json
from .migrations import migrate_training
from .records import open_record

TRAINING_FILE = "training.json"
FORMAT_VERSION = 4
CUSTOM = "custom"  # the key of data that is no published corpus
EXAMPLES = "examples"  # the task of a run that only fitted classes to examples, and has no steps
STORED_SCORE = "validation_accuracy"  # the name of `validation_score` in the file


@dataclass(frozen=True)
class TrainingData:
    """title, photos: the data's name with its split, and its size before any was held out."""

    key: str
    description: str
    terms: str | None
    title: str
    photos: int


@dataclass(frozen=True)
class Training:
    """One run. It names no folder of the machine that it ran on.

    step: the step of the kept weights, out of `total_steps`.
    validation_score: the metric that chose the kept weights, which `validation_measure` names.
    started_from: the Hub id or the folder's name that `--init` gave, if any.
    earlier: the run that made that model, whose data's terms still apply.
    before, after: the metrics on the validation data by name, of that model and of this one.
    """

    recipe: dict[str, Any]
    data: list[TrainingData]
    validation_data: str
    validation_score: float
    step: int
    total_steps: int
    started_from: str | None = None
    earlier: "Training | None" = None
    validation_measure: str = "Acc@0.5"
    before: dict[str, float] | None = None
    after: dict[str, float] | None = None

    @property
    def is_from_examples(self) -> bool:
        return self.recipe.get("task") == EXAMPLES

    @property
    def runs(self) -> list["Training"]:
        """This run, and then each run that it built on."""
        return [self, *(self.earlier.runs if self.earlier else [])]

    def write(self, folder: Path) -> None:
        write_json(folder / TRAINING_FILE, {"format_version": FORMAT_VERSION, **self._as_record()})

    @classmethod
    def read(cls, folder: Path) -> "Training | None":
        if not (path := folder / TRAINING_FILE).exists():
            return None
        with open_record(path, FORMAT_VERSION, migrate=migrate_training) as record:
            return cls._from_record(record)

    def _as_record(self) -> dict[str, Any]:
        record = asdict(replace(self, earlier=None))
        record[STORED_SCORE] = record.pop("validation_score")
        return record | {"earlier": self.earlier and self.earlier._as_record()}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> "Training":
        parsed = {
            "data": [TrainingData(**entry) for entry in record["data"]],
            "earlier": record["earlier"] and cls._from_record(record["earlier"]),
            "validation_score": record.pop(STORED_SCORE),
        }
        return cls(**record | parsed)
