"""The split that a model is tested on, whether it was trained on that, and how results name it."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from ..core.provenance import CUSTOM, TRAINING_FILE, Training
from .corpus import Corpus
from .loading import list_splits, load_corpus
from .options import ReadOptions
from .splits import sort_splits

logger = logging.getLogger(__name__)

TEST = r"(?<![a-z])test"  # as in testA, test-dev and unc_test
TRAINED_ON = " (the model was trained on this data)"
OVERLAPPING = {"train": ["trainval"], "val": ["trainval"], "trainval": ["train", "val"]}


def load_test_split(
    data: str | Path, split: str | None, options: ReadOptions, captions: bool = False
) -> Corpus:
    """Read and check a split: by default the first test split, or else `val`."""
    split = choose_test_split(data, split, options, captions)
    return load_corpus(data, split, options, captions=captions)


def choose_test_split(
    data: str | Path, split: str | None, options: ReadOptions, captions: bool = False
) -> str | None:
    if split is None and len(splits := list_splits(data, options, captions=captions)) > 1:
        tests = [name for name in sort_splits(splits) if re.search(TEST, name.lower())]
        if split := next(iter(tests), "val" if "val" in splits else None):
            logger.info("Using the split %s, of %s. --split chooses.", split, ", ".join(splits))
    return split


def check_for_training_data(training: Training | None, corpus: Corpus) -> bool:
    """Warn if the model may have been trained on this split. Return whether that is certain."""
    splits = [corpus.split, *OVERLAPPING.get(corpus.split or "", [])]
    titles = [f"{corpus.name} {split}" if split else corpus.name for split in splits]
    if corpus.file_name not in (None, corpus.name):
        titles += [f"{corpus.file_name} {split or ''}".rstrip() for split in (*splits, None)]
    learnt = [data for run in (training.runs if training else []) for data in run.data]
    sizes = [data.photos for data in learnt if data.key == corpus.key and data.title in titles]
    if not sizes:
        return False
    # A user's files often share a name, as train/boxes.csv and test/boxes.csv do.
    if corpus.key == CUSTOM and len(corpus.photos) not in sizes:
        logger.warning(
            "the model was trained on a file that is also called %s. "
            "If the two share photos, the accuracy is too high.",
            titles[0],
        )
        return False
    logger.warning(
        "the model was trained on %s, its %s says, so the accuracy is too high. "
        "Evaluate on other photos.",
        titles[0],
        TRAINING_FILE,
    )
    return True


def result_fields(corpus: Corpus, description: str, is_training_data: bool) -> dict[str, Any]:
    """What every `Result` says of its data."""
    return {
        "corpus_key": corpus.key,
        "corpus_name": corpus.name,
        "split": corpus.split,
        "description": description + TRAINED_ON * is_training_data,
        "is_subset": corpus.is_subset,
        "is_training_data": is_training_data,
    }


def short_names(photos: list[str]) -> dict[str, str]:
    """Each photo's path below the folder that holds them all, the same on every machine."""
    root = os.path.commonpath([os.path.dirname(path) for path in photos])
    return {path: Path(path).relative_to(root).as_posix() for path in photos}
