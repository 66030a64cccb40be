"""What a `Grounder` needs from whatever runs its model: PyTorch or ONNX Runtime."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..processing.resize_and_pad import ResizeAndPad
from ..processing.suppression import Prediction

Features = Any  # of some photos, in a backend's own form
Arrays = dict[str, np.ndarray]  # the same by name, each (photos, tokens, ...)


class Backend(Protocol):
    """A backend that has no PyTorch `model` and `processor` refuses to give them, and says why."""

    device: str
    precision: str
    classes: list[str]
    resize_and_pad: ResizeAndPad

    @property
    def model(self) -> Any: ...

    @property
    def processor(self) -> Any: ...

    def resize(self, size: int | None) -> None:
        """Take inputs of this size from now on, or with None of the model's own."""

    def encode(self, photos: list[Any]) -> Features: ...

    def to_arrays(self, features: Features) -> Arrays:
        """What to store of the features of a model with candidates."""

    def from_arrays(self, arrays: Arrays) -> Features:
        """The arrays are from any backend that gives the same `identify_arrays`."""

    def identify_arrays(self) -> str:
        """A digest of the weights that lie between a photo's pixels and its arrays."""

    def ground(
        self, features: Features, phrases: list[list[str]], **outputs_wanted: bool
    ) -> tuple[list[Prediction], Any]:
        """Return each photo's outputs, and the model's whole output if it gives more."""

    def estimate(self, features: Features, phrases: list[list[str]]) -> list[Prediction]:
        """Each photo's share of `CandidateModel.estimate`, which runs no head."""

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]: ...

    def identify(self) -> tuple[str, Any]: ...
