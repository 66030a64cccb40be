"""`pipeline("visual-grounding")`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import BatchFeature

from .errors import PamlError
from .image_processing_paml import by_photo
from .phrase_lists import split_lists
from .phrases import Grounded, pad, per_photo
from .pipeline_base import ProcessorPipeline
from .pipeline_inputs import in_batches, is_many
from .resize_and_pad import ResizeAndPad
from .suppression import Prediction, choose_threshold
from .tiled_inference import answer
from .tiles import Crops, crop


@dataclass(frozen=True)
class Query:
    """One photo with its phrases. With `asks_classes`, they are the model's own."""

    fit: ResizeAndPad
    crops: Crops
    phrases: list[str]
    input_ids: list[list[int]]
    asks_classes: bool = False


class VisualGroundingPipeline(ProcessorPipeline):
    """For each photo, a list of `{"phrase", "box", "score"}` in phrase order.

    An input is a photo, with `phrases=` beside it, or a row with `image` and `phrases` (or
    `phrase`). A list of inputs gives a list, and a dataset or a generator gives an iterator.
    With `all_instances=True`, a phrase has a row for each instance, best first. A photo with no
    phrases gets every instance of the model's own `classes`. `threshold` and `tiles` are as in
    `Grounder`. A typed list becomes its items, but a row's `phrase` is always one.
    """

    def __call__(
        self,
        inputs: Any,
        phrases: str | Sequence[str] | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> Grounded | list[Grounded] | Iterator[Grounded]:
        # The stock batching pads every tensor to one row a photo; here phrases have their own rows.
        given = self._sanitize_parameters(phrases=phrases, **options)
        before, during = self._preprocess_params | given[0], self._forward_params | given[1]

        def run(batch: list[Any]) -> list[Grounded]:
            return self.run_single(batch, before, during, {})

        if not is_many(inputs):
            return run([inputs])[0]
        results = in_batches(run, inputs, batch_size or self._batch_size or 1)
        return list(results) if isinstance(inputs, list | tuple) else results

    def _sanitize_parameters(
        self,
        phrases: str | Sequence[str] | None = None,
        threshold: float | None = None,
        all_instances: bool | None = None,
        size: int | None = None,
        tiles: bool | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        before = _given(phrases=phrases, size=size, tiles=tiles)
        return before, _given(threshold=threshold, all_instances=all_instances), {}

    def preprocess(
        self,
        batch: list[Any],
        phrases: str | Sequence[str] | None = None,
        size: int | None = None,
        tiles: bool | None = None,
    ) -> list[Query]:
        classes = self.processor.classes = self.model.config.classes or []
        fit, queries = self.processor.image_processor.at(size), []
        for row in (item if isinstance(item, Mapping) else {"image": item} for item in batch):
            own = row.get("phrases", row.get("phrase")) if phrases is None else phrases
            if (own is None and not classes) or "image" not in row:
                raise PamlError("pass a photo with phrases=[...], or rows of image and phrases")
            text = as_phrase_list(classes if own is None else own)
            if phrases is not None or "phrases" in row:
                text = split_lists(text, classes)
            ids = self.processor.tokenize(text) if text else []
            queries.append(Query(fit, crop(fit, row["image"], tiles), text, ids, own is None))
        return queries

    def _forward(
        self, queries: list[Query], threshold: float | None = None, all_instances: bool = False
    ) -> list[Grounded]:
        return run_model(self.model, self.processor.padding_id, queries, threshold, all_instances)

    def postprocess(self, found: list[Grounded]) -> list[Grounded]:
        """All is done by now, since a photo's boxes decide whether it needs tiles."""
        return found


def run_model(
    model: Any, padding: int, queries: list[Query], threshold: float | None, all_instances: bool
) -> list[Grounded]:
    if not (asked := [query for query in queries if query.phrases]):
        raise PamlError("there is no phrase to ground")
    fit = asked[0].fit

    def predict(views: list[tuple[Any, Query]]) -> list[Prediction]:
        text = pad([row for _, query in views for row in query.input_ids], padding)
        index = np.repeat(np.arange(len(views)), [len(query.phrases) for _, query in views])
        inputs = {**fit.fit([photo for photo, _ in views]), **text, "photo_index": index}
        return by_photo(model(**BatchFeature(inputs, "pt").to(model.device)), len(views))

    def rows(query: Query) -> Grounded:
        def on_tiles(windows: list[Any]) -> list[Prediction]:
            return predict([(photo, query) for photo in query.crops.cut(fit, windows)])

        every, own = all_instances or query.asks_classes, [next(found) for _ in query.crops.photos]
        least = choose_threshold(threshold, every, fit)
        return answer(fit, query.crops, own, on_tiles, query.phrases, least, every)

    found = iter(predict([(photo, query) for query in asked for photo in query.crops.photos]))
    return [rows(query) if query.phrases else [] for query in queries]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def as_phrase_list(phrases: Any) -> list[str]:
    """One photo's phrases, from any collection of them."""
    return per_photo(phrases if isinstance(phrases, str) else list(phrases), 1)[0]
