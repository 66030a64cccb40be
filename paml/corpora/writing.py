"""A corpus as a JSON Lines file, which the readers take back."""

import json
import os
from pathlib import Path

from ..files import atomic_write
from .corpus import Corpus


def write_json_lines(corpus: Corpus, path: Path) -> None:
    """Photos are named relative to the file."""
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8") as file:
        for row in corpus.rows.to_list():
            record = {
                "image": Path(os.path.relpath(row["image"], path.resolve().parent)).as_posix(),
                "phrase": row["phrase"],
                "box": row["box"],
                "no_target": row["box"] is None,
                "generated": row["generated"],
            }
            print(json.dumps(record, ensure_ascii=False), file=file)
