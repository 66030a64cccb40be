"""A run's settings, as typed data. This file imports nothing heavy, since --help reads it."""

import difflib
import math
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args, get_origin

from ..core.errors import PamlError

RECIPES = Path(__file__).parent / "recipes"
SCHEDULES = ("cosine", "linear", "step")
MAY_BE_ZERO = (
    *("backbone_learning_rate", "fusion_learning_rate", "frozen_epochs", "weight_decay"),
    *("warmup", "validation_fraction", "seed", "expressions", "absent_phrases", "coarse"),
    *("class_expressions", "absent_classes", "pseudo_labels", "hard_negatives", "min_steps"),
    "noun_swaps",
)


def _setting(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Recipe:
    task: str = _setting(
        "grounding", "detection, or a captioner's stage: pretraining, captioning or scst"
    )
    preset: str = _setting("small", "the model to build with no --init: base, small, paper")
    corpus: str | None = _setting(None, "the corpus that the recipe is for; another gets a warning")
    epochs: float = _setting(1, "passes over the training rows")
    max_steps: int | None = _setting(None, "fit the whole schedule into this many steps instead")
    min_steps: int = _setting(0, "take more epochs where there would be fewer steps than this")
    batch_size: int = _setting(8, "photos in a step, over all processes and accumulation")
    phrases_per_photo: int = _setting(1, "the most phrases or captions to a photo in a step")
    drop_repeats: bool = _setting(False, "keep one of the rows with the same photo, phrase and box")
    expressions: int = _setting(0, "generate up to this many referring expressions a photo")
    absent_phrases: int = _setting(0, "generate this many phrases a photo for what it lacks")
    class_expressions: int = _setting(0, "as expressions, from detection data's complete boxes")
    absent_classes: int = _setting(0, "add this many classes a photo that detection data lacks")
    pseudo_labels: int = _setting(0, "phrases to a photo in a step that keep OWL-ViT's answer")
    hard_negatives: int = _setting(0, "absent classes to a photo in a step that OWL-ViT sees in it")
    image_sizes: list[int] | None = field(
        default=None, metadata={"help": "train on each photo at one of these sizes"}
    )
    tiles: bool = _setting(False, "for detection: also train and validate on overlapping tiles")
    mirror: bool = _setting(False, "flip half of the samples; both ways round are cached")
    augment: bool = _setting(False, "flip, crop, shrink, shift and recolour; nothing is cached")
    noun_swaps: float = _setting(0.0, "the share of nouns that change in both tags and captions")
    samples_per_photo: int = _setting(5, "the captions that SCST draws for a photo")
    temperature: float = _setting(1.0, "SCST draws and scores captions at this temperature")
    mean_baseline: bool = _setting(False, "SCST compares samples with one another, not with greedy")
    learning_rate: float = _setting(1e-4, "AdamW's, for everything but the two groups below")
    backbone_learning_rate: float = _setting(0.0, "0 freezes the backbones and caches their output")
    fusion_learning_rate: float | None = _setting(None, "the fusion layers' learning rate")
    irpe_lr_multiplier: float = _setting(
        1.0, "scales the learning rate of a captioner's iRPE tables"
    )
    muon: bool = _setting(False, "train the matrices outside the backbones with Muon")
    frozen_epochs: int = _setting(0, "hold the backbones and fusion layers still for this long")
    weight_decay: float = _setting(1e-4, "on matrices; biases, norms and scalars have none")
    max_grad_norm: float = _setting(1.0, "clip the gradient to this norm")
    schedule: str = _setting("cosine", "cosine, linear, or step: a tenth from drop_epoch on")
    drop_epoch: int = _setting(60, "when the step schedule drops")
    warmup: float = _setting(0.0, "the share of the run over which the learning rate rises")
    coarse: float = _setting(0.0, "the share of the run that starts on a grid of half the size")
    gradient_accumulation_steps: int = _setting(1, "split each step into this many passes")
    gradient_checkpointing: bool = _setting(False, "recompute activations, to save memory")
    validations: int = _setting(5, "how many times to validate, at most")
    validation_fraction: float = _setting(0.2, "photos to hold out of data with no val split")
    split_together: bool = _setting(False, "hold the same photos out of all the data")
    save_every: int = _setting(200, "steps between checkpoints")
    workers: int = _setting(2, "threads that prepare batches, in each process")
    seed: int = _setting(0, "for the first weights, the order, the held-out photos and dropout")
    terms: dict[str, str] = field(default_factory=dict)  # by a pattern for the data's file name
    model: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for setting in fields(self):
            _check(setting.name, getattr(self, setting.name), setting.type)
        for name in ("pseudo_labels", "hard_negatives") if self.augment else ():
            if getattr(self, name):
                raise PamlError(f"{name} are chosen from cached features, and augment has none")
        if self.mean_baseline and self.samples_per_photo < 2:
            raise PamlError("mean_baseline needs 2 or more samples_per_photo")
        if self.schedule not in SCHEDULES:
            raise PamlError(f"schedule is {' or '.join(SCHEDULES)}, not {self.schedule!r}")
        for name in ("warmup", "coarse", "validation_fraction", "noun_swaps"):
            if getattr(self, name) >= 1:
                raise PamlError(f"{name} is a share under 1, not {getattr(self, name)}")

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """Return a copy with these settings. The model's are added to those that it has."""
        names = [setting.name for setting in fields(self)]
        for name in changes.keys() - set(names):
            close = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]}?" if close else "A model's settings go under [model]."
            raise PamlError(f"a recipe has no setting {name!r}. {hint}")
        if "epochs" in changes:  # or else an earlier number of steps would overrule it
            changes = {"max_steps": None, "min_steps": 0, **changes}
        copy = replace(self, **changes)
        return replace(copy, model=self.model | copy.model)


def load_recipe(name: str | Path, visited: tuple[Path, ...] = ()) -> Recipe:
    """Read a built-in recipe or a TOML file, on top of the recipe that it `extends`."""
    nearby = visited[-1].parent / name if visited else Path(name)
    path = (nearby if nearby.is_file() else RECIPES / f"{name}.toml").resolve()
    if not path.is_file():
        known = ", ".join(sorted(recipe.stem for recipe in RECIPES.glob("*.toml")))
        raise PamlError(f"{name}: no such recipe file. The built-in recipes are {known}.")
    if path in visited:
        raise PamlError(f"{name}: it extends itself")
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        base = settings.pop("extends", None)
        recipe = Recipe() if base is None else load_recipe(str(base), (*visited, path))
        return recipe.changed(settings)
    except ValueError as error:
        raise PamlError(f"{name}: {error}") from None
    except RecursionError:
        raise PamlError(f"{name}: it is nested too deeply to be a recipe") from None


def value_type(annotation: Any) -> type:
    """`int` for both `int` and `int | None`, and `list` for a list of anything."""
    kind = get_args(annotation)[0] if type(None) in get_args(annotation) else annotation
    return get_origin(kind) or kind


def _check(name: str, value: Any, annotation: Any) -> None:
    if value is None and type(None) in get_args(annotation):
        return
    kind = value_type(annotation)
    if type(value) not in ((int, float) if kind is float else (kind,)):
        raise PamlError(f"{name} must be {kind.__name__}, not {value!r}")
    for item in value if kind is list else ():
        _check(name, item, int)
    for item in value.values() if annotation == dict[str, str] else ():
        _check(name, item, str)
    if kind in (int, float) and not (0 < value < math.inf or (value == 0 and name in MAY_BE_ZERO)):
        bound = "0 or more" if name in MAY_BE_ZERO else "more than 0"
        raise PamlError(f"{name} must be {bound}, not {value}")
