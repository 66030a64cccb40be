"""Datasets on the Hugging Face Hub, and folders that `Dataset.save_to_disk` wrote."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import PamlError, install_advice
from ..filetypes.arrow import BATCH_SIZE, batch_records
from ..filetypes.records import Records
from ..source import Collection, Source
from . import USUAL_SUFFIXES, open_candidate, other_suffixes
from .candidate import BOTH_UNITS, Candidate, Reader
from .yolo_layout import YAML

if TYPE_CHECKING:
    import datasets

HUB_ID = re.compile(r"\w[\w.-]*/[\w.+-]+")
SAVED_FILES = ("dataset_dict.json", "state.json")


def recognise(candidate: Candidate) -> Source | None:
    if candidate.is_folder:
        return _open_saved(candidate) if _is_saved(candidate.path) else None
    if candidate.table or candidate.path.exists() or not HUB_ID.fullmatch(candidate.name):
        return None
    suffixes = (*USUAL_SUFFIXES, *other_suffixes(candidate.unit), *YAML, ".zip")
    names_a_file = candidate.path.suffix.lower() in suffixes
    return None if names_a_file else _open_on_hub(candidate)


def _open_on_hub(candidate: Candidate) -> Source:
    hub_id = candidate.name
    try:
        import datasets
    except ModuleNotFoundError as error:  # the name may well be a mistyped path
        advice = install_advice(error, "train")
        raise PamlError(f"{hub_id}: no such file or folder. As a Hub dataset, {advice}") from None

    def open_split(split: str) -> Source:
        with _naming_faults(hub_id):
            rows = datasets.load_dataset(hub_id, split=split)
        return _open_rows(candidate, rows, hub_id, Path(hub_id, split), Path.cwd())

    with _naming_faults(hub_id):
        builder = datasets.load_dataset_builder(hub_id)
        splits = [str(split) for split in builder.info.splits or builder.config.data_files]
    parts = {split: partial(open_split, split) for split in splits}
    return Collection(hub_id, Path.cwd(), parts).or_its_only_part()


def _is_saved(folder: Path) -> bool:
    has_arrow = any(folder.glob("*.arrow")) or any(folder.glob("*/*.arrow"))
    return any((folder / name).is_file() for name in SAVED_FILES) and has_arrow


def _open_saved(candidate: Candidate) -> Source:
    import datasets

    folder = candidate.path
    saved = datasets.load_from_disk(str(folder))
    if isinstance(saved, datasets.Dataset):
        return _open_rows(candidate, saved, folder.name, folder, folder)
    parts = {
        split: partial(_open_rows, candidate, rows, folder.name, folder / split, folder)
        for split, rows in saved.items()
    }
    return Collection(folder.name, folder, parts).or_its_only_part()


def _open_rows(
    candidate: Candidate, rows: "datasets.Dataset", name: str, origin: Path, home: Path
) -> Source:
    table = rows.with_format("arrow")  # which leaves photos undecoded
    records = Records(name, origin, home, lambda: batch_records(table.iter(BATCH_SIZE), name))
    return open_candidate(candidate.with_table(records))


@contextmanager
def _naming_faults(hub_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub's client, its HTTP library and datasets share no base
        cause = str(error).strip().split("\n")[0].rstrip(".")
        raise PamlError(
            f"{hub_id}: no such file or folder, nor a Hub dataset that loads ({cause}). "
            "Check the name and the network."
        ) from None


READER = Reader(recognise, BOTH_UNITS)
