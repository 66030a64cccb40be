"""`pipeline("zero-shot-object-detection")`, for a model that can give every instance."""

from collections.abc import Iterator, Mapping
from typing import Any

from transformers import BatchFeature, ZeroShotObjectDetectionPipeline

from .errors import PamlError
from .photo_download import DEADLINE
from .photo_sources import resolve
from .phrases import MAX_LENGTH, is_nested, pad, per_photo, tokenize
from .pipeline_paml import as_phrase_list, is_many

ONE_BOX_THRESHOLD = 0.1  # the stock pipeline's


class DetectionPipeline(ZeroShotObjectDetectionPipeline):
    """The stock pipeline's inputs and outputs, with `all_instances` and `size` added.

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
        for name, step in (("size", before), ("all_instances", after)):
            if name in options:
                step[name] = options[name]
        return before, during, after

    def preprocess(
        self, inputs: dict[str, Any], timeout: float | None = DEADLINE, size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        labels = inputs["candidate_labels"]
        labels = labels.split(",") if isinstance(labels, str) else as_phrase_list(labels)
        rows = tokenize(labels, self._encode, MAX_LENGTH, None, self.model.config.classes or ())
        text = BatchFeature(pad(rows, self.tokenizer.pad_token_id or 0), "pt")
        photo = self.image_processor([resolve(inputs["image"], timeout)], size=size)
        yield {"is_last": True, "names": labels, **photo, **text}

    def _encode(self, texts: list[str]) -> list[list[int]]:  # a typed special token is only text
        return self.tokenizer(texts, verbose=False, split_special_tokens=True)["input_ids"]

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        kept = {name: inputs.pop(name) for name in ("is_last", "names")}
        return {**self.model(**inputs), **kept}

    def postprocess(
        self,
        chunks: list[dict[str, Any]],
        threshold: float | None = None,
        top_k: int | None = None,
        all_instances: bool = False,
    ) -> list[dict[str, Any]]:
        [outputs] = chunks
        if threshold is None and not all_instances:
            threshold = ONE_BOX_THRESHOLD
        post_process = self.image_processor.post_process_object_detection
        [result] = post_process(outputs, threshold, all_instances=all_instances)
        found = [
            {"score": score, "label": outputs["names"][label], "box": self._get_bounding_box(box)}
            for score, label, box in zip(
                result["scores"].tolist(), result["labels"].tolist(), result["boxes"], strict=True
            )
        ]
        return sorted(found, key=lambda row: -row["score"])[: top_k or None]


def _as_row(image: Any, labels: Any) -> Mapping[str, Any]:
    if isinstance(image, Mapping):
        return image
    if labels is None:
        raise PamlError("pass a photo with candidate_labels=[...], or rows of both")
    return {"image": image, "candidate_labels": labels}
