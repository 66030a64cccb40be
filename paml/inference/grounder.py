"""Photos and phrases in, boxes out: the path that every command takes. It imports no runtime."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processing.fitting import Fitting
from processing.phrases import Grounded, per_photo

from ..batching import batched
from ..downloads import locate
from ..errors import PamlError
from . import PRECISIONS
from .onnx_format import is_onnx


@dataclass(frozen=True, eq=False, repr=False)
class EncodedPhoto:
    """What `Grounder.encode` returns. That grounder takes it in place of the photo."""

    grounder: "Grounder"
    features: Any


class Grounder(ABC):
    """A model with its processor. `Grounder.load` makes one."""

    device: str
    precision: str
    fitting: Fitting
    name = "the model"

    @staticmethod
    def load(
        model: str | Path | None = None, device: str | None = None, precision: str = "fp32"
    ) -> "Grounder":
        """Load a folder or a Hub id, or by default the shipped model.

        precision: fp32, bf16, fp16, or auto for the fastest that the hardware has.
        """
        if precision not in PRECISIONS:
            raise PamlError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
        grounder: Grounder
        if is_onnx(folder := locate(model)):
            from .onnx_grounder import OnnxGrounder

            grounder = OnnxGrounder(folder, device, precision)
        else:
            from ..models import choose_device, load_model
            from .torch_grounder import TorchGrounder

            chosen = choose_device(device)
            network, processor = load_model(folder, str(model or folder))
            grounder = TorchGrounder(network.to(chosen), processor, precision)
        grounder.name = str(model or "the shipped model")
        return grounder

    def __call__(self, photo: Any, phrases: Sequence[str], threshold: float = 0.0) -> Grounded:
        """Return `{"phrase", "box", "score"}` for each phrase whose score reaches `threshold`."""
        return next(self.each([(photo, phrases)], threshold=threshold))

    def encode(self, photo: Any) -> EncodedPhoto:
        """Do a photo's share of the work now, so that later phrases cost only their own."""
        return EncodedPhoto(self, self._encode([photo]))

    def each(
        self, items: Iterable[tuple[Any, Sequence[str]]], batch_size: int = 8, threshold: float = 0
    ) -> Iterator[Grounded]:
        """Ground pairs of a photo and its phrases, `batch_size` photos at a time."""
        for batch in batched(items, batch_size):
            photos, phrases = map(list, zip(*batch, strict=True))
            for found in self._ground_batch(photos, per_photo(phrases, len(photos))):
                yield [row for row in self._checked(found) if row["score"] >= threshold]

    def _checked(self, found: Grounded) -> Grounded:
        if not all(math.isfinite(n) for row in found for n in (*row["box"], row["score"])):
            raise PamlError(f"{self.name}: its output is not numbers, so it is damaged")
        return found

    def _ground_batch(self, photos: list[Any], phrases: list[list[str]]) -> list[Grounded]:
        if not any(isinstance(photo, EncodedPhoto) for photo in photos):
            return self._ground(self._encode(photos), phrases)
        encoded = [p if isinstance(p, EncodedPhoto) else self.encode(p) for p in photos]
        if any(photo.grounder is not self for photo in encoded):
            raise PamlError("this photo was encoded by another Grounder. Encode it again.")
        return [
            self._ground(photo.features, [asked])[0] if asked else []
            for photo, asked in zip(encoded, phrases, strict=True)
        ]

    @abstractmethod
    def _encode(self, photos: list[Any]) -> Any: ...

    @abstractmethod
    def _ground(self, features: Any, phrases: list[list[str]]) -> list[Grounded]: ...

    @abstractmethod
    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def identify(self) -> tuple[str, Any]:
        """Return a digest of the weights, and the settings that also decide the boxes."""
