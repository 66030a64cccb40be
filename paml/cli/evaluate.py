"""`paml evaluate`: a model's metrics on annotated photos, or another tool's."""

import argparse
import json
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, cast

from ..core.errors import PamlError, show
from ..kinds import kind_of
from .arguments import (
    add_all_argument,
    add_evaluation_arguments,
    add_grounder_arguments,
    add_regions_argument,
    check_mask_arguments,
    load_grounder,
    read_options,
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("evaluate", help="measure a model on annotated photos")
    parser.add_argument("--data", required=True, help="a file, a folder or a Hub dataset")
    parser.add_argument("--split", help="default: the first test split, or else val")
    parser.add_argument("--json", action="store_true", help="print the metrics as one object")
    parser.add_argument(
        "--save-predictions", type=Path, metavar="FILE", help="write each answer, as JSON Lines"
    )
    parser.add_argument("--misses", type=Path, metavar="PICTURE", help="draw the worst misses")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE", help="score these boxes instead of a model"
    )
    add_all_argument(parser, "score every instance: classes by AP, and expressions as sets")
    parser.add_argument(
        "--metric",
        choices=("ap", "sets"),
        help="as --all, with COCO's AP or gRefCOCO's metrics whatever the data looks like",
    )
    add_evaluation_arguments(parser)
    add_grounder_arguments(parser, "with --all, also score masks, by COCO's mask AP")
    add_regions_argument(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    for flag in "model", "size", "tiles", "examples", "classes":
        if args.predictions and getattr(args, flag):
            raise PamlError(f"--predictions are scored with no model. Leave out --{flag}.")
    if (args.examples or args.classes) and kind_of(args.model) is not kind_of(None):
        raise PamlError(f"--examples and --classes are for a grounding model, not {args.model}.")
    check_mask_arguments(args)
    if args.masks and (args.metric == "sets" or not (args.all_instances or args.metric)):
        raise PamlError("--masks are scored by COCO's AP. Pass --all, and no other --metric.")
    from ..apps.drawing import check_picture_name
    from ..core.downloads import on_disk
    from ..core.evaluation import EvaluationJob
    from ..core.journal import open_journal
    from ..core.outputs import claim
    from ..core.pictures import save_picture
    from ..core.ranks import launched_ranks
    from ..core.results import RESULTS_FILE

    if args.misses:
        check_picture_name(args.misses)
    model, outputs = on_disk(args.model), [args.save_predictions, args.misses]
    for path in filter(None, outputs):
        if path.is_dir():
            raise PamlError(f"{path}: this is a folder. Name a file to write.")
        if os.path.realpath(path) == os.path.realpath(Path(model, RESULTS_FILE)):
            raise PamlError(f"{path}: the model's results are kept there. Choose another name.")
    inputs = [args.data, args.images, args.regions, args.predictions, model]
    with (
        launched_ranks(args.device) as ranks,
        claim(outputs, inputs, ranks) as claimed,
        open_journal() as journal,
    ):
        job = EvaluationJob(
            model=args.model,
            data=args.data,
            split=args.split,
            read_options=read_options(args),
            batch_size=args.batch_size,
            ranks=ranks,
            journal=journal,
            claim=claimed,
            precision=args.precision,
            size=args.size,
            tiles=args.tiles,
            all_instances=args.all_instances or bool(args.metric),
            metric=args.metric,
            regions=args.regions,
            predictions=args.predictions,
            save_predictions=args.save_predictions,
            misses=args.misses,
            masks=args.masks,
            load_grounder=partial(load_grounder, args, claimed, ranks.device),
        )
        answers, runner = kind_of(job.model).evaluate(job)
        if not ranks.is_main:
            return

        result = answers.result
        show(json.dumps(asdict(result)) if args.json else result.report())
        if runner and not args.no_store:
            runner.store(result)
        if job.save_predictions:
            answers.write_predictions(job.save_predictions)
        if job.misses:
            from ..apps.misses import draw_misses

            save_picture(draw_misses(cast(Any, answers)), job.misses)  # other answers refuse it
