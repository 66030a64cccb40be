"""`paml export`: a model as a self-contained folder."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import add_model_arguments


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export", help="write a folder that AutoModel loads, with its card"
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--format", choices=["hf"], default="hf", help="hf: for transformers")
    add_model_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..export import export_hf
    from ..models import choose_device

    choose_device(args.device)
    export_hf(args.model, args.folder)
    print(args.folder)
