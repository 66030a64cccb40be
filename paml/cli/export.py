"""`paml export`: a model as a self-contained folder."""

import argparse
from pathlib import Path
from typing import Any

from ..core.errors import PamlError, show
from ..core.files import check_new_folder
from .arguments import (
    add_examples_argument,
    add_model_arguments,
    add_read_arguments,
    add_size_argument,
    check_read_arguments,
    load_grounder,
)
from .card_arguments import add_card_arguments, has_choices, read_choices

ONNX = {"onnx": "fp32", "onnx-int8": "int8"}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("export", help="write a model as a self-contained folder")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--format",
        choices=["hf", *ONNX],
        default="hf",
        help="hf, the default, is for transformers and has a card; the others are for ONNX Runtime",
    )
    add_examples_argument(parser)
    add_model_arguments(parser)
    add_size_argument(parser)
    add_card_arguments(parser)
    add_read_arguments(parser)
    unused = dict.fromkeys(["classes", "tiles", "mask_model", "mask_size"])
    parser.set_defaults(run=run, precision="fp32", **unused)


def run(args: argparse.Namespace) -> None:
    if args.format in ONNX and has_choices(args):
        raise PamlError(
            "--data-name, --license and --sample are for a model card, which only --format hf has"
        )
    if args.size and args.format not in ONNX:
        raise PamlError(
            "--size is for ONNX. A folder for transformers takes its size at each call."
        )
    check_read_arguments(args)
    from ..core.models import choose_device
    from ..core.outputs import claim

    choose_device(args.device)
    if args.examples is None:
        _export(args)
    else:
        from ..hub.with_examples import saved_with_examples

        with claim([args.folder], [args.sample]) as claimed:
            check_new_folder(args.folder)
            ground = load_grounder(args, claimed)
        with saved_with_examples(ground, args.model, args.folder) as args.model:
            _export(args)
    show(args.folder)


def _export(args: argparse.Namespace) -> None:
    if args.format in ONNX:
        from ..grounding.onnx.export import export_onnx

        export_onnx(args.model, args.folder, ONNX[args.format], args.size)
    else:
        from ..core.downloads import on_disk
        from ..core.outputs import claim
        from ..hub.export import export_hf

        with claim([args.folder], [on_disk(args.model), args.sample]):
            export_hf(args.model, args.folder, read_choices(args))
