"""A mask for each box, from SAM 2."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import Sam2Model

from ..core.batching import batched
from ..core.digests import value_digest, weights_digest
from ..core.downloads import public_name
from ..core.errors import PamlError
from ..core.models import choose_device
from ..data.masks import Patch, Rle, pixel_window
from ..processing.tiles import Window
from . import MASK_MODEL, MASK_SIZE
from .loading import load_sam
from .views import plan_views

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
MASK_LOGIT = -1.5  # at 0, a mask falls short of its object's edge
BOXES_AT_ONCE = 4

Embeddings = dict[Window, list[Tensor]]


class Segmenter:
    def __init__(self, model: Sam2Model, name: str) -> None:
        self.model, self.name = model, name
        self.size: int = model.config.prompt_encoder_config.image_size

    @classmethod
    def load(
        cls, model: str | Path | None = None, size: int | None = None, device: str | None = None
    ) -> "Segmenter":
        name, chosen = str(model or MASK_MODEL), choose_device(device)
        sam = load_sam(name, MASK_SIZE if size is None else size)
        return cls(sam.to(chosen), public_name(name))

    @cached_property
    def digest(self) -> str:
        """Of all that decides a mask, besides the photo and its boxes."""
        return value_digest([weights_digest(self.model), self.size, MASK_LOGIT])

    @torch.inference_mode()
    def __call__(
        self,
        photo: Image.Image,
        boxes_xyxy: Sequence[Sequence[float]],
        kept: Embeddings | None = None,
    ) -> list[Rle]:
        """Each mask lies within its box, and is never empty.

        kept: this photo's embeddings from the last call, which this call's then replace.
        """
        if not len(boxes_xyxy):
            return []
        asked = [pixel_window(box, photo.size) for box in boxes_xyxy]
        boxes, masks = list(dict.fromkeys(asked)), {}
        earlier, kept = dict(kept or {}), {} if kept is None else kept
        kept.clear()
        for window, members in plan_views(np.array(boxes), photo.size, self.size):
            kept[window] = earlier.get(window) or self.encode(photo, window)
            own = [boxes[place] for place in members]
            for box, pixels in zip(own, self._decode(kept[window], window, own), strict=True):
                masks[box] = Patch(pixels, box[0], box[1], photo.size).to_rle()
        return [dict(masks[box]) for box in asked]

    def encode(self, photo: Image.Image, window: Window) -> list[Tensor]:
        square = photo.resize((self.size, self.size), Image.Resampling.BICUBIC, window)
        pixels = (torch.tensor(np.array(square)) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
        return self.model.get_image_embeddings(pixels.permute(2, 0, 1)[None].to(self.model.device))

    def _decode(
        self, embeddings: list[Tensor], window: Window, boxes: list[Window]
    ) -> Iterator[np.ndarray]:
        """Yield the pixels of each box."""
        corner, sides = np.array(window[:2]), np.subtract(window[2:], window[:2])
        for batch in map(np.array, batched(boxes, BOXES_AT_ONCE)):
            fractions = (batch - np.tile(corner, 2)) / np.tile(sides, 2)
            prompts = torch.tensor(fractions * self.size, dtype=torch.float32)[None]
            outputs = self.model(
                image_embeddings=embeddings,
                input_boxes=prompts.to(self.model.device),
                multimask_output=False,
            )
            logits = outputs.pred_masks[0].mean(1).cpu().numpy()
            if not np.isfinite(logits).all():
                raise PamlError(f"{self.name}: its output is not numbers, so it is damaged")
            for cells, (x0, y0, x1, y1), part in zip(logits, batch, fractions, strict=True):
                # The logits are enlarged, and not the mask, so that its edge is smooth.
                size, place = (x1 - x0, y1 - y0), tuple(part * len(cells))
                large = Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR, place)
                pixels = np.asarray(large) > MASK_LOGIT
                yield pixels if pixels.any() else ~pixels
