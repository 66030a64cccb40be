"""`paml data`: check annotations, look at them, or generate more, before training."""

import argparse
import json
import logging
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import PamlError, show
from ..core.progress import plural
from .arguments import add_read_arguments, read_options

if TYPE_CHECKING:
    from ..data import Corpus
    from ..data.ledger import Note

LINES_SHOWN = 10
CLASSES_SHOWN = 20

Checked = tuple["Corpus", PamlError | None]  # the good rows, and the error about the bad ones


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("data", help="check annotations, draw them, or add to them")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    check = actions.add_parser("check", help="count the rows and photos, and list the problems")
    preview = actions.add_parser("preview", help="draw the boxes on a contact sheet")
    generate = actions.add_parser("generate", help="make referring expressions from the boxes")
    for action in (check, preview, generate):
        action.add_argument("data", nargs="+", metavar="DATA", help="file, folder or Hub dataset")
        add_read_arguments(action)

    check.add_argument("--split", help="the split to check (default: each one)")
    check.add_argument("--json", action="store_true", help="print every finding as JSON")
    check.add_argument(
        "--captions",
        action=argparse.BooleanOptionalAction,
        help="read captions, and not boxes (default: if the data has only captions)",
    )
    check.set_defaults(run=run_check)

    preview.add_argument("--split", help="the split to draw")
    preview.add_argument(
        "--out", default="preview.jpg", metavar="PICTURE", help="default: %(default)s"
    )
    preview.add_argument("--count", type=int, default=12, help="photos (default: %(default)s)")
    preview.add_argument("--seed", type=int, default=0, help="another seed draws other photos")
    preview.set_defaults(run=run_preview)

    add = generate.add_argument
    add("--split", help="the split to make them from")
    add("--out", type=Path, required=True, metavar="FILE", help="a new JSON Lines file")
    add("--expressions", type=int, default=8, help="the most for a photo (default: %(default)s)")
    add("--absent-phrases", type=int, default=0, help="phrases a photo for objects that it lacks")
    add("--seed", type=int, default=0, help="another seed gives other wordings")
    generate.set_defaults(run=run_generate)


class Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def run_check(args: argparse.Namespace) -> None:
    logger, warnings = logging.getLogger("paml"), Warnings()
    logger.addHandler(warnings)
    try:
        corpora, errors = _check(args)
        unused = () if args.split else _find_unused(corpora, args)
    finally:
        logger.removeHandler(warnings)
    lines = list(dict.fromkeys(warnings.lines))
    if args.json:
        report = {"ok": not errors, "corpora": list(map(_summary, corpora))}
        report |= {"unused": list(map(asdict, unused)), "warnings": lines}
        show(json.dumps(report, indent=2))
    else:
        show("\n".join(map(_report, corpora)))
        if unused:
            show("\n  ".join(["also on disk:", *map(str, unused)]))
        if lines or not errors:
            show(f"  {plural(len(lines), 'warning')}, above" if lines else "  no problems")
    if errors:
        raise errors[0]


def _check(args: argparse.Namespace) -> tuple[list["Corpus"], list[PamlError]]:
    from ..data import warn_of_shared_photos

    found = [each for data in args.data for each in _read_as_what_it_holds(data, args)]
    corpora, errors = [corpus for corpus, _ in found], [error for _, error in found if error]
    for train in (corpus for corpus in corpora if corpus.split == "train"):
        for other in corpora:
            if other.split not in (None, "train", "trainval"):
                warn_of_shared_photos(train, other)
    return corpora, errors


def _find_unused(corpora: list["Corpus"], args: argparse.Namespace) -> tuple["Note", ...]:
    from ..data.unused import find_unused

    notes = find_unused(corpora, read_options(args))
    for note in (note for note in notes if note.is_warning):
        logging.getLogger(__name__).warning("%s", note)
    return notes


def _read_as_what_it_holds(data: str, args: argparse.Namespace) -> list[Checked]:
    """Boxes are tried first, so that sound data with boxes is opened no more often than needed."""
    from ..data.captions_or_boxes import holds_only_captions

    def has_only_captions() -> bool:
        return args.captions is None and holds_only_captions(data, read_options(args))

    try:
        found = _read_splits(data, args, bool(args.captions))
        if any(corpus.num_rows for corpus, _ in found) or not has_only_captions():
            return found
    except PamlError:
        if not has_only_captions():
            raise
    logging.getLogger(__name__).info("%s has no bounding boxes, so it is read as captions", data)
    return _read_splits(data, args, captions=True)


def _read_splits(data: str, args: argparse.Namespace, captions: bool) -> list[Checked]:
    from ..data import list_splits, load_corpus
    from ..data.loading import BadRowsError

    options = read_options(args)
    found: list[Checked] = []
    splits = [args.split] if args.split else list_splits(data, options, captions=captions)
    for split in splits or [args.split]:
        try:
            found.append((load_corpus(data, split, options, captions=captions), None))
        except BadRowsError as error:
            found.append((error.corpus, error))
    return found


def run_preview(args: argparse.Namespace) -> None:
    from ..apps.drawing import check_picture_name
    from ..apps.preview import preview
    from ..core.outputs import claim
    from ..core.pictures import save_picture
    from ..data import load_corpus

    if args.count < 1:
        raise PamlError(f"--count is {args.count}. Ask for at least one photo.")
    check_picture_name(args.out)
    with claim([args.out], [*args.data, args.images]) as claimed:
        corpus = load_corpus(args.data, args.split, read_options(args))
        claimed.protect_inputs([*corpus.files, *corpus.photos])
        save_picture(preview(corpus, args.count, args.seed), args.out)
    show(args.out)


def run_generate(args: argparse.Namespace) -> None:
    from ..core.outputs import claim
    from ..data import load_corpus
    from ..data.corpus import write_corpus
    from ..grounding.expressions import generate

    if min(args.expressions, args.absent_phrases) < 0:
        raise PamlError("--expressions and --absent-phrases are counts, from 0 up.")
    with claim([args.out]):
        if os.path.exists(os.path.realpath(args.out)):  # so it is none of the inputs either
            raise PamlError(f"{args.out}: it already exists. Choose another name for --out.")
        corpus = load_corpus(args.data, args.split, read_options(args))
        made = generate(corpus, args.expressions, args.absent_phrases, args.seed)
        write_corpus(made, args.out)
    show(made.describe())


def _summary(corpus: "Corpus") -> dict[str, Any]:
    return {
        "name": corpus.name,
        "key": corpus.key,
        "split": corpus.split,
        "unit": corpus.unit,
        "count": corpus.num_rows,
        "photos": len(corpus.photos),
        "empty_photos": len(corpus.empty_photos),
        "crowds": sum(row["box"] is not None for row in corpus.background),
        "no_target": corpus.no_targets,
        "annotated": corpus.annotated,
        "subset": corpus.is_subset,
        "classes": corpus.classes,
        **asdict(corpus.findings),
    }


def _report(corpus: "Corpus") -> str:
    lines = [corpus.describe()]
    if classes := corpus.classes:
        more = f", and {len(classes) - CLASSES_SHOWN:,} more" * (len(classes) > CLASSES_SHOWN)
        lines.append(f"  classes: {', '.join(classes[:CLASSES_SHOWN])}{more}")
    if corpus.no_targets:
        lines.append(f"  phrases with no target: {corpus.no_targets:,}")
    if empty := len(corpus.empty_photos):
        lines.append(f"  photos in all: {len(corpus.photos) + empty:,}")
    lines += [f"  {note}" for note in corpus.findings.notes]
    for kind, found in vars(replace(corpus.findings, notes=())).items():
        if found:
            lines.append(f"  {kind.replace('_', ' ')}: {len(found):,}")
            lines += [f"    {line}" for line in found[:LINES_SHOWN]]
        if len(found) > LINES_SHOWN:
            lines.append(f"    and {len(found) - LINES_SHOWN:,} more, which --json lists")
    return "\n".join(lines)
