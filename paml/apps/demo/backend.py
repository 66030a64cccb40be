"""What the demo does for a visitor. This knows nothing of Gradio."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ...core.errors import PamlError
from ...core.progress import plural
from ...grounding.grounder import EncodedPhoto, Grounder
from ...processing.photos import load_photo
from ...processing.phrases import Grounded, PhraseWarning
from ...processing.suppression import CrowdWarning
from ..drawing import TILE, draw_found, format_found, format_missing
from ..explain.maps import heat_map, relevance, shrunk, spread, stretched
from .captions import Captions
from .examples import NAME, Marked, with_name
from .formats import check_format
from .results import Result

PICTURE_LONG_EDGE = 1000  # pixels along the picture's long edge
MAX_PHRASES = 12
MAX_MASKS = 100
NO_PHOTO = "Choose a photo first."
GONE = "This photo is no longer on the server. Choose it again."


@dataclass(frozen=True)
class Upload:
    """A visitor's photo, kept so that a new phrase does not encode it again.

    marks: the examples that the grounder of `encoded` has taken.
    """

    path: str
    size: tuple[int, int]
    shown: Image.Image
    encoded: EncodedPhoto
    marks: tuple[Marked, ...]


class View(NamedTuple):
    """status: what stands under the picture. message: a line for each box."""

    status: str
    needs_notice: bool = False
    upload: Upload | None = None
    picture: Image.Image | None = None
    maps: list[tuple[Image.Image, str]] | None = None
    message: str = ""
    result: Result | None = None


class Models:
    """All visitors share these, and take turns: a tokenizer cannot serve two threads."""

    def __init__(self, ground: Grounder, load_captioner: Callable[[], Any] | None) -> None:
        self.ground = ground
        self.captions = Captions(load_captioner) if load_captioner else None
        self._turn, self._download = threading.Lock(), threading.Lock()

    def open(self, path: str, read: Callable[[Path], Any] = load_photo) -> Any:
        if not os.path.isfile(path):
            raise PamlError(GONE)
        # In turn, since a large photo takes much memory.
        with self._turn:
            try:
                check_format(Path(path))
                return read(Path(path))  # a str could be taken for a URL
            except PamlError as error:
                raise PamlError(str(error).replace(f"{Path(path).parent}{os.sep}", "")) from None

    def find(
        self,
        path: str,
        phrases: list[str],
        threshold: float | None,
        all_instances: bool,
        masks: bool = False,
    ) -> tuple[Grounded, list[str]]:
        """Return what `paml ground` would, and its warnings."""
        _check_threshold(threshold)
        photo = self.open(path, self.ground.crop)
        with self._grounding(phrases) as (phrases, notes):
            found = self.ground(photo, phrases, threshold, all_instances, split_lists=False)
        return self._add_masks(path, found, notes) if masks else found, notes

    def view(
        self,
        upload: Upload | None,
        path: str | None,
        text: str,
        threshold: float | None,
        all_instances: bool = False,
        masks: bool = False,
        marks: tuple[Marked, ...] = (),
        frame: tuple[int, int] | None = None,
    ) -> View:
        """upload: what an earlier view of this photo returned.

        frame: the width and height that the visitor's screen has for the picture.
        """
        if not path:
            return View(NO_PHOTO)
        shown = None
        try:
            if upload is None or (upload.path, upload.marks) != (path, marks):
                upload = None
                photo = self.open(path)
                size, shown = photo.size, shrunk(photo, PICTURE_LONG_EDGE)
                ground = self._with_examples(marks) if marks else self.ground
                # The model reads the file too, as it does in `paml ground`.
                upload = Upload(path, size, shown, self.open(path, partial(_encode, ground)), marks)
            _check_threshold(threshold)
            if not ((phrases := phrases_in(text)) or marks):
                return View("Now type what to look for.", False, upload, upload.shown)
            threshold = self.ground.choose_threshold(threshold, all_instances)
            return self._view(upload, phrases, threshold, all_instances, masks, frame)
        except PamlError as error:
            return View(str(error), True, upload, upload.shown if upload else shown)

    def _view(
        self,
        upload: Upload,
        phrases: list[str],
        threshold: float,
        all_instances: bool,
        masks: bool,
        frame: tuple[int, int] | None,
    ) -> View:
        with self._grounding(phrases) as (phrases, notes):
            ground = upload.encoded.grounder
            phrases = with_name(phrases) if upload.marks else phrases
            answers, outputs = ground.inspect(upload.encoded, phrases)
            if all_instances:
                found = ground(upload.encoded, phrases, threshold, True, split_lists=False)
            else:
                found = [row for row in answers if row["score"] >= threshold]
        if masks:
            found = self._add_masks(upload.path, found, notes, upload.encoded.mask_embeddings)
        answered = {row["phrase"] for row in found}
        thresholds = dict.fromkeys(phrases, threshold)
        if missing := format_missing(thresholds, found, [] if all_instances else answers):
            notes.insert(0, missing)
        # With the slider pulled down, a box that the model would not give unasked is a guess.
        own_threshold = self.ground.choose_threshold(None, all_instances)
        guesses = sum(row["score"] < own_threshold for row in found)
        status = f"Found {plural(len(found) - guesses, 'box', 'es')}"
        if guesses:
            status += f", and {plural(guesses, 'guess', 'es')} under {own_threshold:g}"

        maps, is_whole = None, not upload.encoded.crops.windows[1:]  # tiles have no one map
        if is_whole and (weights := relevance(self.ground, outputs)) is not None:
            small, fit = shrunk(upload.shown, TILE), self.ground.resize_and_pad
            # A map is stretched, so that of a phrase with no box would glow as much as any.
            maps = [
                (heat_map(stretched(spread(cells, small, fit)), small), phrase)
                for cells, phrase in zip(weights, phrases, strict=True)
                if phrase in answered
            ]
        scale = upload.shown.width / upload.size[0]
        scaled = [row | {"box": [value * scale for value in row["box"]]} for row in found]
        return View(
            "\n".join(notes) or f"{status}.",
            bool(notes),
            upload,
            draw_found(upload.shown, scaled, phrases=phrases, frame=frame),
            maps,
            "\n".join(map(format_found, found)),
            Result(upload.path, upload.size, threshold, all_instances, phrases, found),
        )

    def _with_examples(self, marks: tuple[Marked, ...]) -> Grounder:
        """A grounder of this visitor's own. The one that all share stays as it is."""
        from ...grounding.examples import Example, Examples  # late, since they need torch

        items = []
        try:
            for number, (path, box) in enumerate(marks, 1):
                photo = shrunk(self.open(path), PICTURE_LONG_EDGE)
                box_xyxy = box and [*map(mul, box, photo.size * 2)]
                items.append(Example(photo, [(NAME, box_xyxy)], f"Example {number}"))
            with self._turn:
                return self.ground.with_examples(Examples(items))
        except PamlError as error:
            raise PamlError(f"Clear the examples to go on. {error}") from None

    def _add_masks(
        self, path: str, found: Grounded, notes: list[str], kept: Any = None
    ) -> Grounded:
        """As COCO's RLE. kept: as the segmenter takes it."""
        if not found:
            return found
        with self._download:  # not in turn, so that other visitors still get their boxes
            segmenter = self.ground.segmenter
        best = sorted(range(len(found)), key=lambda place: -found[place]["score"])[:MAX_MASKS]
        if len(found) > MAX_MASKS:
            notes.append(f"The demo gives masks for the best {MAX_MASKS} boxes.")
        boxes_xyxy = [found[place]["box"] for place in best]
        masks = self.open(path, lambda file: segmenter(load_photo(file), boxes_xyxy, kept))
        by_place = dict(zip(best, masks, strict=True))
        return [row | {"mask": by_place.get(place)} for place, row in enumerate(found)]

    @contextmanager
    def _grounding(self, typed: list[str]) -> Iterator[tuple[list[str], list[str]]]:
        """A turn with the model. Yield the phrases, and a list that then holds the warnings."""
        notes: list[str] = []
        told = PhraseWarning, CrowdWarning
        with self._turn, warnings.catch_warnings(record=True) as caught:
            for category in told:
                warnings.simplefilter("always", category)
            phrases = typed if len(typed) > MAX_PHRASES else self.ground.choose_phrases(typed)
            if len(phrases) > MAX_PHRASES:
                raise PamlError(f"That is {len(phrases)} phrases. The demo takes {MAX_PHRASES}.")
            yield phrases, notes
        notes += dict.fromkeys(str(w.message) for w in caught if w.category in told)


def _encode(ground: Grounder, path: Path) -> EncodedPhoto:
    """Without the file's bytes, which may be many, and which stay on disk."""
    return ground.encode(ground.crop(path))


def phrases_in(text: str | None) -> list[str]:
    return [*filter(str.strip, (text or "").splitlines())]


def _check_threshold(threshold: Any) -> None:
    if threshold is not None and not (type(threshold) in (int, float) and 0 <= threshold <= 1):
        raise PamlError(
            f"The threshold is a score from 0 to 1, such as 0.5, not {threshold!r:.20}."
        )
