"""Parquet files that are parts of one table, as the Hub, Spark and Dask name them."""

import re
from collections import Counter
from pathlib import Path

from ...core.errors import PamlError
from ..filetypes.arrow import read_parquet
from ..source import Source
from ..splits import ORDER, normalise_split, split_in_name, split_of_folder
from . import open_candidate
from .candidate import Candidate

COUNTED = re.compile(r"(.+)-(\d{5})-of-(\d{5}).*\.parquet")
NUMBERED = re.compile(r"(?:([a-z]+)[-_.])?(?!(?:19|20)\d\d\D)\d+(?:-[\da-f-]+)?(?:\.\w+)?\.parquet")
PART = (None, "part", "shard", "chunk", "data")  # boxes_1 and boxes_2 may be two versions


def are_shards(files: list[Path]) -> bool:
    if all(COUNTED.fullmatch(path.name) for path in files):
        return True
    found = [NUMBERED.fullmatch(path.name) for path in files]
    words = {each[1] if each else "" for each in found}
    if len(files) < 2 or len(words) > 1 or len({path.parent for path in files}) > 1:
        return False
    return (word := words.pop()) in PART or normalise_split(word) in ORDER


def split_of_shard(path: Path, folder: Path) -> str | None:
    """The name in front of its number, unless only its folder names a split, as train/ does."""
    if not (shard := COUNTED.fullmatch(path.name)):
        return None
    by_folder = path.parent != folder and not split_in_name(shard[1])
    return (split_of_folder(path.parent.name) if by_folder else None) or normalise_split(shard[1])


def open_shards(files: list[Path], folder: Candidate) -> Source:
    missing = _missing(files)
    source = open_candidate(folder.with_table(read_parquet(files)))
    source.files += tuple(files)
    source.is_subset = bool(missing)
    for name in missing:
        source.ledger.warn("shard", "missing", name)
    return source


def _missing(files: list[Path]) -> list[str]:
    """Shards that are left over from an earlier export would give its rows a second time."""
    counted = [(path, found) for path in files if (found := COUNTED.fullmatch(path.name))]
    missing = []
    for place, name in dict.fromkeys((path.parent, found[1]) for path, found in counted):
        own = [found for path, found in counted if (path.parent, found[1]) == (place, name)]
        numbers, total = Counter(int(found[2]) for found in own), own[0][3]
        if others := [each for each in own[1:] if each[3] != total or numbers[int(each[2])] > 1]:
            raise PamlError(
                f"{place}: {own[0][0]} and {others[-1][0]} are shards of two exports. "
                "Remove the older export's."
            )
        first = int(int(total) in numbers and 0 not in numbers)  # some tools count from 1
        absent = (number for number in range(first, first + int(total)) if number not in numbers)
        missing += [f"{name}-{number:05}-of-{total}" for number in absent]
    return missing
