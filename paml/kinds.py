"""What each kind of model brings. Shared code looks here, and never asks which model it has.

Parts are named and not imported, so that a command loads only those that it uses.
"""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from .core.downloads import BASE, CAPTIONER, locate, model_type

if TYPE_CHECKING:
    from .core.cards import Card
    from .core.evaluation import Evaluation, EvaluationJob
    from .core.models import Loader
    from .training.task import Task


@dataclass(frozen=True)
class Kind:
    """built_in: the model to use when none is named.
    demo_argument: the argument of the demo's `serve` that takes such a model.
    loader, card: a `Loader` and a `Card`.
    tasks: each `Task`, by its name in a recipe. The first is the one that fine-tunes.
    evaluator: a function from an `EvaluationJob` to an `Evaluation`.
    probe: a module that tries an export before it is published, as `hub/staging.py` describes.
    """

    built_in: Path
    demo_argument: str
    loader: str
    card: str
    tasks: dict[str, str]
    evaluator: str
    probe: str

    def load(self, name: str | Path | None) -> tuple[Any, Any]:
        loader: Loader[Any, Any] = resolve_name(self.loader)
        return loader.load(name)

    def load_card(self) -> "Card":
        return resolve_name(self.card)

    def evaluate(self, job: "EvaluationJob") -> "Evaluation":
        return resolve_name(self.evaluator)(job)


KINDS = {
    "paml": Kind(
        built_in=BASE,
        demo_argument="model",
        loader="paml.grounding.loading:LOADER",
        card="paml.grounding.card:CARD",
        tasks={
            "grounding": "paml.grounding.training.task:Grounding",
            "detection": "paml.grounding.training.detection:Detection",
        },
        evaluator="paml.grounding.evaluation.evaluator:evaluate",
        probe="paml.grounding.probe",
    ),
    "paml_oscar": Kind(
        built_in=CAPTIONER,
        demo_argument="captioner",
        loader="paml.captioning.loading:LOADER",
        card="paml.captioning.card:CARD",
        tasks={
            "captioning": "paml.captioning.training.captioning:Captioning",
            "pretraining": "paml.captioning.training.pretraining:Pretraining",
            "scst": "paml.captioning.training.scst:SelfCritical",
        },
        evaluator="paml.captioning.evaluation:evaluate",
        probe="paml.captioning.probe",
    ),
}


def kind_of(model: str | Path | None) -> Kind:
    """A folder of no known type counts as the default kind, whose loader says what is wrong."""
    return KINDS.get(model_type(locate(model)), KINDS["paml"])


def find_task(name: str) -> type["Task[Any]"]:
    return resolve_name(next(kind.tasks[name] for kind in KINDS.values() if name in kind.tasks))


def default_recipe(task: str | None, init: str | None) -> str:
    from .training.recipe import recipe_class

    recipe = recipe_class(task or next(iter(kind_of(init).tasks)))
    return recipe.WITH_INIT if init else recipe.NEW
