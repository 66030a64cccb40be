"""Photos and phrases in, boxes out: the path that every command takes. It imports no runtime."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.batching import batched
from ..core.downloads import is_base_int8, locate
from ..core.errors import PamlError
from ..core.held_photos import HeldPhoto, hold
from ..data import ReadOptions
from ..data.masks import Patch
from ..processing import phrase_lists
from ..processing.photos import load_photo
from ..processing.phrases import Grounded, check_texts, per_photo
from ..processing.resize_and_pad import ResizeAndPad
from ..processing.suppression import Prediction, choose_threshold
from ..processing.tiled_inference import answer
from ..processing.tiles import Crops, Window, crop
from . import PRECISIONS
from .backend import Backend
from .named_classes import NamedClasses
from .onnx.format import is_onnx
from .screening import ground_likely

if TYPE_CHECKING:
    from ..segmentation.segmenter import Embeddings, Segmenter
    from .class_files import ClassSource
    from .examples import Examples

NO_EXAMPLES_IN_ONNX = (
    "an ONNX export cannot take examples. Use base, or export it with them: "
    "paml export DIR --examples DATA --format onnx-int8"
)


class Wanted(NamedTuple):
    """threshold: with None, each phrase has its own."""

    threshold: float | None = 0.0
    all_instances: bool = False


class MaskSettings(NamedTuple):
    model: str | Path | None = None
    size: int | None = None
    device: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class EncodedPhoto:
    """What `Grounder.encode` returns. That grounder takes it in place of the photo."""

    grounder: "Grounder"
    features: Any
    crops: Crops
    crowd_features: dict[tuple[Window, ...], Any] = field(default_factory=dict)
    whole: HeldPhoto | None = None  # for masks
    mask_embeddings: "Embeddings" = field(default_factory=dict)


class Grounder:
    """A model with its processor, on one of the backends. `Grounder.load` makes one."""

    def __init__(
        self,
        backend: Backend,
        name: str = "the model",
        size: int | None = None,
        tiles: bool | None = None,
        mask_settings: MaskSettings | None = None,
    ) -> None:
        self.backend, self.name = backend, name
        self.mask_settings = mask_settings or MaskSettings()
        self.tiles = None if tiles == backend.resize_and_pad.tiles else tiles  # None: its default
        self.device, self.precision = backend.device, backend.precision
        self.is_resized = size not in (None, backend.resize_and_pad.image_size)
        self.named = NamedClasses()
        self.examples: Examples | None = None
        self._before_examples = backend
        with self._naming_faults():
            backend.resize(size)

    @staticmethod
    def load(
        model: str | Path | None = None,
        device: str | None = None,
        precision: str = "fp32",
        size: int | None = None,
        tiles: bool | None = None,
        mask_model: str | Path | None = None,
        mask_size: int | None = None,
        examples: "str | Path | Examples | None" = None,
        classes: "ClassSource | None" = None,
        read_options: ReadOptions | None = None,
    ) -> "Grounder":
        """Load a folder, a Hub id or a built-in name, which by default is base.

        precision: fp32, bf16, fp16, or auto for the fastest that the hardware has.
        size: the pixels along the model's input. Larger is slower, and finds smaller things.
        tiles: also look at overlapping parts of each photo, for yet smaller things. By
            default only a strip or a crowd gets them, unless the model was trained with
            them. With False no photo does.
        mask_model, mask_size: the SAM 2 checkpoint that gives masks, and the pixels along its
            input. It is loaded once masks are asked for.
        examples: annotated photos, or a folder of crops for each class, to find by their look.
        classes: a file of classes with their prompts and thresholds, or its list or dictionary.
        read_options: how to read those two.
        """
        if precision not in PRECISIONS:
            raise PamlError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
        folder, options = locate(model), read_options or ReadOptions()
        name, named = str(model or folder.name), []
        if classes is not None:
            from .class_files import read_classes

            named = read_classes(classes, options.encoding)
        if examples is not None:
            from .examples import Examples, read_examples

            if is_onnx(folder):  # before base-int8 is built
                raise PamlError(f"{name}: {NO_EXAMPLES_IN_ONNX}")
            if not isinstance(examples, Examples):
                examples = read_examples(examples, options)
        backend: Backend
        if is_onnx(folder):
            from .onnx.backend import OnnxBackend
            from .onnx.built_in import build_if_missing

            if is_base_int8(folder):
                build_if_missing(folder)
            backend = OnnxBackend(folder, device, precision)
        else:
            from .torch_backend import TorchBackend

            backend = TorchBackend.load(folder, str(model or folder), device, precision)
        masks = MaskSettings(mask_model, mask_size, device)
        ground = Grounder(backend, name, size, tiles, masks)
        ground = ground if examples is None else ground.with_examples(examples)
        ground.named = NamedClasses(named, ground.backend.classes)
        return ground

    @property
    def takes_examples(self) -> bool:
        try:
            return bool(self.model.config.has_candidates)
        except PamlError:  # an ONNX export has no `model`
            return False

    def with_examples(self, examples: "Examples") -> "Grounder":
        """Another grounder, which also has their classes, and shares this one's backbones."""
        from .example_fit import with_examples
        from .torch_backend import TorchBackend

        if not self.takes_examples:
            raise PamlError(f"{self.name}: this model cannot take examples. Use base.")
        model = with_examples(self.model, self.processor, examples.items).to(self.model.device)
        taught = copy.copy(self)
        taught.backend = TorchBackend(model, copy.copy(self.processor), self.precision)
        taught.examples = examples
        return taught

    @cached_property
    def segmenter(self) -> "Segmenter":
        from ..segmentation.segmenter import Segmenter

        return Segmenter.load(*self.mask_settings)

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
        """What it detects unasked: the classes and examples that it was loaded with, or else
        those that the model was taught. A general model has none.
        """
        if not self.named.classes:
            return list(self.backend.classes)
        return self.named.names(self.examples.classes if self.examples else ())

    @property
    def has_instances(self) -> bool:
        return self.resize_and_pad.instance_threshold is not None

    def __call__(
        self,
        photo: Any,
        phrases: Sequence[str] | None = None,
        threshold: float | None = None,
        all_instances: bool = False,
        split_lists: bool = True,
        masks: bool = False,
    ) -> Grounded:
        """Return `{"phrase", "box", "score"}` for each phrase whose score reaches `threshold`.

        threshold: by default the class's or the model's own, so that an absent object gets no
            row. With 0, every phrase gets its best guess.
        all_instances: a phrase has a row for each instance, best first. With no phrases, it gives
            every instance of its `classes`.
        split_lists: "flag, helmet, woman" is three phrases. Turn it off for rows of data.
        masks: each row also gets a `mask`, a boolean array of the upright photo's height and width.
        """
        if phrases is None:
            phrases, all_instances = self.choose_phrases(None), True
        return next(self.each([(photo, phrases)], 1, threshold, all_instances, split_lists, masks))

    def encode(self, photo: Any) -> EncodedPhoto:
        """Do a photo's share of the work now, so that later phrases cost only their own."""
        whole = None if isinstance(photo, Crops) else hold(photo)
        crops = self.crop(whole or photo)
        return EncodedPhoto(self, self.backend.encode(crops.photos), crops, whole=whole)

    def crop(self, photo: Any) -> Crops:
        """Decode and shrink a photo, as a loader's thread may. The result stands in for it."""
        return photo if isinstance(photo, Crops) else crop(self.resize_and_pad, photo, self.tiles)

    def each(
        self,
        items: Iterable[tuple[Any, Sequence[str]]],
        batch_size: int = 8,
        threshold: float | None = None,
        all_instances: bool = False,
        split_lists: bool = True,
        masks: bool = False,
    ) -> Iterator[Grounded]:
        """Ground pairs of a photo and its phrases, `batch_size` photos at a time."""
        self.choose_threshold(threshold, all_instances)  # it refuses before a photo is read
        wanted = Wanted(threshold, all_instances)
        for batch in batched(items, batch_size):
            photos, phrases = map(list, zip(*batch, strict=True))
            asked = per_photo(phrases, len(photos))
            asked = list(map(self.choose_phrases, asked)) if split_lists else asked
            if masks:
                photos = [each if isinstance(each, EncodedPhoto) else hold(each) for each in photos]
            found = self._ground_batch(photos, asked, wanted)
            yield from map(self.add_masks, photos, found) if masks else found

    def ground_features(
        self, features: Any, photos: Sequence[Crops], phrases: list[str], wanted: Wanted
    ) -> list[Grounded]:
        """The same phrases in each photo. features: the backend's, of their windows in turn."""
        encoded = [EncodedPhoto(self, features, crops) for crops in photos]
        return self._ground(encoded, [phrases] * len(photos), wanted, {})[0]

    def add_masks(self, photo: Any, found: Grounded, as_rle: bool = False) -> Grounded:
        """Return the rows, each with the `mask` of its `box`. as_rle: COCO's, as for JSON."""
        kept = None
        if isinstance(photo, EncodedPhoto):
            photo, kept = self._encoded(photo).whole, photo.mask_embeddings
        boxes_xyxy = [row["box"] for row in found]
        masks = self.segmenter(load_photo(photo), boxes_xyxy, kept) if found else []
        pairs = zip(found, masks, strict=True)
        return [row | {"mask": rle if as_rle else Patch.of(rle).to_array()} for row, rle in pairs]

    def inspect(
        self, photo: Any, phrases: list[str], **outputs_wanted: bool
    ) -> tuple[Grounded, Any]:
        """Return a box for each phrase, and the model's whole output, or None if it gives no more.

        outputs_wanted: such as `output_attentions`.
        """
        [found], outputs = self._ground([self._encoded(photo)], [phrases], Wanted(), outputs_wanted)
        return found, outputs

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]:
        return self.backend.tokenize(self.named.prompts(phrases))

    def identify(self) -> tuple[str, Any]:
        """Return a digest of the weights, and the settings that also decide the boxes."""
        # The examples, and not their fit, whose last digits change with the number of threads.
        digest, settings = self._before_examples.identify()
        if self.examples:
            settings = [settings, self.examples.digest]
        if prompts := self.named.renamed():
            settings = [settings, prompts]
        if self.tiles is not None:
            settings = [settings, "tiles" if self.tiles else "no tiles"]
        return digest, settings

    def choose_phrases(self, typed: Sequence[str] | None) -> list[str]:
        """With a typed list's items in its place, or with None the model's own classes."""
        if typed is None and not self.classes:
            raise PamlError(f"{self.name} has no classes of its own. Say what to look for.")
        if typed is None:
            return self.classes
        phrases = phrase_lists.split_lists(typed, {*self.classes, *self.backend.classes})
        self.named.warn_of_names_within(phrases)
        return phrases

    def choose_threshold(self, threshold: float | None, all_instances: bool) -> float:
        """That of a phrase with none of its own. It refuses instances of a model that has none."""
        with self._naming_faults():
            return choose_threshold(threshold, all_instances, self.resize_and_pad)

    def thresholds(
        self, phrases: Iterable[str], threshold: float | None, all_instances: bool
    ) -> dict[str, float]:
        """Each phrase's: the one that was asked for, or else its class's, or else the model's."""
        return {
            phrase: self.choose_threshold(
                self.named.get(phrase).threshold if threshold is None else threshold, all_instances
            )
            for phrase in phrases
        }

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
        photos = [each if isinstance(each, EncodedPhoto) else self.crop(each) for each in photos]
        if not all(phrases) or any(isinstance(p, EncodedPhoto) or p.windows[1:] for p in photos):
            return [
                self._ground([each], [asked], wanted, {})[0][0] if asked else []
                for each, asked in zip(map(self._encoded, photos), phrases, strict=True)
            ]
        features = self.backend.encode([crops.photos[0] for crops in photos])
        encoded = [EncodedPhoto(self, features, crops) for crops in photos]
        return self._ground(encoded, phrases, wanted, {})[0]

    def _ground(
        self,
        photos: list[EncodedPhoto],
        phrases: list[list[str]],
        wanted: Wanted,
        outputs_wanted: dict[str, bool],
    ) -> tuple[list[Grounded], Any]:
        """The photos share their `features`, which are those of each one's windows in turn."""
        check_texts([*chain(*phrases)], "phrase")
        pairs = list(zip(photos, phrases, strict=True))
        asked = [self.named.prompts(group) for photo, group in pairs for _ in photo.crops.windows]
        least = self.thresholds(chain(*phrases), *wanted)
        # Tiles are merged by their weaker boxes too.
        floor = min(least.values(), default=0) * (len(asked) == len(photos))
        predictions, outputs = ground_likely(
            self.backend, photos[0].features, asked, floor, **outputs_wanted
        )
        if not all(np.isfinite(array).all() for each in predictions for array in each.values()):
            raise PamlError(f"{self.name}: its output is not numbers, so it is damaged")
        left, found = iter(predictions), []
        for photo, group in pairs:
            own = list(islice(left, len(photo.crops.windows)))
            predict = partial(self._on_tiles, photo, self.named.prompts(group))
            rule = [least[each] for each in group], wanted.all_instances, self.named.owners(group)
            found.append(answer(self.resize_and_pad, photo.crops, own, predict, group, *rule))
        return found, outputs

    def _on_tiles(
        self, photo: EncodedPhoto, phrases: list[str], tiles: list[Window]
    ) -> list[Prediction]:
        if (key := tuple(tiles)) not in (kept := photo.crowd_features):
            kept[key] = self.backend.encode(photo.crops.cut(self.resize_and_pad, tiles))
        return self.backend.ground(kept[key], [phrases] * len(tiles))[0]
