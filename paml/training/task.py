"""What the training loop asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from accelerate import Accelerator
from torch import Tensor, nn
from transformers import BatchFeature

from ..core.errors import PamlError
from ..core.models import load_weights
from ..core.presets import check_settings
from ..data import Corpus
from .job import Job
from .metrics import Metrics
from .recipe import Recipe
from .sampling import Plan, Rows, Sample

R = TypeVar("R", bound=Recipe)


class Loss(NamedTuple):
    """mean: over the samples' rows. outputs: one row for each, to find one that is not finite."""

    mean: Tensor
    outputs: Tensor | None = None


class Start(NamedTuple):
    """init: the model to start from. digests: those of the run that is resumed, if one is."""

    job: Job
    init: str | None
    digests: dict[str, str] | None

    @property
    def is_resumed(self) -> bool:
        return self.digests is not None

    @property
    def is_new(self) -> bool:
        """Whether the model has had no training at all."""
        return self.init is None and not self.is_resumed

    def predates(self, setting: str) -> bool:
        """Whether it resumes a run from before this setting, which later runs' digests name."""
        return self.digests is not None and setting not in self.digests


class Task(ABC, Generic[R]):
    """A task is a subclass, a class of recipe, and a line in `paml/kinds.py`."""

    metrics: ClassVar[type[Metrics]]  # what `validate` gives
    reads_captions: ClassVar[bool] = False
    detects: ClassVar[bool] = False  # its training photos must have every class
    idle: tuple[str, ...] = ()  # the parts of the model that this task never trains

    recipe: R
    model: Any
    processor: Any
    rows: Rows
    validation_rows: Rows
    plan: Plan

    @abstractmethod
    def __init__(self, start: Start, recipe: R, corpora: list[Corpus], validation: Corpus) -> None:
        """Set the attributes above. The model is new, or else the one that `start` names."""

    @classmethod
    def recipe_for(cls, init: str | None, corpora: list[Corpus]) -> str | None:
        """A built-in recipe that suits this data better than the task's default."""
        return None

    @classmethod
    def check(cls, job: Job, init: str | None) -> None:
        """Refuse what this task cannot follow, before any data is read."""
        if job.regions and not cls.reads_captions:
            raise PamlError("--regions is for the captioner. Choose one of its recipes.")

    @classmethod
    def add_generated(
        cls, recipe: R, training: list[Corpus], validation: list[Corpus]
    ) -> tuple[list[Corpus], list[Corpus]]:
        """Return both sides, with whatever rows the recipe has the task make from them."""
        return training, validation

    @property
    def trained(self) -> nn.Module:
        """The part of the model that `loss` runs."""
        return self.model

    def digests(self) -> dict[str, str]:
        """Fingerprints of what a checkpoint does not hold, and a resumed run must find again."""
        return {
            "training rows": self.rows.digest(),
            "validation rows": self.validation_rows.digest(),
        }

    @abstractmethod
    def cache(self) -> None:
        """Run the frozen parts over the data, once."""

    @abstractmethod
    def inputs(self, samples: Sequence[Sample]) -> BatchFeature:
        """This runs on a loader's thread."""

    @abstractmethod
    def start_step(self, step: int) -> None:
        """Called with the model in training mode."""

    @abstractmethod
    def loss(self, model: nn.Module, samples: Sequence[Sample], inputs: BatchFeature) -> Loss:
        """`model` is `self.trained`, wrapped for several processes."""

    @abstractmethod
    def validate(self, accelerator: Accelerator) -> Metrics: ...

    def validate_start(self, accelerator: Accelerator) -> Metrics:
        """The metrics of the model that the run starts from."""
        return self.validate(accelerator)


def with_settings(
    model: Any,
    settings: dict[str, Any],
    name: str,
    addable: tuple[str, ...],
    resuming: bool = False,
) -> Any:
    """Rebuild a trained model. A part may be switched off, but only an `addable` one made up.

    A setting that cannot take effect is refused, unless a run that has it is `resuming`.
    """
    check_settings(settings, type(model.config))
    if not settings:
        return model
    try:
        config = type(model.config).from_dict(model.config.to_dict() | settings)
        if not resuming:
            config.refuse_idle(settings)
        changed = type(model)(config)
        expected = changed.state_dict()
        added = {key: tensor for key, tensor in expected.items() if key.startswith(addable)}
        kept = {key: tensor for key, tensor in model.state_dict().items() if key in expected}
        load_weights(changed, added | kept, expected)
    except ValueError as error:
        raise PamlError(f"{name}, with the changed settings: {error}") from None
    return changed
