"""`pipeline("image-to-text")`, which transformers had until version 5."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from .errors import PamlError
from .pipeline_base import ProcessorPipeline
from .pipeline_inputs import in_batches, is_many

Captions = list[dict[str, str]]


class CaptionPipeline(ProcessorPipeline):
    """For each photo, a list of `{"generated_text"}`, with one for each returned sequence.

    An input is a photo, or a row with `image` and, for a model with no detector, `regions`. A list
    of inputs gives a list, and a dataset or a generator gives an iterator. Other arguments go to
    `generate`, either as they are or in `generate_kwargs`.
    """

    def __call__(
        self, inputs: Any, batch_size: int | None = None, **options: Any
    ) -> Captions | list[Captions] | Iterator[Captions]:
        settings = self._forward_params | self._sanitize_parameters(**options)[1]

        def run(batch: list[Any]) -> list[Captions]:
            return self.run_single(batch, {}, settings, {"photos": len(batch)})

        if not is_many(inputs):
            return run([inputs])[0]
        results = in_batches(run, inputs, batch_size or self._batch_size or 1)
        return list(results) if isinstance(inputs, list | tuple) else results

    def _sanitize_parameters(
        self, generate_kwargs: Mapping[str, Any] | None = None, **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, {**(generate_kwargs or {}), **options}, {}

    def preprocess(self, batch: list[Any]) -> dict[str, Tensor]:
        rows = [item if isinstance(item, Mapping) else {"image": item} for item in batch]
        regions = [row["regions"] for row in rows if "regions" in row]
        if not all("image" in row for row in rows):
            raise PamlError("pass photos, or rows that have an image")
        return {**self.processor([row["image"] for row in rows], regions=regions or None)}

    def _forward(self, inputs: dict[str, Tensor], **settings: Any) -> Tensor:
        return self.model.generate(**inputs, **settings)

    def postprocess(self, ids: Tensor, photos: int) -> list[Captions]:
        groups = map(self.processor.batch_decode, ids.unflatten(0, (photos, -1)))
        return [[{"generated_text": caption} for caption in group] for group in groups]
