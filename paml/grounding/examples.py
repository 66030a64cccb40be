"""Read `--examples`: annotated photos, or a folder with a subfolder of crops for each class."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..core.digests import digest_if_readable, value_digest
from ..core.errors import PamlError
from ..core.progress import plural, progress
from ..core.provenance import CUSTOM, TrainingData
from ..data import Corpus, ReadOptions, list_splits, load_corpus
from ..data.crop_folders import find_crops
from ..data.loading import NoPhotosError
from ..data.options import DEFAULTS
from ..processing.phrases import quote
from .example_views import Example
from .named_classes import plain_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """data: what a record says of them. files: the annotations that were read."""

    items: Sequence[Example]
    data: TrainingData | None = None
    files: Sequence[Path] = ()

    @cached_property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.items for name, _ in each.boxes))

    @property
    def photos(self) -> list[str]:
        return [str(each.photo) for each in self.items]

    @cached_property
    def digest(self) -> str:
        items = progress(self.items, "Checking the examples", "photos")
        return value_digest([[digest_if_readable(each.photo), each.boxes] for each in items])


def read_examples(
    data: str | Path, options: ReadOptions = DEFAULTS, shares_images: bool = False
) -> Examples:
    """shares_images: `options.images` is for other data, and for these if they have no photos."""
    if not (isinstance(data, str | os.PathLike) and str(data).strip()):
        raise PamlError(f"examples are a file, a folder or a Hub dataset, not {data!r:.40}")
    if crops := find_crops(folder := Path(data).expanduser()):
        return _from_crops(folder.resolve().name, crops)
    if shares_images and options.images:
        with suppress(NoPhotosError):
            return read_examples(data, replace(options, images=None))
    splits = list_splits(data, options)
    split = next((name for name in ("train", "trainval") if name in splits), None)
    if len(splits) > 1 and not split:
        raise PamlError(
            f"{data}: examples come from a train split, and it has {', '.join(splits)}. "
            "Name the file or folder of one."
        )
    return _from_corpus(load_corpus(data, split, options))


def _from_crops(title: str, crops: dict[str, list[Path]]) -> Examples:
    items = [Example(path, [(name, None)], str(path)) for name in crops for path in crops[name]]
    counts = plural(len(items), "crop"), plural(len(crops), "class", "es")
    logger.info("%s", description := "{}: {} of {}".format(title, *counts))
    return Examples(items, TrainingData(CUSTOM, description, None, title, len(items)))


def _from_corpus(corpus: Corpus) -> Examples:
    spellings: dict[str, str] = {}
    boxes: dict[str, list[tuple[str, Sequence[float] | None]]] = {}
    for path, phrase, box in zip(*map(corpus.column, ("image", "phrase", "box")), strict=True):
        if box:
            name = spellings.setdefault(plain_name(phrase), phrase)
            boxes.setdefault(path, []).append((name, box))
    for name in (*corpus.classes, *dict.fromkeys(corpus.column("phrase"))):
        if plain_name(name) not in spellings:
            cause = f"{quote(name)} has no box on a photo that opens"
            raise PamlError(f"{corpus.title}: {cause}. Give it one, or remove its rows.")
    data = TrainingData(corpus.key, corpus.describe(), corpus.terms, corpus.title, len(boxes))
    crowded = {row["image"] for row in corpus.background if row["box"]}
    boxes |= {path: [] for path in corpus.empty_photos if path not in crowded}
    return Examples([Example(Path(path), boxes[path], path) for path in boxes], data, corpus.files)
