"""Write a model as a folder that needs neither this package nor any other download."""

import logging
import shutil
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from ..core.digests import weights_digest
from ..core.downloads import locate
from ..core.files import atomic_folder, read_json, write_json
from ..core.models import save_model
from ..core.provenance import TRAINING_FILE, Training
from ..core.records import naming_damage
from ..core.results import RESULTS_FILE, read_results
from ..kinds import kind_of
from .card import Address, Facts, make_card
from .card_edits import CARD_FILE, SAMPLE_FILE, Choices, Edits

logger = logging.getLogger(__name__)

RECORDS = (TRAINING_FILE, RESULTS_FILE)
SETTINGS = ("config.json", "processor_config.json", "tokenizer_config.json")


def export_hf(name: str | Path | None, folder: Path, choices: Choices | None = None) -> None:
    with atomic_folder(folder) as partial:
        write_export(name, partial, Address(folder.resolve().name), Edits(), choices or Choices())


def write_export(
    name: str | Path | None, folder: Path, address: Address, published: Edits, choices: Choices
) -> tuple[Any, Any]:
    """Fill `folder` with weights, code, records and a card, and return the model that it holds.

    Files are written afresh or copied by name, so nothing else of the source can come along.
    """
    source = locate(name)
    kind = kind_of(source)
    (model, processor), card = kind.load(source), kind.load_card()
    digest = weights_digest(model)
    # Both are read here, so that a refusal names the user's file and not our copy.
    read_results(source, digest, card.result_types)
    Training.read(source)
    edits = _edits_in(source).choose(choices, digest).over(published.choose(choices, digest))

    save_model(model, processor, folder)
    for record in RECORDS:
        if (source / record).exists():
            shutil.copyfile(source / record, folder / record)
    for path in (folder / file for file in (*SETTINGS, *RECORDS)):
        if path.exists():
            with naming_damage(source / path.name):
                write_json(path, _without_paths(read_json(path)))

    facts = Facts(
        card=card,
        config=read_json(folder / "config.json"),
        processor=read_json(folder / "processor_config.json"),
        parameters=model.num_parameters(),
        digest=digest,
        training=Training.read(folder),
        results=read_results(folder, digest, card.result_types),
    )
    (folder / CARD_FILE).write_text(make_card(address, facts, edits), "utf-8", newline="\n")
    if edits.sample:
        (folder / SAMPLE_FILE).write_bytes(edits.sample)
    if edits.has_old_sample(digest):
        logger.warning("earlier weights made the card's sample. --sample PHOTO draws it again.")
    return model, processor


def _edits_in(folder: Path) -> Edits:
    card, sample = folder / CARD_FILE, folder / SAMPLE_FILE
    if not card.exists():
        return Edits()
    return Edits.read(
        card.read_bytes(), str(card), sample.read_bytes() if sample.exists() else None
    )


def _without_paths(value: Any) -> Any:
    """Cut each absolute path down to its last part. The rest describes the author's machine."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    if isinstance(value, str):
        for path in (PurePosixPath(value), PureWindowsPath(value)):
            if path.is_absolute() and path.name:
                return path.name
    return value
