"""A run's folder: the best model so far, and one checkpoint from which the run goes on.

The checkpoint is a single safetensors file that is replaced whole, so a kill or a full disk at
any moment leaves the previous one. It holds no pickle, and leaves out frozen backbones.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedModel, ProcessorMixin

from modeling_paml.migrations import current_name

from ..core.errors import PamlError
from ..core.files import PARTIAL, atomic_folder, atomic_write, remove
from ..core.migrations import migrate_checkpoint
from ..core.models import head_weights, load_weights, naming_write_faults, save_model
from ..core.provenance import Training
from ..core.records import check_version, naming_damage
from .metrics import Metrics
from .recipe import TASKS, Recipe
from .task import Task

CHECKPOINT_FILE = "checkpoint.safetensors"
FORMAT_VERSION = 2
MAY_CHANGE = (
    *("epochs", "max_steps", "min_steps", "validations", "save_every", "workers"),
    *("gradient_accumulation_steps", "gradient_checkpointing", "terms"),
)

FindTask = Callable[[str], type[Task[Any]]]


@dataclass
class RunState:
    """Everything in a checkpoint but its tensors.

    digests: of the rows and of the frozen backbones, which the checkpoint does not hold.
    """

    recipe: Recipe
    init: str | None
    digests: dict[str, str]
    step: int = 0
    before: Metrics | None = None
    best: Metrics | None = None
    best_step: int = 0
    scaler: dict[str, Any] | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / CHECKPOINT_FILE

    def saved_state(self, resume: bool, find_task: FindTask) -> RunState | None:
        """Return the state to go on from, or None for a new run. Never take a folder in use."""
        if self.checkpoint.exists():
            if not resume:
                raise PamlError(
                    f"{self.path}: it already holds a run. Pass --resume, or another --output."
                )
            return self._read_state(find_task)
        files = self.path.iterdir() if self.path.exists() else ()
        if any(not file.name.startswith(".") and file.suffix != ".log" for file in files):
            raise PamlError(f"{self.path}: it holds files, and no run. Choose another --output.")
        return None

    def check_same_run(self, saved: RunState, recipe: Recipe, digests: dict[str, str]) -> None:
        faults = [
            f"{name} {old}, not {new}"
            for name, old in vars(saved.recipe).items()
            if name not in MAY_CHANGE and old != (new := getattr(recipe, name, old))
        ]
        faults += [f"other {k}" for k, old in saved.digests.items() if old != digests.get(k)]
        if faults:
            raise PamlError(
                f"{self.path}: its run had {'; '.join(faults)}. Resume it as it was, or start "
                "another --output from it with --init."
            )

    def remove_leftovers(self) -> None:
        for partial in self.path.glob(f"{PARTIAL}*"):
            remove(partial)

    def save_checkpoint(
        self, state: RunState, model: PreTrainedModel, optimizer: torch.optim.Optimizer
    ) -> None:
        tensors = {f"model/{name}": value for name, value in _weights(model, state.recipe).items()}
        for name, parameter in model.named_parameters():
            for key, value in optimizer.state.get(parameter, {}).items():
                tensors[f"optimizer/{name}/{key}"] = value
        metadata = {"format_version": str(FORMAT_VERSION), "state": json.dumps(asdict(state))}
        with naming_write_faults(self.checkpoint), atomic_write(self.checkpoint) as partial:
            save_file({name: t.contiguous() for name, t in tensors.items()}, partial, metadata)

    def load_checkpoint(
        self, recipe: Recipe, model: PreTrainedModel, optimizer: torch.optim.Optimizer
    ) -> None:
        weights: dict[str, Tensor] = {}
        moments: dict[str, dict[str, Tensor]] = {}
        for key, tensor in load_file(self.checkpoint).items():
            kind, stored_name, *moment = key.split("/")
            name = current_name(stored_name)
            if kind == "model":
                weights[name] = tensor
            else:
                moments.setdefault(name, {})[moment[0]] = tensor.clone()
        try:
            load_weights(model, weights, _weights(model, recipe))
        except PamlError as error:
            raise PamlError(f"{self.checkpoint}: {error}") from None
        names = {parameter: name for name, parameter in model.named_parameters()}
        order = [names[p] for group in optimizer.param_groups for p in group["params"]]
        state = {index: moments[name] for index, name in enumerate(order) if name in moments}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})

    def save_best(
        self, model: PreTrainedModel, processor: ProcessorMixin, record: Training
    ) -> None:
        """Only the weights and the record differ from one save to the next."""
        with atomic_folder(self.path, old_files="keep") as partial:
            save_model(model, processor, partial)
            record.write(partial)

    def _read_state(self, find_task: FindTask) -> RunState:
        with naming_damage(self.checkpoint):
            with safe_open(self.checkpoint, "pt") as file:
                metadata = file.metadata()
            version = int(metadata["format_version"])
            check_version(self.checkpoint, version, FORMAT_VERSION)
            state = migrate_checkpoint(json.loads(metadata["state"]), version)
            settings = state.pop("recipe")
            recipe = TASKS[settings["task"]](**settings)
            metrics = find_task(recipe.task).metrics
            state |= {key: state[key] and metrics(**state[key]) for key in ("before", "best")}
            return RunState(recipe, **state)


def _weights(model: PreTrainedModel, recipe: Recipe) -> dict[str, Tensor]:
    weights = model.state_dict() if recipe.learning_rates["backbones"] else head_weights(model)
    return {k: v for k, v in weights.items() if not k.startswith(model.frozen_keys)}
