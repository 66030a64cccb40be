"""The arguments of `train_accelerate.py`."""

import argparse
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from ..training.job import Job
from ..training.recipe import SETTINGS, TASKS, recipes_with
from .arguments import add_read_arguments, add_regions_argument, read_options

DESCRIPTION = "Train or fine-tune PAML, or the captioner."


def parse_job(argv: Sequence[str] | None) -> Job:
    args = _parser().parse_args(argv)
    changes = {name: v for name in SETTINGS if (v := getattr(args, name, None)) is not None}
    return Job(
        data=args.data,
        output=args.output or Path("runs", Path(args.data[0]).resolve().stem),
        recipe=args.recipe,
        changes={**changes, "model": dict(args.set)},
        init=args.init,
        resume=args.resume,
        split=args.split,
        validation_data=args.val_data,
        validation_split=args.val_split,
        read_options=read_options(args),
        regions=args.regions,
        device=args.device,
        mixed_precision=args.mixed_precision,
        trackers=args.tracker,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=DESCRIPTION, allow_abbrev=False)
    add = parser.add_argument
    add("--data", required=True, nargs="+", action="extend", help="files, folders or Hub datasets")
    add("--output", type=Path, metavar="DIR", help="the run's folder (default: runs/DATA)")
    add("--recipe", help="a built-in name or a TOML file (default: see docs/training.md)")
    add("--init", metavar="MODEL", help="a folder, a Hub id, base, small or captioner")
    add("--resume", action="store_true", help="go on from the output folder's checkpoint")
    add("--split", help="the split to train on (default: train)")
    add("--val-data", nargs="+", action="extend", metavar="DATA", help="validate on this instead")
    add("--val-split", help="the split to validate on (default: val)")
    add_read_arguments(parser)
    add_regions_argument(parser)
    add("--device", help="such as cpu or cuda:1 (default: Accelerate's choice)")
    add("--mixed-precision", choices=["no", "bf16", "fp16"], help="default: Accelerate's setting")
    add("--tracker", action="append", default=[], help="tensorboard, or another of Accelerate's")

    groups = {tuple(TASKS.values()): parser.add_argument_group("overriding any recipe")}
    add = groups[tuple(TASKS.values())].add_argument
    add("--task", help=f"{', '.join(TASKS)} (default: the recipe's)")
    add(
        "--set",
        type=_model_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting of the model, such as use_prototypes=false",
    )
    for name, setting in SETTINGS.items():
        if setting.metadata:
            if (kinds := tuple(recipes_with(name))) not in groups:
                tasks = ", ".join(kind.task for kind in kinds)
                groups[kinds] = parser.add_argument_group(f"overriding a recipe for {tasks}")
            flag = "--" + name.replace("_", "-")
            groups[kinds].add_argument(flag, **_parsing(setting.type), **setting.metadata)
    return parser


def _parsing(annotation: Any) -> dict[str, Any]:
    """How argparse reads a value of this type. The recipe checks its bounds."""
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if inner := get_args(annotation):  # a list of it, or it with bounds, or it or None
        return _parsing(inner[0]) | ({"nargs": "+"} if get_origin(annotation) is list else {})
    return {"type": annotation, "metavar": annotation.__name__.upper()}


def _model_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, tomllib.loads(f"value = {value.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value
