"""A run's settings: a class for each task. This imports nothing heavy, since --help reads it."""

import difflib
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from ..core.errors import PamlError
from ..core.migrations import RECIPE_NAMES, SETTING_NAMES
from ..core.records import Count, Fraction, NonNegative, Positive, PositiveInt, check_fields

RECIPES = Path(__file__).parent / "recipes"
SCHEDULES = ("cosine", "linear", "step")


def _flag(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Recipe:
    """What every run has. terms: those of the data, by a pattern for its file name."""

    NEW: ClassVar[str]  # the built-in recipe that the task takes by default
    WITH_INIT: ClassVar[str]  # and the one with --init
    OPEN: ClassVar[tuple[str, ...]] = ()  # settings that the run chooses, where they are None

    task: str = ""
    corpus: str | None = _flag(None, "the corpus that the recipe is for; another gets a warning")
    epochs: Positive = _flag(1, "passes over the training rows")
    max_steps: PositiveInt | None = _flag(None, "fit the schedule into this many steps instead")
    min_steps: Count = _flag(0, "take more epochs where there would be fewer steps than this")
    batch_size: PositiveInt = _flag(8, "photos in a step, over all processes and accumulation")
    learning_rate: Positive = _flag(1e-4, "for every part that has no rate of its own")
    muon: bool = _flag(False, "train the matrices outside the backbones with Muon")
    weight_decay: NonNegative = _flag(1e-4, "on matrices; biases, norms and scalars have none")
    max_grad_norm: Positive = _flag(1.0, "clip the gradient to this norm")
    schedule: str = _flag("cosine", "cosine, linear, or step: a tenth from drop_epoch on")
    drop_epoch: PositiveInt = _flag(60, "when the step schedule drops")
    warmup_ratio: Fraction = _flag(0.0, "the share of the run over which the learning rate rises")
    gradient_accumulation_steps: PositiveInt = _flag(1, "split each step into this many passes")
    validations: PositiveInt = _flag(5, "how many times to validate, at most")
    validation_fraction: Fraction = _flag(0.2, "photos to hold out of data with no val split")
    split_together: bool = _flag(False, "hold the same photos out of all the data")
    save_every: PositiveInt = _flag(200, "steps between checkpoints")
    workers: PositiveInt = _flag(2, "threads that prepare batches, in each process")
    seed: Count = _flag(0, "for the first weights, the order, the held-out photos and dropout")
    terms: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self)
        if self.schedule not in SCHEDULES:
            raise ValueError(f"schedule is {' or '.join(SCHEDULES)}, not {self.schedule!r}")

    @property
    def learning_rates(self) -> dict[str, float]:
        """The peak rate of each part of the model."""
        return {"backbones": 0.0, "fusion": self.learning_rate, "head": self.learning_rate}

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """Return a copy with these settings, `task` among them. `model` is merged."""
        kind = recipe_class(changes.get("task", self.task))
        settings = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        if "epochs" in changes:  # or else an earlier number of steps would overrule it
            settings |= {"max_steps": None, "min_steps": 0}
        settings |= changes
        for name in (name for name in settings if kind not in recipes_with(name)):
            raise PamlError(_why_unknown(name, kind))
        try:
            copy = kind(**settings)
        except ValueError as error:
            raise PamlError(str(error)) from None
        return replace(copy, model=self.model | copy.model)


@dataclass(frozen=True)
class NetworkRecipe(Recipe):
    """A task that trains a whole network on text, and not a class head alone."""

    preset: str = _flag("small", "the model to build with no --init: base, small, paper")
    phrases_per_photo: PositiveInt = _flag(1, "the most phrases or captions to a photo in a step")
    drop_repeats: bool = _flag(False, "keep one of the rows with the same photo, phrase and box")
    backbone_learning_rate: NonNegative = _flag(0.0, "0 freezes the backbones, and caches features")
    frozen_epochs: Count = _flag(0, "hold the backbones and fusion layers still for this long")
    gradient_checkpointing: bool = _flag(False, "recompute activations, to save memory")

    @property
    def learning_rates(self) -> dict[str, float]:
        return super().learning_rates | {"backbones": self.backbone_learning_rate}


@dataclass(frozen=True)
class BoxRecipe(Recipe):
    """A task that learns boxes."""

    image_sizes: list[PositiveInt] | None = _flag(None, "train on each photo at one of these sizes")
    mirror: bool = _flag(False, "flip half of the samples; both ways round are cached")


@dataclass(frozen=True)
class GroundingRecipe(BoxRecipe, NetworkRecipe):
    NEW, WITH_INIT = "small", "finetune"
    ADDED = "num_pseudo_labels", "num_hard_negatives", "num_attribute_phrases"  # at each step
    OPEN = ("num_pseudo_labels",)

    task: str = "grounding"
    expressions: Count = _flag(0, "generate up to this many referring expressions a photo")
    absent_phrases: Count = _flag(0, "generate this many phrases a photo for what it lacks")
    class_expressions: Count = _flag(0, "as expressions, from detection data's complete boxes")
    absent_classes: Count = _flag(0, "add this many classes a photo that detection data lacks")
    num_mosaics: Count = _flag(0, "generate expressions on this many mosaics of detection data too")
    num_pseudo_labels: Count | None = _flag(None, "phrases a photo and step to keep the vocabulary")
    num_hard_negatives: Count = _flag(0, "absent classes a photo and step that the detector sees")
    num_attribute_phrases: Count = _flag(0, "model-labelled clothes and colours a photo and step")
    augment: bool = _flag(False, "flip, crop, shrink, shift and recolour; nothing is cached")
    coarse: Fraction = _flag(0.0, "the share of the run that starts on a grid of half the size")
    fusion_learning_rate: NonNegative | None = _flag(None, "the fusion layers' learning rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.ADDED:
            if self.augment and getattr(self, name):
                raise ValueError(f"{name} needs cached features, and augment has none")

    @property
    def learning_rates(self) -> dict[str, float]:
        rate = self.fusion_learning_rate
        return super().learning_rates | ({} if rate is None else {"fusion": rate})


@dataclass(frozen=True)
class DetectionRecipe(BoxRecipe):
    NEW = WITH_INIT = "detector"
    OPEN = ("tiles",)

    task: str = "detection"
    tiles: bool | None = _flag(None, "also use overlapping tiles (default: if the boxes are tiny)")


@dataclass(frozen=True)
class CaptioningRecipe(NetworkRecipe):
    NEW, WITH_INIT = "captioner-small", "captioner-finetune"

    task: str = "captioning"
    irpe_lr_multiplier: Positive = _flag(1.0, "scales the learning rate of iRPE's tables")

    @property
    def learning_rates(self) -> dict[str, float]:
        own = {"irpe": self.learning_rate * self.irpe_lr_multiplier}
        return super().learning_rates | ({} if self.irpe_lr_multiplier == 1 else own)


@dataclass(frozen=True)
class PretrainingRecipe(CaptioningRecipe):
    NEW = WITH_INIT = "captioner-small-pretraining"

    task: str = "pretraining"


@dataclass(frozen=True)
class ScstRecipe(CaptioningRecipe):
    NEW = WITH_INIT = "captioner-small-scst"

    task: str = "scst"
    samples_per_photo: PositiveInt = _flag(5, "the captions to draw for a photo")
    temperature: Positive = _flag(1.0, "draw and score captions at this temperature")
    mean_baseline: bool = _flag(False, "compare samples with one another, not with greedy")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mean_baseline and self.samples_per_photo < 2:
            raise ValueError("mean_baseline needs 2 or more samples_per_photo")


TASKS: dict[str, type[Recipe]] = {
    kind.task: kind
    for kind in (GroundingRecipe, DetectionRecipe, CaptioningRecipe, PretrainingRecipe, ScstRecipe)
}
SETTINGS = {setting.name: setting for kind in TASKS.values() for setting in fields(kind)}


def recipe_class(task: Any) -> type[Recipe]:
    if str(task) not in TASKS:
        raise PamlError(f"task is one of {', '.join(TASKS)}, not {task!r}")
    return TASKS[task]


def recipes_with(setting: str) -> list[type[Recipe]]:
    return [kind for kind in TASKS.values() if setting in (f.name for f in fields(kind))]


def load_recipe(name: str | Path, visited: tuple[Path, ...] = ()) -> Recipe:
    """Read a built-in recipe or a TOML file, on top of the recipe that it `extends`."""
    nearby = visited[-1].parent / name if visited else Path(name)
    built_in = RECIPES / f"{RECIPE_NAMES.get(str(name), name)}.toml"
    path = (nearby if nearby.is_file() else built_in).resolve()
    if not path.is_file():
        known = ", ".join(sorted(recipe.stem for recipe in RECIPES.glob("*.toml")))
        raise PamlError(f"{name}: no such recipe file. The built-in recipes are {known}.")
    if path in visited:
        raise PamlError(f"{name}: it extends itself")
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        base = settings.pop("extends", None)
        recipe = GroundingRecipe() if base is None else load_recipe(str(base), (*visited, path))
        return recipe.changed({SETTING_NAMES.get(k, k): v for k, v in settings.items()})
    except ValueError as error:
        raise PamlError(f"{name}: {error}") from None
    except RecursionError:
        raise PamlError(f"{name}: it is nested too deeply to be a recipe") from None


def _why_unknown(name: str, kind: type[Recipe]) -> str:
    if others := recipes_with(name):
        return (
            f"{name} is for {', '.join(other.task for other in others)}, and this recipe's task "
            f"is {kind.task}. Leave it out, or pass --recipe {others[0].WITH_INIT}."
        )
    close = difflib.get_close_matches(name, SETTINGS, 1)
    hint = f"Did you mean {close[0]}?" if close else "A model's settings go under [model]."
    return f"a recipe has no setting {name!r}. {hint}"
