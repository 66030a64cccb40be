"""Runs and recipes of every earlier version, as today's. No other file here knows them."""

import logging
import re
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

Record = dict[str, Any]

MODEL_NAMES = {"shipped": "small", "shipped-captioner": "captioner"}
RECIPE_NAMES = {"shipped-first": "small-stage1", "shipped-second": "small-stage2"}
SETTING_NAMES = {
    "warmup": "warmup_ratio",
    "pseudo_labels": "num_pseudo_labels",
    "hard_negatives": "num_hard_negatives",
}
# Where the `base` that a checkpoint of format 1 began from differs from today's.
FIRST_BASE = {
    **{"use_roles": False, "use_part_suppression": False},
    **{"feature_dropout": 0.25, "learnt_score_share": 0.35},
}
# One recipe had the settings of all tasks. These are the tasks on which each could take effect.
CAPTIONER = ("captioning", "pretraining", "scst")
TASKS_OF = {
    name: tasks
    for tasks, names in {
        ("grounding",): "expressions absent_phrases class_expressions absent_classes pseudo_labels "
        "hard_negatives augment coarse fusion_learning_rate",
        ("detection",): "tiles",
        ("grounding", "detection"): "image_sizes mirror",
        ("grounding", *CAPTIONER): "preset phrases_per_photo drop_repeats backbone_learning_rate "
        "frozen_epochs gradient_checkpointing",
        CAPTIONER: "irpe_lr_multiplier",
        ("scst",): "samples_per_photo temperature mean_baseline",
    }.items()
    for name in names.split()
}


def migrate_checkpoint(state: Record, version: int) -> Record:
    if version >= 2:
        return state
    recipe, init = _own_settings(state["recipe"]), state["init"]
    if recipe.pop("noun_swaps", 0):
        logger.warning("this run began with noun swaps, which no longer apply")
    if init in MODEL_NAMES and not Path(init).is_dir():  # a folder of that name wins
        init = MODEL_NAMES[init]
    is_built_in = init == "base" and not Path(init).is_dir()
    if is_built_in or (init is None and recipe.get("preset") == "base"):
        recipe["model"] = FIRST_BASE | recipe["model"]  # the checkpoint has all of its head
    digests = state["digests"]
    if recipe.get("class_expressions") or recipe.get("absent_classes"):
        logger.warning("this run goes on with today's generated phrases")
        digests = {name: digest for name, digest in digests.items() if not name.endswith("rows")}
    return state | {"recipe": recipe, "init": init, "digests": digests}


def migrate_training(run: Record, version: int) -> Record:
    if version >= 4:
        return run
    start = run.get("started_from")
    return run | {
        "recipe": _own_settings(run["recipe"]),
        "data": [data if "title" in data else _with_title(data, run) for data in run["data"]],
        "started_from": MODEL_NAMES.get(start or "", start),
        "earlier": run["earlier"] and migrate_training(run["earlier"], version),
    }


def _own_settings(recipe: Record) -> Record:
    """Noun swaps stay where a run had them, since they tell how its weights were made."""
    task = recipe.get("task", "grounding")
    return {"task": task} | {
        SETTING_NAMES.get(name, name): value
        for name, value in recipe.items()
        if task in TASKS_OF.get(name, [task]) and (name != "noun_swaps" or value)
    }


def _with_title(data: Record, run: Record) -> Record:
    """Format 1 has the title and the number of photos only inside its descriptions."""

    def parse(description: str) -> tuple[str, int]:
        found = re.fullmatch(r"(.*?)(?:, a subset)?: [^:]* on ([\d,]+) photos?", description)
        return (found[1], int(found[2].replace(",", ""))) if found else (description, 0)

    title, photos = parse(data["description"])
    if title != (whole := title.removesuffix(" (training part)")):
        photos += parse(run["validation_data"])[1]
    return data | {"title": whole, "photos": photos}
