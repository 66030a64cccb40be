"""Photos or their regions, and captions, to the captioner's inputs, and its tokens to text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .errors import PamlError
from .fitting import Size
from .image_processing_paml import PamlImageProcessor
from .photos import as_photo_list, load_photo
from .phrases import Phrases, pad, per_photo
from .regions import check_regions

MASK_SIZE = 32


class OscarProcessor(ProcessorMixin):
    """The three limits are the model's. The lengths count the special tokens."""

    def __init__(
        self,
        image_processor: PamlImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        max_length: int = 40,
        max_tag_length: int = 30,
        max_regions: int = 50,
    ) -> None:
        super().__init__(image_processor, tokenizer)
        self.max_length = max_length
        self.max_tag_length = max_tag_length
        self.max_regions = max_regions

    def __call__(
        self,
        images: Any,
        text: Phrases | None = None,
        regions: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        return_tensors: str | None = "pt",
    ) -> BatchFeature:
        """Prepare a batch for `generate`, or with `text`, for training.

        images: a photo or a list of them, each a path, a PIL image, an array or a tensor.
        text: a list of captions for each photo. A flat list is one photo's captions, or else one
            caption for each photo.
        regions: for each photo, its `features`, pixel xyxy `boxes`, and optionally `tags` and
            `masks`. They take the detector's place.
        """
        photos = as_photo_list(images)
        if regions is None:
            inputs = {**self.image_processor(photos)}
        else:
            sizes = [load_photo(photo).size[::-1] for photo in photos]
            inputs = self.encode_regions([regions] if hasattr(regions, "keys") else regions, sizes)  # type: ignore[arg-type]
        if text is not None:
            inputs |= self.encode_captions(per_photo(text, len(photos)))
        if return_tensors == "np":
            inputs = {name: tensor.numpy() for name, tensor in inputs.items()}
        return BatchFeature(inputs)

    def encode_captions(self, captions: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        rows = self.tokenize([caption for group in captions for caption in group])
        padded = pad(rows, self.tokenizer.pad_token_id)
        ids, mask = (torch.from_numpy(array) for array in padded.values())
        labels = ids.masked_fill(mask == 0, -100)
        labels[:, 0] = -100
        index = torch.tensor([i for i, group in enumerate(captions) for _ in group])
        return {"input_ids": ids, "attention_mask": mask, "labels": labels, "photo_index": index}

    def tokenize(self, captions: Sequence[str]) -> list[list[int]]:
        """A last full stop is dropped. A long caption is cut, and so has no [SEP] to end on."""
        return [row[: self.max_length] for row in self._encode([c.rstrip(". ") for c in captions])]

    def encode_regions(
        self, regions: Sequence[Mapping[str, Any]], sizes: Sequence[Size]
    ) -> dict[str, Tensor]:
        """Keep each photo's first `max_regions`. `sizes` are the photos' heights and widths."""
        if len(regions) != len(sizes):
            raise PamlError(f"{len(sizes)} photos need as many sets of regions, not {len(regions)}")
        checked = list(map(check_regions, regions, sizes))
        widths = {each.features.shape[1] for each in checked}
        if len(widths) > 1:
            raise PamlError(f"the photos' regions differ in their numbers of features: {widths}")
        shape = len(checked), min(self.max_regions, max(1, *(len(c.boxes_xyxy) for c in checked)))
        features, boxes = torch.zeros(*shape, widths.pop()), torch.zeros(*shape, 4)
        mask, shapes = torch.zeros(shape, dtype=torch.bool), torch.zeros(*shape, *[MASK_SIZE] * 2)
        for photo, (each, size) in enumerate(zip(checked, sizes, strict=True)):
            kept = slice(min(shape[1], len(each.boxes_xyxy)))
            boxes_cxcywh = self.image_processor.from_pixels(each.boxes_xyxy[kept], size)
            features[photo, kept] = torch.from_numpy(each.features[kept])
            boxes[photo, kept], mask[photo, kept] = torch.from_numpy(boxes_cxcywh), True
            for region, outline in enumerate([] if each.masks is None else each.masks[kept]):
                outline = torch.from_numpy(outline.astype(np.float32))[None]
                shapes[photo, region] = F.adaptive_avg_pool2d(outline, MASK_SIZE)[0]

        tags = self._encode([" ".join(each.tags[: shape[1]]) for each in checked])
        tags = [[*row[1:-1][: self.max_tag_length - 1], row[-1]] for row in tags]
        inputs = {
            "region_features": features,
            "region_boxes": boxes,
            "region_mask": mask,
            "tag_ids": torch.from_numpy(pad(tags, self.tokenizer.pad_token_id)["input_ids"]),
        }
        return inputs | {"region_shapes": shapes} if shapes.any() else inputs

    def decode(self, token_ids: Any, skip_special_tokens: bool = True) -> Any:
        """One caption, with the spaces that the tokenizer put around punctuation taken out."""
        if np.ndim(token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids) > 1:
            return self.batch_decode(token_ids, skip_special_tokens)
        text = self.tokenizer.decode(token_ids, skip_special_tokens=skip_special_tokens)
        return re.sub(r" ?([-/]) ?| ?(') (?=[st]\b)| ([,.;:!?])", r"\1\2\3", text).strip()

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = True) -> list[str]:
        return [self.decode(row, skip_special_tokens) for row in sequences]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        tidy = [text.encode(errors="replace").decode().lower() for text in texts]
        return self.tokenizer(tidy, verbose=False, split_special_tokens=True)["input_ids"]


OscarProcessor.register_for_auto_class()
