"""Publish a model on the Hugging Face Hub: weights, code and card, in one commit."""

import argparse
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from paml.cli.card_arguments import add_card_arguments, read_choices
from paml.core.errors import run_command, show

if TYPE_CHECKING:
    from paml.hub.card_edits import Edits

logger = logging.getLogger("paml")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a training run's folder, or an export")
    parser.add_argument("repo_id", metavar="REPO_ID", help="such as your-name/your-model")
    parser.add_argument("--private", action="store_true", help="keep the repository private")
    parser.add_argument("--revision", help="a branch, which is made if need be, or refs/pr/N")
    parser.add_argument("--create-pr", action="store_true", help="open a pull request instead")
    parser.add_argument(
        "--dry-run", action="store_true", help="list the files and show the card; upload nothing"
    )
    parser.add_argument(
        "--space",
        action="store_true",
        help="publish the Gradio demo with this model, as a Space, which needs a paid plan",
    )
    parser.add_argument(
        "--with-captioner",
        action="store_true",
        help="also put the built-in captioner in the Space; it is for non-commercial use only",
    )
    add_card_arguments(parser)
    args = parser.parse_args(argv)
    if args.with_captioner and not args.space:
        parser.error("--with-captioner is for --space")
    return run_command(lambda: preview(args) if args.dry_run else push(args))


def push(args: argparse.Namespace) -> None:
    from paml.hub.repository import Repository

    repository = Repository(args.repo_id, args.revision, args.private, args.space)
    with stage(args, repository.id, repository.edits, repository.model_edits) as folder:
        logger.info("Uploading to %s", repository.id)
        show(repository.commit(folder, args.create_pr))


def preview(args: argparse.Namespace) -> None:
    from paml.hub.card_edits import CARD_FILE, Edits
    from paml.hub.repository import check_repo_id, files_in

    check_repo_id(args.repo_id)
    with stage(args, args.repo_id, Edits(), Edits()) as folder:
        for name, file in files_in(folder).items():
            show(f"{file.stat().st_size:13,}  {name}")
        show("")
        show((folder / CARD_FILE).read_text("utf-8"), end="")
    logger.info("This was a dry run: nothing went to %s", args.repo_id)


@contextmanager
def stage(
    args: argparse.Namespace, repo_id: str, edits: "Edits", model_edits: "Edits"
) -> Iterator[Path]:
    """The slow imports are here, so that a wrong token or name shows at once."""
    from paml.hub.repository import PAID_PLAN

    if args.space:
        logger.info(PAID_PLAN)
    from paml.hub.card import Address
    from paml.hub.staging import scratch_folder, stage_model

    with scratch_folder(repo_id, args.model) as scratch:
        if args.space:
            from paml.hub.space import stage_space

            choices = read_choices(args)
            yield stage_space(args.model, scratch, edits, model_edits, choices, args.with_captioner)
        else:
            address = Address(repo_id, args.revision)
            yield stage_model(args.model, scratch, address, edits, read_choices(args))


if __name__ == "__main__":
    sys.exit(main())
