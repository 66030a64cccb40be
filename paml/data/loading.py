"""From a path or a Hub id to a checked corpus."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.errors import PamlError
from ..core.progress import plural, progress
from ..core.provenance import CUSTOM
from .boxes import Floats, Mask, turn_upright
from .catalogue import Identity, custom
from .checks import (
    OVERHANG_PIXELS,
    advise,
    check_box_format,
    check_boxes,
    check_not_xywh,
    drawn_sizes,
    fitting_formats,
)
from .corpus import Corpus, Findings, mix
from .layout import export_name
from .ledger import Ledger, Note
from .mask_checks import check_masks
from .options import DEFAULTS, ReadOptions
from .photo_search import PhotoSearch
from .photos import Photos, open_photos
from .readers import recognise
from .schema import Columns, objects, select, to_rows
from .source import Source, reading
from .splits import normalise_split, split_in_name, split_of_folder
from .stated_sizes import settle_sizes
from .table import Table, collect

logger = logging.getLogger(__name__)


def load_corpus(
    data: str | Path | Sequence[str | Path],
    split: str | None = None,
    options: ReadOptions = DEFAULTS,
    *,
    captions: bool = False,
    masks: bool = False,
) -> Corpus:
    """Read and check one source of annotations, or several mixed into one corpus.

    With `captions`, each row is a caption, under both `caption` and `phrase`, and has no box.
    With `masks`, each box of one source must have a mask, which the corpus then keeps.
    """
    named = [data] if isinstance(data, str | Path) else data
    sources = [_open(each, options, captions) for each in named]
    corpora = []
    for source in sources:
        # In a mix, a file that has no splits is all training data. It never doubles as test data.
        joins_whole = len(sources) > 1 and split == "train" and not source.splits()
        chosen = None if joins_whole else _choose_split(source, split)
        corpus = _load(source, chosen, options, masks)
        _report(corpus)
        corpora.append(corpus)
    return mix(corpora)


def list_splits(
    data: str | Path, options: ReadOptions = DEFAULTS, *, captions: bool = False
) -> list[str]:
    return _open(data, options, captions).splits()


def _open(data: str | Path, options: ReadOptions, captions: bool) -> Source:
    return recognise(data, "caption" if captions else "phrase", options.encoding, options.columns)


class NoPhotosError(PamlError):
    """None of the annotated photos is where it was sought."""


class BadRowsError(PamlError):
    """Names the first bad row. `corpus` holds the good rows, and a line for each bad one."""

    def __init__(self, corpus: Corpus, advice: str) -> None:
        self.corpus = corpus
        first, *others = corpus.findings.bad_rows
        mend = f"Mend it and {plural(len(others), 'other bad row')}" if others else "Mend the row"
        flag = " --captions" * (corpus.unit == "caption")
        listed = f" (`paml data check{flag}` lists them)" if others else ""
        skip = ", or pass --skip-bad-rows" if corpus.num_rows else ""
        super().__init__(" ".join(filter(None, [f"{first}.", advice, f"{mend}{listed}{skip}."])))


def _load(whole: Source, split: str | None, options: ReadOptions, with_masks: bool) -> Corpus:
    with reading(whole.identity.name):
        source, inner_split = whole.narrow(split)
    identity = source.identity
    if split and identity.key != CUSTOM:
        split = split_in_name(split) or split  # the val of refcoco_unc_val
    source.given_images = options.images
    table = _read(source, inner_split, with_masks)
    photos = _find_photos(source, table, split, options.images)
    sizes = photos.sizes[table.photo_index]
    box_format = _settle_boxes(source, table, photos, options)
    checked = check_boxes(table, sizes, box_format)
    masks = check_masks(table, sizes, box_format, checked.faults) if with_masks else {}
    sound = np.isfinite(sizes[:, 0])
    sound[list(checked.faults)] = False
    kept, annotated = sound & ~table.is_background, int((~table.is_background).sum())
    background = _sound_background(table, photos, checked.faults, sound, source.ledger)
    if source.classes:  # two names may have led to one photo
        named = np.unique(table.photo_index[kept]).tolist()
        source.note_repeats((photos.paths[i], repr(table.photo_names[i])) for i in named)

    bad = sorted(row for row in checked.faults if not table.is_background[row])
    findings = Findings(
        missing_photos=tuple(photos.missing),
        unreadable_photos=tuple(photos.unreadable),
        bad_rows=tuple(f"{table.sources[row]}: {checked.faults[row]}" for row in bad),
        clamped_rows=tuple(table.sources[r] for r in np.flatnonzero(checked.overhanging & kept)),
        notes=source.ledger.notes,
    )
    unsound = filter(None, (photos.paths[i] for i in np.unique(table.photo_index[~sound]).tolist()))
    files = dict.fromkeys([*whole.files, *source.files, *map(Path, unsound)])
    identity, name = _unless_too_large(identity, split, annotated), None
    if source.classes and (folder := whole.export_folder):
        name, split = export_name(folder), split or split_of_folder(folder.name)
    mark = " (model-labelled)" * source.is_model_labelled
    columns = _columns(table, photos, checked.boxes_xyxy)
    corpus = Corpus(
        columns=select(columns, kept),
        name=(name or identity.name) + mark,
        key=identity.key,
        split=split,
        annotated=annotated,
        terms=identity.terms,
        published=identity.phrases.get(split or ""),
        cut_from_subset=source.is_subset,
        findings=findings,
        unit=source.unit,
        classes=source.classes,
        file_name=identity.name + mark,
        background=tuple(to_rows(select(columns, background))),
        files=tuple(filter(Path.exists, files)),
        root=whole.top_folder,
        masks={
            (photos.paths[table.photo_index[r]], table.phrases[r], *checked.boxes_xyxy[r]): mask
            for r, mask in masks.items()
        },
    )
    if bad and not (options.skip_bad_rows and kept.any()):
        advice = _advice(table, bad[0], sizes, box_format)
        raise BadRowsError(corpus, advice if source.is_own_data else "")
    return corpus


def _read(source: Source, split: str | None, with_masks: bool) -> Table:
    name = source.identity.name
    with reading(name):
        rows = progress(source.rows_and_background(split), f"Reading {name}", "rows")
        table = collect(rows, with_masks)
    if table.is_background.all():
        wanted = "phrases with boxes" if source.unit == "phrase" else f"{source.unit}s"
        causes = "".join(f", and {note}" for note in source.ledger.notes[:3])
        raise PamlError(f"{name}: it has no {wanted}{causes}. Check the file.")
    if with_masks and not table.masks:
        raise PamlError(
            f"{name}: it gives no masks. They are read from COCO, YOLO, Label Studio "
            "and JSON Lines."
        )
    if source.unit == "caption":
        table.captions = list(table.phrases)
    return table


def _settle_boxes(source: Source, table: Table, photos: Photos, options: ReadOptions) -> str:
    """Return the box format, or stop if the file as a whole is in doubt."""
    chosen = options.box_format if source.is_own_data else None
    box_format, sizes = chosen or source.box_format, photos.sizes[table.photo_index]
    settle_sizes(table, photos, box_format, options.stated_size, source.identity.key != CUSTOM)
    for row in np.flatnonzero((table.orientations > 1) & table.has_box).tolist():
        outcome = "drawn on a photo's stored pixels, and turned upright"
        source.ledger.count("row", outcome, table.sources[row])
    insisted = options.skip_bad_rows and options.box_format is not None
    check_box_format(table, sizes, box_format, can_choose=source.is_own_data, insisted=insisted)
    if source.may_be_xywh and not chosen:
        check_not_xywh(table, sizes)
    return box_format


def _sound_background(
    table: Table, photos: Photos, faults: dict[int, str], sound: Mask, ledger: Ledger
) -> Mask:
    """A photo is not empty if it has rows under another name, as when its labels were renamed."""
    with_rows = table.photo_index[~table.is_background | table.has_box]
    taken = {photos.paths[index] for index in np.unique(with_rows).tolist()}
    kept = np.zeros(len(table), bool)
    for row in np.flatnonzero(table.is_background).tolist():
        where, index = table.sources[row], table.photo_index[row]
        if row in faults:
            ledger.warn("crowd or empty photo", "left out, as bad", f"{where}: {faults[row]}")
        elif sound[row] and table.has_box[row]:
            kept[row] = True
            ledger.count("crowd", "kept, but not as a target", where)
        elif sound[row] and photos.paths[index] not in taken:
            kept[row] = True
            ledger.count("photo", "with no object", table.photo_names[index])
    return kept


def _unless_too_large(identity: Identity, split: str | None, count: int) -> Identity:
    """A split with more phrases than the published one is another split."""
    if count <= (published := identity.phrases.get(split or "", count)):
        return identity
    logger.warning(
        "%s %s has %s phrases here, but %s as published, so metrics do not compare with papers'.",
        *(identity.name, split, f"{count:,}", f"{published:,}"),
    )
    return custom(f"{identity.name} (not the published split)", identity.terms)


def _choose_split(source: Source, split: str | None) -> str | None:
    name, splits = source.identity.name, source.splits()
    if split is None:
        if len(splits) > 1:
            raise PamlError(f"{name} has the splits {', '.join(splits)}. Choose one with --split.")
        return splits[0] if splits else None
    if not splits:
        raise PamlError(f"{name} has no splits, so none is {split!r}. Leave out --split.")
    if normalise_split(split) == "train" and len(splits) == 1 and not split_in_name(splits[0]):
        return splits[0]  # such as default
    if normalise_split(split) not in splits:
        raise PamlError(f"{name} has no split {split!r}. Choose from {', '.join(splits)}.")
    return normalise_split(split)


def _find_photos(source: Source, table: Table, split: str | None, images: Path | None) -> Photos:
    photos = open_photos(table.photo_names, PhotoSearch(source, table.photo_names, split, images))
    absent = len(photos.missing) + len(photos.unreadable)
    with_rows = np.unique(table.photo_index[~table.is_background])
    is_named = any(table.photo_names[index] for index in with_rows.tolist())
    if is_named and np.isnan(photos.sizes[with_rows]).all():
        phrases = plural(int((~table.is_background).sum()), source.unit)
        held = f"{source.identity.name} has {phrases} on {plural(absent, 'photo')}"
        if photos.unreadable:
            raise PamlError(f"{held}, but none opens ({photos.unreadable[0]}). Replace the photos.")
        raise NoPhotosError(
            f"{held}, such as {photos.missing[0]}, but none was found from "
            f"{images or source.home}. Pass the photos' folder as --images."
        )
    return photos


def _advice(table: Table, row: int, photo_sizes: Floats, box_format: str) -> str:
    """Name the other box format that would make a bad row good, if there is one."""
    box, size = table.boxes[[row]], drawn_sizes(table, photo_sizes)[[row]]
    if not (np.isfinite(box).all() and np.isfinite(size).all()):
        return ""
    fitting = fitting_formats(box, size)
    return "" if box_format in fitting else advise(fitting[:1])


def _columns(table: Table, photos: Photos, boxes_xyxy: Floats) -> Columns:
    width, height = np.nan_to_num(photos.sizes).astype(np.int32)[table.photo_index].T
    return {
        "image": objects(photos.paths)[table.photo_index],
        "phrase": objects(table.phrases),
        "box": np.where(table.has_box[:, None], boxes_xyxy, np.nan),
        "width": width,
        "height": height,
        "source": objects(table.sources),
        "caption": objects(table.captions),
        "members": objects(_upright_members(table)),
        "generated": np.array(table.generated, bool),
    }


def _upright_members(table: Table) -> list[list[float] | None]:
    members = list(table.members)
    for row in np.flatnonzero(table.orientations > 1).tolist():
        if own := members[row]:
            boxes, turns = np.array(own).reshape(-1, 4), table.orientations[[row]]
            members[row] = turn_upright(boxes, np.ones((1, 2)), turns).ravel().tolist()
    return members


def _report(corpus: Corpus) -> None:
    found = corpus.findings
    for note in (
        *found.notes,
        Note("missing photo", "left out", True, found.missing_photos),
        Note("unreadable photo", "left out", True, found.unreadable_photos),
        Note("bad row", "skipped", True, found.bad_rows),
        Note("row", f"clamped by more than {OVERHANG_PIXELS:g} pixels", True, found.clamped_rows),
    ):
        if note.is_warning and note.places:
            logger.warning("%s: %s", corpus.name, note)
    logger.info("%s", corpus.describe())
