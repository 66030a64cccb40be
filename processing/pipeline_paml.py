"""`pipeline("visual-grounding")`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from transformers import Pipeline

from .errors import PamlError
from .phrases import Grounded, per_photo


class VisualGroundingPipeline(Pipeline):
    """For each photo, a list of `{"phrase", "box", "score"}` in phrase order.

    An input is a photo, with `phrases=` beside it, or a row with `image` and `phrases` (or
    `phrase`). A list of inputs gives a list, and a dataset or a generator gives an iterator.
    With `all_instances=True`, a phrase has a row for each instance, best first. A photo with no
    phrases gets every instance of the model's own `classes`.
    """

    _load_processor = True
    _load_image_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    def __call__(
        self,
        inputs: Any,
        phrases: str | Sequence[str] | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> Grounded | list[Grounded] | Iterator[Grounded]:
        # The stock batching pads every tensor to one row a photo; here phrases have their own rows.
        given = self._sanitize_parameters(phrases=phrases, **options)
        before, after = self._preprocess_params | given[0], self._postprocess_params | given[2]

        def run(batch: list[Any]) -> list[Grounded]:
            return self.run_single(batch, before, {}, after)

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
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        before = _given(phrases=phrases, size=size)
        return before, {}, _given(threshold=threshold, all_instances=all_instances)

    def preprocess(
        self, batch: list[Any], phrases: str | Sequence[str] | None = None, size: int | None = None
    ) -> dict[str, Any]:
        rows = [item if isinstance(item, Mapping) else {"image": item} for item in batch]
        classes = self.processor.classes = self.model.config.classes or []
        text, asks_classes = [], []
        for row in rows:
            own = row.get("phrases", row.get("phrase")) if phrases is None else phrases
            if (own is None and not classes) or "image" not in row:
                raise PamlError("pass a photo with phrases=[...], or rows of image and phrases")
            asks_classes.append(own is None)
            text.append(as_phrase_list(classes if own is None else own))
        inputs = self.processor([row["image"] for row in rows], text, size=size)
        return {**inputs, "text": text, "asks_classes": asks_classes}

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        kept = {name: inputs.pop(name) for name in ("text", "asks_classes")}
        return {**self.model(**inputs), **kept}

    def postprocess(
        self, outputs: dict[str, Any], threshold: float | None = None, all_instances: bool = False
    ) -> list[Grounded]:
        modes = [all_instances or asks_classes for asks_classes in outputs["asks_classes"]]
        results = {
            mode: self.processor.post_process_grounded_object_detection(
                outputs, threshold, text_labels=outputs["text"], all_instances=mode
            )
            for mode in set(modes)
        }
        return [as_records(results[mode][photo]) for photo, mode in enumerate(modes)]


def as_records(result: Mapping[str, Any]) -> Grounded:
    """Turn one photo's post-processed tensors into plain values."""
    rows = zip(
        result["text_labels"], result["boxes"].tolist(), result["scores"].tolist(), strict=True
    )
    return [{"phrase": phrase, "box": box, "score": score} for phrase, box, score in rows]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def as_phrase_list(phrases: Any) -> list[str]:
    """One photo's phrases, from any collection of them."""
    return per_photo(phrases if isinstance(phrases, str) else list(phrases), 1)[0]


def is_many(inputs: Any) -> bool:
    if hasattr(inputs, "ndim"):
        return inputs.ndim == 4
    is_collection = isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")
    is_one = isinstance(inputs, str | bytes | bytearray | Mapping) or hasattr(inputs, "read")
    return is_collection and not is_one


def in_batches(
    run: Callable[[list[Any]], list[Grounded]], inputs: Iterable[Any], size: int
) -> Iterator[Grounded]:
    remaining = iter(inputs)
    while batch := list(islice(remaining, size)):
        yield from run(batch)
