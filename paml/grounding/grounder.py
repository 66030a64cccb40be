"""Photos and phrases in, boxes out: the path that every command takes. It imports no runtime."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..core.batching import batched
from ..core.downloads import is_base_int8, locate
from ..core.errors import PamlError
from ..processing.photos import load_photo
from ..processing.phrases import Grounded, per_photo
from ..processing.resize_and_pad import ResizeAndPad
from ..processing.suppression import choose_threshold, keep
from . import PRECISIONS
from .backend import ANSWERS, CANDIDATES, Backend, Prediction
from .onnx.format import is_onnx
from .tiles import Window, merge_answers, merge_candidates, place, windows_of

SURE = 0.5  # the score at which the whole photo's box stands, for a model with no threshold


class Wanted(NamedTuple):
    threshold: float = 0.0
    all_instances: bool = False


@dataclass(frozen=True)
class Crops:
    """A photo's windows at the model's size, which take little memory however large it was."""

    windows: list[Window]
    photos: list[Image.Image]


@dataclass(frozen=True, eq=False, repr=False)
class EncodedPhoto:
    """What `Grounder.encode` returns. That grounder takes it in place of the photo."""

    grounder: "Grounder"
    features: Any
    windows: list[Window]


class Grounder:
    """A model with its processor, on one of the backends. `Grounder.load` makes one."""

    def __init__(
        self,
        backend: Backend,
        name: str = "the model",
        size: int | None = None,
        tiles: bool = False,
    ) -> None:
        self.backend, self.name, self.tiles = backend, name, tiles
        self.device, self.precision = backend.device, backend.precision
        self.is_resized = size not in (None, backend.resize_and_pad.image_size)
        with self._naming_faults():
            backend.resize(size)

    @staticmethod
    def load(
        model: str | Path | None = None,
        device: str | None = None,
        precision: str = "fp32",
        size: int | None = None,
        tiles: bool = False,
    ) -> "Grounder":
        """Load a folder, a Hub id or a built-in name, which by default is base.

        precision: fp32, bf16, fp16, or auto for the fastest that the hardware has.
        size: the pixels along the model's input. Larger is slower, and finds smaller things.
        tiles: also look at overlapping parts of each photo, for yet smaller things.
        """
        if precision not in PRECISIONS:
            raise PamlError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
        backend: Backend
        if is_onnx(folder := locate(model)):
            from .onnx.backend import OnnxBackend
            from .onnx.built_in import build_if_missing

            if is_base_int8(folder):
                build_if_missing(folder)
            backend = OnnxBackend(folder, device, precision)
        else:
            from .torch_backend import TorchBackend

            backend = TorchBackend.load(folder, str(model or folder), device, precision)
        return Grounder(backend, str(model or folder.name), size, tiles)

    @property
    def model(self) -> Any:
        """The PyTorch model. An ONNX export has neither this nor a `processor`."""
        return self.backend.model

    @property
    def processor(self) -> Any:
        return self.backend.processor

    @property
    def resize_and_pad(self) -> ResizeAndPad:
        return self.backend.resize_and_pad

    @property
    def classes(self) -> list[str]:
        """What the model was taught to detect. A general model has none."""
        return list(self.backend.classes)

    def __call__(
        self,
        photo: Any,
        phrases: Sequence[str] | None = None,
        threshold: float | None = None,
        all_instances: bool = False,
    ) -> Grounded:
        """Return `{"phrase", "box", "score"}` for each phrase whose score reaches `threshold`.

        With `all_instances`, a phrase has a row for each instance, best first, and `threshold`
        defaults to the model's own. With no phrases, it gives every instance of its `classes`.
        """
        phrases, all_instances = self.choose_phrases(phrases, all_instances)
        return next(self.each([(photo, phrases)], 1, threshold, all_instances))

    def encode(self, photo: Any) -> EncodedPhoto:
        """Do a photo's share of the work now, so that later phrases cost only their own."""
        crops = self.crop(photo)
        return EncodedPhoto(self, self.backend.encode(crops.photos), crops.windows)

    def crop(self, photo: Any) -> Crops:
        """Decode and shrink a photo, as a loader's thread may. The result stands in for it."""
        if isinstance(photo, Crops):
            return photo
        if not self.tiles:
            fitted, (height, width) = self.resize_and_pad.load(photo)
            return Crops([(0, 0, width, height)], [fitted])
        photo = load_photo(photo)
        windows = windows_of(photo.width, photo.height, self.tiles)
        parts = photo, *map(photo.crop, windows[1:])
        return Crops(windows, list(map(self.resize_and_pad.resize, parts)))

    def each(
        self,
        items: Iterable[tuple[Any, Sequence[str]]],
        batch_size: int = 8,
        threshold: float | None = None,
        all_instances: bool = False,
    ) -> Iterator[Grounded]:
        """Ground pairs of a photo and its phrases, `batch_size` photos at a time."""
        wanted = Wanted(self.choose_threshold(threshold, all_instances), all_instances)
        for batch in batched(items, batch_size):
            photos, phrases = map(list, zip(*batch, strict=True))
            yield from self._ground_batch(photos, per_photo(phrases, len(photos)), wanted)

    def inspect(
        self, photo: Any, phrases: list[str], **outputs_wanted: bool
    ) -> tuple[Grounded, Any]:
        """Return a box for each phrase, and the model's whole output, or None if it gives no more.

        outputs_wanted: such as `output_attentions`.
        """
        encoded = self._encoded(photo)
        [found], outputs = self._ground(
            encoded.features, [encoded.windows], [phrases], Wanted(), **outputs_wanted
        )
        return found, outputs

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]:
        return self.backend.tokenize(phrases)

    def identify(self) -> tuple[str, Any]:
        """Return a digest of the weights, and the settings that also decide the boxes."""
        digest, settings = self.backend.identify()
        return digest, [settings, "tiles"] if self.tiles else settings

    def choose_phrases(
        self, phrases: Sequence[str] | None, all_instances: bool
    ) -> tuple[Sequence[str], bool]:
        """With None, every instance of the model's own classes."""
        if phrases is None and not self.classes:
            raise PamlError(f"{self.name} has no classes of its own. Say what to look for.")
        return (self.classes, True) if phrases is None else (phrases, all_instances)

    def choose_threshold(self, threshold: float | None, all_instances: bool) -> float:
        """The threshold that a call would use. It refuses instances of a model that has none."""
        with self._naming_faults():
            return choose_threshold(
                threshold, all_instances, self.resize_and_pad.instance_threshold
            )

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except PamlError as error:
            raise PamlError(f"{self.name}: {error}") from None

    def _encoded(self, photo: Any) -> EncodedPhoto:
        if not isinstance(photo, EncodedPhoto):
            return self.encode(photo)
        if photo.grounder is not self:
            raise PamlError("this photo was encoded by another Grounder. Encode it again.")
        return photo

    def _ground_batch(
        self, photos: list[Any], phrases: list[list[str]], wanted: Wanted
    ) -> list[Grounded]:
        if not any(phrases):
            raise PamlError("there is no phrase to ground")
        if self.tiles or not all(phrases) or any(isinstance(p, EncodedPhoto) for p in photos):
            return [
                self._ground(each.features, [each.windows], [asked], wanted)[0][0] if asked else []
                for each, asked in zip(map(self._encoded, photos), phrases, strict=True)
            ]
        crops = list(map(self.crop, photos))
        features = self.backend.encode([each.photos[0] for each in crops])
        return self._ground(features, [each.windows for each in crops], phrases, wanted)[0]

    def _ground(
        self,
        features: Any,
        windows: list[list[Window]],
        phrases: list[list[str]],
        wanted: Wanted,
        **outputs_wanted: bool,
    ) -> tuple[list[Grounded], Any]:
        """`features` are those of each photo's `windows` in turn."""
        photos = list(zip(windows, phrases, strict=True))
        asked = [group for own, group in photos for _ in own]
        names = CANDIDATES if wanted.all_instances else ANSWERS
        predictions, outputs = self.backend.ground(features, asked, names, **outputs_wanted)
        if not all(np.isfinite(array).all() for each in predictions for array in each):
            raise PamlError(f"{self.name}: its output is not numbers, so it is damaged")
        left = iter(predictions)
        found = [self._rows(list(islice(left, len(own))), own, g, wanted) for own, g in photos]
        return found, outputs

    def _rows(
        self, found: list[Prediction], windows: list[Window], phrases: list[str], wanted: Wanted
    ) -> Grounded:
        fit = self.resize_and_pad
        placed = [place(fit, *own, window) for own, window in zip(found, windows, strict=True)]
        if wanted.all_instances:
            merged = merge_candidates(placed, windows)
        else:
            merged = merge_answers(placed, windows, fit.instance_threshold or SURE)
        kept = keep(*merged, *wanted, fit.instance_threshold)
        rows = zip(*(column.tolist() for column in kept), strict=True)
        return [{"phrase": phrases[n], "box": box, "score": score} for n, box, score in rows]
