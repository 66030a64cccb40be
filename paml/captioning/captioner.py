"""Photos in, captions out: the path that every command takes."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import torch

from modeling_paml.modeling_oscar import OscarModel

from ..core.batching import batched
from ..core.errors import PamlError
from ..core.models import choose_device
from ..processing.processing_oscar import OscarProcessor
from . import BEAMS
from .loading import load_captioner, set_size


class Captioner:
    """A model with its processor. `Captioner.load` makes one."""

    def __init__(self, model: OscarModel, processor: OscarProcessor) -> None:
        self.model, self.processor = model, processor

    @staticmethod
    def load(
        model: str | Path | None = None, device: str | None = None, size: int | None = None
    ) -> "Captioner":
        """Load a folder or a Hub id, or by default the built-in captioner.

        size: the pixels along its detector's input, in place of the size that it was trained at.
        """
        chosen = choose_device(device)
        network, processor = load_captioner(model)
        set_size(network, processor, size)
        return Captioner(network.to(chosen), processor)

    def __call__(
        self,
        photo: Any,
        beams: int = BEAMS,
        regions: Mapping[str, Any] | None = None,
        name_objects: bool = True,
    ) -> str:
        """One beam is greedy. `regions` are for a model that has no detector.

        name_objects: where the model has a lexicon, its detector checks the caption and adds names.
        """
        given = None if regions is None else [regions]
        return next(self.each([photo], 1, beams, given, name_objects))

    def each(
        self,
        photos: Iterable[Any],
        batch_size: int = 8,
        beams: int = BEAMS,
        regions: Iterable[Mapping[str, Any]] | None = None,
        name_objects: bool = True,
    ) -> Iterator[str]:
        sets: Iterable[Any] = repeat(None) if regions is None else regions
        pairs = zip(photos, sets, strict=regions is not None)
        for batch in batched(pairs, batch_size):
            images, given = map(list, zip(*batch, strict=True))
            inputs = self.processor(images, regions=None if regions is None else given)
            yield from self.write(inputs.to(self.model.device), beams, name_objects)

    @torch.inference_mode()
    def write(self, inputs: Mapping[str, Any], beams: int, name_objects: bool) -> list[str]:
        """Caption one batch of the model's own inputs."""
        try:
            ids = self.model.generate(**inputs, num_beams=beams, name_objects=name_objects)
        except ValueError as error:
            raise PamlError(str(error)) from None
        return self.processor.batch_decode(ids)
