"""`paml reproduce`: the paper's Tables 1 to 5, with our figures beside the paper's."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from ..core.errors import show
from ..grounding.evaluation.protocols import CORPORA
from .arguments import (
    add_device_argument,
    add_evaluation_arguments,
    add_precision_argument,
    add_read_arguments,
    read_options,
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("reproduce", help="run the paper's tests, beside its figures")
    parser.add_argument(
        "--data",
        required=True,
        action="extend",
        nargs="+",
        help="corpora, or folders that hold corpora",
    )
    parser.add_argument(
        "--model",
        action="extend",
        nargs="+",
        metavar="[CORPUS=]MODEL",
        help="folders or Hub ids, one for each training corpus (default: small). "
        f"CORPUS is needed where a model has no record of it: {', '.join(CORPORA)}",
    )
    add_device_argument(parser)
    parser.add_argument("--json", action="store_true", help="print a list of the experiments")
    add_precision_argument(parser)
    add_evaluation_arguments(parser)
    add_read_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..core.journal import open_journal
    from ..core.ranks import launched_ranks
    from ..grounding.evaluation.evaluator import Evaluator
    from ..grounding.evaluation.reproduction import format_outcomes, models_by_corpus, reproduce
    from ..grounding.grounder import Grounder

    models = models_by_corpus(args.model or ["small"])  # base had several corpora
    with launched_ranks(args.device) as ranks, open_journal() as journal:

        def load(model: Any) -> Evaluator:
            ground = Grounder.load(model, ranks.device, args.precision)
            return Evaluator(model, args.batch_size, ranks, journal, ground)

        outcomes = reproduce(args.data, models, read_options(args), load, not args.no_store)
        if ranks.is_main:
            records = [asdict(outcome) for outcome in outcomes]
            show(json.dumps(records) if args.json else format_outcomes(outcomes))
