"""Photos or their regions, and captions, to the captioner's inputs, and its tokens to text."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .errors import PamlError
from .image_processing_paml import PamlImageProcessor
from .photos import as_photo_list, load_photo
from .phrases import Phrases, check_texts, close_up, pad, per_photo
from .regions import CheckedRegions, check_regions
from .resize_and_pad import Size

# isort: split
# Imported so that `save_pretrained` ships their files with this one.
from .box_overlap import box_iou  # noqa: F401
from .photo_download import download  # noqa: F401
from .photo_sources import resolve  # noqa: F401
from .pipeline_base import ProcessorPipeline  # noqa: F401
from .pipeline_inputs import is_many  # noqa: F401
from .pipeline_oscar import CaptionPipeline  # noqa: F401
from .suppression import keep  # noqa: F401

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
        padding: Any = True,
    ) -> BatchFeature:
        """Prepare a batch for `generate`, or with `text`, for training.

        images: a photo or a list of them, each a path, a URL, base64, bytes, a file object, a PIL
            image, an array or a tensor.
        text: a list of captions for each photo. A flat list is one photo's captions, or else one
            caption for each photo.
        regions: for each photo, its `features`, pixel xyxy `boxes`, and optionally `tags` and
            `masks`. They take the detector's place.
        padding: taken for the sake of other processors' habits; captions are always padded.
        """
        photos = as_photo_list(images)
        if regions is None:
            inputs = {**self.image_processor(photos)}
        else:
            sizes = [load_photo(photo).size[::-1] for photo in photos]
            given: list[Any] = [regions] if isinstance(regions, Mapping) else list(regions)
            if len(given) != len(photos):
                raise PamlError(
                    f"{len(photos)} photos need as many sets of regions, not {len(given)}"
                )
            inputs = self.encode_regions(given, sizes)
        if text is not None:
            inputs |= self.encode_captions(per_photo(text, len(photos)))
        if return_tensors == "np":
            inputs = {name: tensor.numpy() for name, tensor in inputs.items()}
        return BatchFeature(inputs)

    def collate(self, rows: Sequence[Mapping[str, Any]]) -> BatchFeature:
        """Batch rows of `image` and `caption` or `captions`: a `data_collator` for `Trainer`.

        A model with no detector needs each row's `regions` too. Rows are annotations, which never
        cause a download, so text in `image` is only a path.
        """
        images, text = [], []
        for number, row in enumerate(rows, 1):
            image, own = row.get("image"), row.get("captions")
            own = row.get("caption") if own is None else own
            if image is None or own is None or (isinstance(own, list | tuple) and not own):
                raise PamlError(
                    f"row {number} of the batch needs an image and a caption (its columns: "
                    f"{', '.join(row) or 'none'}). Trainer needs remove_unused_columns=False."
                )
            images.append(Path(image) if isinstance(image, str) else image)
            text.append([own] if isinstance(own, str) else own)
        regions = [row["regions"] for row in rows if row.get("regions") is not None]
        batch = self(images, text, regions or None)
        if len(batch["photo_index"]) == len(rows):
            del batch["photo_index"]  # it would point past each GPU's share under `DataParallel`
        return batch

    def word_ids(self, captions: Iterable[str]) -> Tensor:
        """All tokens of the training captions, for the model's `add_words`."""
        rows = self.tokenize([captions] if isinstance(captions, str) else list(captions))
        ids = torch.tensor([token for row in rows for token in row])
        return ids[ids != self.tokenizer.unk_token_id]

    def encode_captions(self, captions: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        rows = self.tokenize([caption for group in captions for caption in group])
        padded = pad(rows, self.tokenizer.pad_token_id)
        ids, mask = (torch.from_numpy(array) for array in padded.values())
        labels = ids.masked_fill((mask == 0) | (ids == self.tokenizer.unk_token_id), -100)
        labels[:, 0] = -100
        index = torch.tensor([i for i, group in enumerate(captions) for _ in group])
        return {"input_ids": ids, "attention_mask": mask, "labels": labels, "photo_index": index}

    def tokenize(self, captions: Sequence[str]) -> list[list[int]]:
        """A last full stop is dropped. A long caption is cut, and so has no [SEP] to end on."""
        check_texts(captions, "caption")
        rows = self._encode([caption.rstrip(". ") for caption in captions])
        if cut := sum(len(row) > self.max_length for row in rows):
            message = f"{cut:,} of {len(rows):,} captions are cut to {self.max_length} tokens"
            warnings.warn(message, stacklevel=2)
        return [row[: self.max_length] for row in rows]

    def encode_regions(
        self, regions: Iterable[Mapping[str, Any]], sizes: Sequence[Size]
    ) -> dict[str, Tensor]:
        """Keep each photo's first `max_regions`. `sizes` are the photos' heights and widths."""
        kept = [self._reduce(own, size) for own, size in zip(regions, sizes, strict=True)]
        widths = {each.features.shape[1] for each in kept if len(each.features)}
        if len(widths) > 1:
            raise PamlError(f"the photos' regions differ in their numbers of features: {widths}")
        shape = len(kept), max(1, *(len(each.features) for each in kept))
        features, boxes = torch.zeros(*shape, max(widths, default=0)), torch.zeros(*shape, 4)
        mask, shapes = torch.zeros(shape, dtype=torch.bool), torch.zeros(*shape, *[MASK_SIZE] * 2)
        for photo, (each, size) in enumerate(zip(kept, sizes, strict=True)):
            if count := len(each.features):
                boxes_cxcywh = self.image_processor.from_pixels(each.boxes_xyxy, size)
                features[photo, :count] = torch.from_numpy(each.features)
                boxes[photo, :count], mask[photo, :count] = torch.from_numpy(boxes_cxcywh), True
                if each.masks is not None:
                    shapes[photo, :count] = torch.from_numpy(each.masks)

        tags = self._encode([" ".join(each.tags) for each in kept])
        tags = [[*row[1:-1][: self.max_tag_length - 1], row[-1]] for row in tags]
        inputs = {
            "region_features": features,
            "region_boxes": boxes,
            "region_mask": mask,
            "tag_ids": torch.from_numpy(pad(tags, self.tokenizer.pad_token_id)["input_ids"]),
        }
        return inputs | {"region_shapes": shapes} if shapes.any() else inputs

    def decode(self, token_ids: Any, skip_special_tokens: bool = True, **unused: Any) -> Any:
        """One caption, with the spaces that the tokenizer put around punctuation taken out."""
        if np.ndim(token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids) > 1:
            return self.batch_decode(token_ids, skip_special_tokens)
        return close_up(self.tokenizer.decode(token_ids, skip_special_tokens=skip_special_tokens))

    def batch_decode(
        self, sequences: Any, skip_special_tokens: bool = True, **unused: Any
    ) -> list[str]:
        return [self.decode(row, skip_special_tokens) for row in sequences]

    def _reduce(self, regions: Mapping[str, Any], size: Size) -> CheckedRegions:
        """Masks are made small at once, since a batch of them at full size takes gigabytes."""
        features, boxes, tags, masks = check_regions(regions, size)
        count = self.max_regions
        if masks is not None:
            whole = (torch.from_numpy(mask.astype(np.float32))[None] for mask in masks[:count])
            masks = torch.cat([F.adaptive_avg_pool2d(each, MASK_SIZE) for each in whole]).numpy()
        return CheckedRegions(features[:count], boxes[:count], tags[:count], masks)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        tidy = [text.encode(errors="replace").decode().lower() for text in texts]
        return self.tokenizer(tidy, verbose=False, split_special_tokens=True)["input_ids"]


OscarProcessor.register_for_auto_class()
