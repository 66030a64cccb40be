"""How a model was trained: the record that lies beside its weights, and feeds its card."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .errors import PamlError
from .files import write_json

TRAINING_FILE = "training.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class TrainingData:
    key: str
    description: str
    terms: str | None


@dataclass(frozen=True)
class Training:
    """One run. It names no folder of the machine that it ran on.

    step: the step of the kept weights, out of `total_steps`.
    started_from: the Hub id or the folder's name that `--init` gave, if any.
    earlier: the run that made that model, whose data's terms still apply.
    """

    recipe: dict[str, Any]
    data: list[TrainingData]
    validation_data: str
    validation_accuracy: float
    step: int
    total_steps: int
    started_from: str | None = None
    earlier: "Training | None" = None

    def write(self, folder: Path) -> None:
        write_json(folder / TRAINING_FILE, {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Training | None":
        path = folder / TRAINING_FILE
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_text("utf-8"))
            version = record.pop("format_version")
            if version <= FORMAT_VERSION:
                return cls._from_record(record)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise PamlError(f"{path}: damaged ({error})") from None
        raise PamlError(f"{path}: format version {version} is newer than this code. Upgrade PAML.")

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> "Training":
        data = [TrainingData(**entry) for entry in record["data"]]
        earlier = record["earlier"] and cls._from_record(record["earlier"])
        return cls(**{**record, "data": data, "earlier": earlier})
