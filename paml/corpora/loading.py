"""From a path or a Hub id to a checked corpus."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..errors import PamlError
from .boxes import Floats, Mask
from .checks import SLACK, advise, check_box_format, check_boxes, drawn_sizes, fitting_formats
from .corpus import Corpus, Findings, as_dataset, mix, plural
from .options import ReadOptions
from .photos import Photos, open_photos, photo_folders
from .progress import progress
from .readers import recognise
from .source import Source
from .splits import normalise_split
from .table import Table, collect

logger = logging.getLogger(__name__)

DEFAULTS = ReadOptions()


def load_corpus(
    data: str | Path | Sequence[str | Path],
    split: str | None = None,
    options: ReadOptions = DEFAULTS,
) -> Corpus:
    """Read and check one source of annotations, or several mixed into one corpus."""
    corpora = []
    for each in [data] if isinstance(data, str | Path) else data:
        corpus = _load(recognise(each), split, options)
        _report(corpus)
        corpora.append(corpus)
    return mix(corpora)


def list_splits(data: str | Path) -> list[str]:
    return recognise(data).splits()


def _load(source: Source, split: str | None, options: ReadOptions) -> Corpus:
    split = _choose_split(source, split)
    source = source.part(split)
    identity = source.identity
    table = collect(progress(source.rows(split), f"Reading {identity.name}", "rows"))
    if not len(table):
        raise PamlError(f"{identity.name}: it has no phrases with boxes. Check the file.")

    folders = photo_folders(source.home, options.images, source.is_own_data)
    by_file_name = options.images is not None or not source.is_own_data
    photos = open_photos(table.photo_names, folders, by_file_name)
    sizes = photos.sizes[table.photo_index]
    has_photo = np.isfinite(sizes[:, 0])
    if not has_photo.any() and len(table.faults) < len(table):
        raise PamlError(f"{identity.name}: {_no_photos(table, photos, options.images or source.home)}")

    box_format = (options.box_format if source.is_own_data else None) or source.box_format
    insisted = options.skip_bad_rows and options.box_format is not None
    check_box_format(table, sizes, box_format, can_choose=source.is_own_data, insisted=insisted)
    checked = check_boxes(table, sizes, box_format)
    bad_rows = [f"{table.sources[row]}: {fault}" for row, fault in sorted(checked.faults.items())]
    kept = has_photo.copy()
    kept[list(checked.faults)] = False
    if bad_rows and not (options.skip_bad_rows and kept.any()):
        first = min(checked.faults)
        advice = _advice(table, first, sizes, box_format) if source.is_own_data else ""
        raise BadRowsError(bad_rows, advice, can_skip=bool(kept.any()))

    clamped = [table.sources[row] for row in np.flatnonzero(checked.overhanging & kept)]
    return Corpus(
        rows=as_dataset(_arrow_table(table, photos, checked.boxes_xyxy, kept)),
        name=identity.name,
        key=identity.key,
        split=split,
        annotated=len(table),
        terms=identity.terms,
        published=identity.phrases.get(split or ""),
        findings=Findings(*map(tuple, (photos.missing, photos.unreadable, bad_rows, clamped))),
    )


class BadRowsError(PamlError):
    """Names the first bad row, and holds a line for each."""

    def __init__(self, bad_rows: list[str], advice: str, can_skip: bool) -> None:
        self.bad_rows = bad_rows
        if len(bad_rows) == 1:
            way_on = "Mend the row" + (", or pass --skip-bad-rows." if can_skip else ".")
        else:
            way_on = f"`paml data check` lists all {len(bad_rows):,} bad rows. Mend them"
            way_on += ", or pass --skip-bad-rows." if can_skip else "."
        super().__init__(" ".join(filter(None, [f"{bad_rows[0]}.", advice, way_on])))


def _choose_split(source: Source, split: str | None) -> str | None:
    name, splits = source.identity.name, source.splits()
    if split is None:
        if len(splits) > 1:
            raise PamlError(f"{name} has the splits {', '.join(splits)}. Choose one with --split.")
        return splits[0] if splits else None
    if not splits:
        raise PamlError(f"{name} has no splits, so none is {split!r}. Leave out --split.")
    if normalise_split(split) not in splits:
        raise PamlError(f"{name} has no split {split!r}. Choose from {', '.join(splits)}.")
    return normalise_split(split)


def _no_photos(table: Table, photos: Photos, folder: Path) -> str:
    count = plural(len(table.photo_names), "photo")
    if photos.unreadable:
        return f"of its {count}, none can be read ({photos.unreadable[0]}). Replace the files."
    return (
        f"of its {count} (the first is {photos.missing[0]}), none is in or beside {folder}. "
        "Pass the photos' folder as --images."
    )


def _advice(table: Table, row: int, photo_sizes: Floats, box_format: str) -> str:
    """Name the other box format that would make a bad row good, if there is one."""
    box, size = table.boxes[[row]], drawn_sizes(table, photo_sizes)[[row]]
    if not np.isfinite(box).all():
        return ""
    fitting = fitting_formats(box, size)
    return "" if box_format in fitting else advise(fitting[:1])


def _arrow_table(table: Table, photos: Photos, boxes_xyxy: Floats, kept: Mask) -> pa.Table:
    photo_index = table.photo_index[kept]
    width, height = photos.sizes[photo_index].astype(np.int32).T
    has_box = table.has_box[kept]
    offsets = np.concatenate([[0], np.cumsum(4 * has_box)]).astype(np.int32)
    numbers = boxes_xyxy[kept][has_box].ravel()
    return pa.table(
        {
            "image": pa.array(photos.paths).take(photo_index),
            "phrase": pa.array(table.phrases).filter(kept),
            "box": pa.ListArray.from_arrays(offsets, numbers, mask=pa.array(~has_box)),
            "width": width,
            "height": height,
            "source": pa.array(table.sources).filter(kept),
        }
    )


def _report(corpus: Corpus) -> None:
    found = corpus.findings
    for lines, noun, outcome in (
        (found.missing_photos, "missing photo", "left out"),
        (found.unreadable_photos, "unreadable photo", "left out"),
        (found.bad_rows, "bad row", "skipped"),
        (found.clamped_rows, "row", f"clamped by more than {SLACK:g} pixels"),
    ):
        if lines:
            count = plural(len(lines), noun)
            logger.warning("warning: %s: %s %s (first: %s)", corpus.name, count, outcome, lines[0])
    logger.info("%s", corpus.describe())
