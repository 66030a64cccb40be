"""`paml demo`: try the models in a browser."""

import argparse
import os
from typing import Any

from .arguments import add_mask_arguments, add_model_arguments


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("demo", help="serve the Gradio demo on this machine")
    parser.add_argument("--port", type=port, help="default: the first free one from 7860")
    parser.add_argument("--captioner", metavar="MODEL", help="default: the built-in captioner")
    add_model_arguments(parser)
    add_mask_arguments(parser, None)
    parser.set_defaults(run=run)


def port(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text} is not from 1 to 65535")
    return int(text)


def run(args: argparse.Namespace) -> None:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

    from ..apps.demo.gradio_app import serve

    masks = args.mask_model, args.mask_size
    serve(args.model, args.captioner, args.device, port=args.port, masks=masks)
