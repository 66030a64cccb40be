"""Photos and phrases to the model's inputs, and its outputs to boxes in pixels."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .errors import PamlError
from .image_processing_paml import PamlImageProcessor
from .photos import as_photo_list

# Imported so that `save_pretrained` ships the pipeline's file with this one.
from .pipeline_paml import VisualGroundingPipeline  # noqa: F401

Phrases = str | Sequence[str] | Sequence[Sequence[str]]


class PamlProcessor(ProcessorMixin):
    """`max_length` counts the special tokens. ALBEF was trained without `add_separator`."""

    def __init__(
        self,
        image_processor: PamlImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        max_length: int = 40,
        add_separator: bool = True,
    ) -> None:
        super().__init__(image_processor, tokenizer)
        self.max_length = max_length
        self.add_separator = add_separator

    def __call__(
        self,
        images: Any,
        text: Phrases,
        boxes: Sequence[Any] | None = None,
        return_tensors: str | None = "pt",
        padding: Any = True,
    ) -> BatchFeature:
        """Prepare a batch in which each photo appears once, however many phrases it has.

        images: a photo or a list of them, each a path, a PIL image, an array or a tensor.
        text: a list of phrases for each photo. A flat list is one photo's phrases, or else one
            phrase for each photo.
        boxes: for training, each photo's pixel xyxy boxes, one a phrase, with None for an
            absent object. They become `labels`.
        padding: taken for the sake of other processors' habits; phrases are always padded.
        """
        photos = as_photo_list(images)
        phrases = _per_photo(text, len(photos))
        inputs = {**self.encode_phrases(phrases), **self.image_processor(photos)}
        if boxes is not None:
            inputs["labels"] = self.encode_boxes(boxes, phrases, inputs["photo_sizes"].tolist())
        if return_tensors == "np":
            inputs = {name: tensor.numpy() for name, tensor in inputs.items()}
        return BatchFeature(inputs)

    def collate(self, rows: Sequence[Mapping[str, Any]]) -> BatchFeature:
        """Batch rows of `image`, `phrase` and `box`: a `data_collator` for `Trainer`."""
        images, text = [row["image"] for row in rows], [row["phrase"] for row in rows]
        return self(images, text, boxes=[[row["box"]] for row in rows])

    def encode_phrases(self, phrases: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """Return `input_ids` and `attention_mask`, padded to the longest, and `photo_index`."""
        rows = self.tokenize([phrase for group in phrases for phrase in group])
        longest = max(map(len, rows))
        padding = [self.tokenizer.pad_token_id or 0]
        return {
            "input_ids": torch.tensor([row + padding * (longest - len(row)) for row in rows]),
            "attention_mask": torch.tensor([[1] * len(r) + [0] * (longest - len(r)) for r in rows]),
            "photo_index": torch.tensor([i for i, group in enumerate(phrases) for _ in group]),
        }

    def encode_boxes(
        self, boxes: Sequence[Any], phrases: Sequence[Sequence[str]], sizes: Sequence[Any]
    ) -> Tensor:
        labels = list(map(self.image_processor.to_labels, boxes, sizes))
        if len(boxes) != len(phrases) or list(map(len, labels)) != list(map(len, phrases)):
            raise PamlError("boxes needs a list for each photo, with one box for each phrase")
        return torch.cat(labels)

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]:
        """Letter case and spacing never matter, and a typed "[SEP]" is only text."""
        if not phrases:
            raise PamlError("there is no phrase to ground")
        for phrase in phrases:
            if not isinstance(phrase, str):
                raise PamlError(f"a phrase is text, not {phrase!r}")
        tidy = [" ".join(p.encode(errors="replace").decode().lower().split()) for p in phrases]
        rows = self.tokenizer(tidy, verbose=False, split_special_tokens=True)["input_ids"]
        for number, (phrase, row) in enumerate(zip(phrases, rows, strict=True), 1):
            if len(row) <= self.tokenizer.num_special_tokens_to_add():
                raise PamlError(f"phrase {number} is empty. Say what to look for.")
            if len(row) > self.max_length:
                message = f"{phrase[:40]!r}... is cut from {len(row)} tokens to {self.max_length}"
                warnings.warn(message, stacklevel=2)
                del row[self.max_length - 1 : -1]
            if not self.add_separator and row[-1] == self.tokenizer.sep_token_id:
                del row[-1]
        return rows

    def post_process_grounded_object_detection(
        self,
        outputs: Any,
        threshold: float = 0.0,
        target_sizes: Any = None,
        text_labels: Phrases | None = None,
    ) -> list[dict[str, Any]]:
        """Return one dict a photo, in phrase order, without the scores under `threshold`.

        boxes: pixel xyxy, inside the upright photo, or at `target_sizes` (height, width).
        scores, labels: each box's score, and its phrase's index among that photo's.
        text_labels: the phrases as they were passed here, or None.
        """
        post_process = self.image_processor.post_process_object_detection
        results = post_process(outputs, threshold, target_sizes)
        if text_labels is None:
            return [{**result, "text_labels": None} for result in results]
        phrases = _per_photo(text_labels, len(results))
        if sum(map(len, phrases)) != len(outputs["scores"]):
            raise PamlError("text_labels must be the phrases that the processor was given")
        return [
            {**result, "text_labels": [group[label] for label in result["labels"].tolist()]}
            for result, group in zip(results, phrases, strict=True)
        ]


def _per_photo(text: Phrases, num_photos: int) -> list[list[str]]:
    items: list[Any] = list(text) if isinstance(text, list | tuple) else [text]
    if num_photos == 1 and not any(isinstance(item, list | tuple) for item in items):
        return [items]
    if len(items) != num_photos:
        raise PamlError(f"{num_photos} photos need as many lists of phrases, not {len(items)}")
    return [list(item) if isinstance(item, list | tuple) else [item] for item in items]


PamlProcessor.register_for_auto_class()
