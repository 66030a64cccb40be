"""`paml index`: encode a folder's photos once, for `search` and `label`."""

import argparse
from pathlib import Path
from typing import Any

from ..core.errors import show
from .arguments import add_batch_size_argument, add_grounder_arguments, load_grounder


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "index", help="encode a folder's photos once, so that search and label are fast"
    )
    parser.add_argument("folder", type=Path, help="of photos, with its subfolders")
    parser.add_argument("--remove", action="store_true", help="delete the folder's index instead")
    add_batch_size_argument(parser)
    add_grounder_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..apps.search.catalogue import check_folder, remove_index
    from ..apps.search.photo_index import PhotoIndex
    from ..core.outputs import claim
    from ..core.progress import plural
    from ..core.ranks import launched_ranks

    if args.remove:
        removed = [f"{home}: removed" for home in remove_index(args.folder)]
        show("\n".join(removed) or f"{args.folder}: it has no index")
        return
    check_folder(args.folder)
    with launched_ranks(args.device) as ranks, claim([], ranks=ranks) as claimed:
        ground = load_grounder(args, claimed, ranks.device)
        done = PhotoIndex(ground, args.folder).update(args.batch_size, ranks)
        if ranks.is_main:
            left_out = f", {done.unreadable:,} unreadable" if done.unreadable else ""
            counts = f"{plural(done.photos, 'photo')}, {done.encoded:,} newly encoded{left_out}"
            show(f"{args.folder}: {counts}")
            size = f"{done.num_bytes / 1e6:,.1f} MB"
            show(f"The index is in {done.home} ({size}). --remove deletes it.")
