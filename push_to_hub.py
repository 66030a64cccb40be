"""Publish a PAML model on the Hugging Face Hub: weights, code and card, in one commit."""

import argparse
import logging
import sys
from collections.abc import Sequence

from paml.errors import run_command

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
    args = parser.parse_args(argv)
    if args.dry_run:
        return run_command(lambda: preview(args.model, args.repo_id, args.revision))
    return run_command(
        lambda: push(args.model, args.repo_id, args.revision, args.private, args.create_pr)
    )


def push(model: str, repo_id: str, revision: str | None, private: bool, create_pr: bool) -> None:
    from paml.hub.repository import Repository

    repository = Repository(repo_id, revision, private)  # before the slow imports

    from paml.hub.card import Address
    from paml.hub.staging import staged

    with staged(model, Address(repository.id, revision), repository.edits) as folder:
        logger.info("Uploading to %s", repository.id)
        print(repository.commit(folder, create_pr))


def preview(model: str, repo_id: str, revision: str | None) -> None:
    from paml.hub.repository import check_repo_id

    check_repo_id(repo_id)

    from paml.hub.card import Address
    from paml.hub.card_edits import CARD_FILE, Edits
    from paml.hub.staging import staged

    with staged(model, Address(repo_id, revision), Edits()) as folder:
        for file in sorted(folder.iterdir()):
            print(f"{file.stat().st_size:13,}  {file.name}")
        print()
        print((folder / CARD_FILE).read_text("utf-8"), end="")
    logger.info("This was a dry run: nothing went to %s", repo_id)


if __name__ == "__main__":
    sys.exit(main())
