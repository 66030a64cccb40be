"""`pipeline("zero-shot-object-detection")`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import ZeroShotObjectDetectionPipeline

from .errors import PamlError
from .photo_sources import resolve
from .phrase_lists import split_lists
from .phrases import is_nested, per_photo
from .pipeline_base import ProcessorPipeline
from .pipeline_inputs import is_many
from .pipeline_paml import Query, as_phrase_list, run_model
from .tiles import crop

ONE_BOX_THRESHOLD = 0.1  # the stock pipeline's, for a model that has none of its own


class DetectionPipeline(ProcessorPipeline, ZeroShotObjectDetectionPipeline):
    """The stock pipeline's inputs and outputs, with `all_instances`, `size` and `tiles` added.

    The stock one runs each label alone. Here they share one pass, so that they can compete.
    """

    def __call__(self, image: Any, candidate_labels: Any = None, **options: Any) -> Any:
        # The stock call takes only some kinds of photo beside their labels, but any kind in a row.
        labels = options.pop("text_queries", candidate_labels)
        if not is_many(image):
            image = _as_row(image, labels)
        elif isinstance(image, list | tuple) or hasattr(image, "ndim"):
            groups = per_photo(labels, len(image)) if is_nested(labels) else [labels] * len(image)
            if not (image := list(map(_as_row, image, groups))):
                return []
        # The stock batching wants one row a label, and here a photo's labels are a batch already.
        return super().__call__(image, **options | {"batch_size": 1})

    def check_model_type(self, supported_models: Any) -> None:
        """The stock list names only the models that come with transformers."""

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        before, during, after = super()._sanitize_parameters(**options)
        after.pop("threshold", None)
        steps = {"size": before, "tiles": before, "threshold": during, "all_instances": during}
        for name, step in steps.items():
            if name in options:
                step[name] = options[name]
        return before, during, after

    def preprocess(
        self,
        inputs: dict[str, Any],
        timeout: float | None = None,
        size: int | None = None,
        tiles: bool | None = None,
    ) -> Iterator[dict[str, Any]]:
        classes = self.processor.classes = self.model.config.classes or ()
        labels = inputs["candidate_labels"]
        labels = labels.split(",") if isinstance(labels, str) else as_phrase_list(labels)
        labels, fit = split_lists(labels, classes), self.image_processor.at(size)
        ids = self.processor.tokenize(labels)
        crops = crop(fit, resolve(inputs["image"], timeout), tiles)
        yield {"is_last": True, "query": Query(fit, crops, labels, ids)}

    def _forward(
        self, inputs: dict[str, Any], threshold: float | None = None, all_instances: bool = False
    ) -> dict[str, Any]:
        if threshold is None and not all_instances and self.image_processor.threshold is None:
            threshold = ONE_BOX_THRESHOLD
        padding = self.processor.padding_id
        [rows] = run_model(self.model, padding, [inputs["query"]], threshold, all_instances)
        return {"is_last": inputs["is_last"], "rows": rows}

    def postprocess(
        self, chunks: list[dict[str, Any]], top_k: int | None = None
    ) -> list[dict[str, Any]]:
        [outputs] = chunks
        found = [
            {"score": score, "label": phrase, "box": self._get_bounding_box(torch.tensor(box))}
            for phrase, box, score in (row.values() for row in outputs["rows"])
        ]
        return sorted(found, key=lambda row: -row["score"])[: top_k or None]


def _as_row(image: Any, labels: Any) -> Mapping[str, Any]:
    if isinstance(image, Mapping):
        return image
    if labels is None:
        raise PamlError("pass a photo with candidate_labels=[...], or rows of both")
    return {"image": image, "candidate_labels": labels}
