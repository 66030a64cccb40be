"""`paml convert-albef`: one of ALBEF's checkpoints as a model to start training from."""

import argparse
import logging
from pathlib import Path
from typing import Any

from ..core.errors import show

logger = logging.getLogger(__name__)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("convert-albef", help="start a model from ALBEF's weights")
    parser.add_argument("file", type=Path, metavar="FILE", help="such as ALBEF.pth or refcoco.pth")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..grounding.albef.checkpoint import DROPPED
    from ..grounding.albef.conversion import convert_albef

    done = convert_albef(args.file, args.folder)
    dropped = sum(map(len, done.dropped.values()))
    show(f"{done.used + dropped} tensors: {done.used} used, {dropped} dropped")
    for pattern, names in done.dropped.items():
        show(f"{len(names):5}  {pattern}: {DROPPED[pattern]}")
    if done.positions_before != done.positions_after:
        show(f"position table resized from {done.positions_before} to {done.positions_after}")
    logger.info("Only the encoder is trained. Train the rest with --init %s", args.folder)
