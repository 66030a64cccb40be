"""A caption for each photo and a box for each of its noun phrases, from one vision tower."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from modeling_paml.detector import Tokens

from ..captioning import BEAMS
from ..captioning.captioner import Captioner
from ..captioning.loading import CaptionerLoader, set_size
from ..captioning.noun_phrases import noun_phrases
from ..core.downloads import locate
from ..core.models import HEAD_FILE, choose_device
from ..grounding.grounder import EncodedPhoto, Grounder
from ..processing.phrases import Grounded
from ..processing.tiles import Crops

FITTING = ("image_size", "do_pad", "image_mean", "image_std")


class GroundedCaptioner:
    """Models that share a tower and take photos at one size also encode each photo only once."""

    def __init__(self, captioner: Captioner, grounder: Grounder, shares_tower: bool) -> None:
        self.captioner, self.grounder, self.shares_tower = captioner, grounder, shares_tower
        fits = captioner.processor.image_processor, grounder.resize_and_pad
        self.encodes_once = shares_tower and all(
            getattr(fits[0], name) == getattr(fits[1], name) for name in FITTING
        )

    @staticmethod
    def load(
        model: str | Path | None = None,
        grounding_model: str | Path | None = None,
        device: str | None = None,
        size: int | None = None,
    ) -> "GroundedCaptioner":
        """`size` is the grounding model's, and also that of a captioner that shares its tower."""
        grounder, detectors = Grounder.load(grounding_model, device, size=size), {}
        # Only a head is sure to have the Hub's own backbone, which its config names.
        if (locate(grounding_model) / HEAD_FILE).exists():
            config, network = grounder.model.config, grounder.model.encoder.vision_backbone
            detectors[config.vision_backbone, config.vision_revision] = network
        loader = CaptionerLoader(detectors)
        network, processor = loader.load(model)
        if loader.has_shared:
            set_size(network, processor, size)
        captioner = Captioner(network.to(choose_device(device)), processor)
        return GroundedCaptioner(captioner, grounder, loader.has_shared)

    def batch(
        self,
        photos: Sequence[Image.Image],
        beams: int = BEAMS,
        regions: Iterable[Mapping[str, Any]] | None = None,
        name_objects: bool = True,
        threshold: float | None = None,
    ) -> Iterator[tuple[str, Grounded]]:
        encoded: Sequence[Any] = photos
        if self.encodes_once and regions is None:
            tokens, encoded = self._encode(photos)
            captions = self.captioner.write({"tokens": tokens}, beams, name_objects)
        else:
            captions = list(self.captioner.each(photos, len(photos), beams, regions, name_objects))
        for photo, caption in zip(encoded, captions, strict=True):
            phrases = noun_phrases(caption)
            found = self.grounder(photo, phrases, threshold, split_lists=False) if phrases else []
            yield caption, found

    @torch.inference_mode()
    def _encode(self, photos: Sequence[Image.Image]) -> tuple[Tokens, list[EncodedPhoto | Crops]]:
        """A strip's tiles are left to the grounder."""
        model, cropped = self.grounder.model, list(map(self.grounder.crop, photos))
        inputs = self.grounder.processor([crops.photos[0] for crops in cropped]).to(model.device)
        packed = model.encoder.embed_photos(inputs["pixel_values"])
        encoded = [
            crops
            if crops.windows[1:]
            else EncodedPhoto(self.grounder, model.encode_photos(photo_features=own[None]), crops)
            for crops, own in zip(cropped, packed, strict=True)
        ]
        return Tokens(*model.encoder.unpack(packed)[:4]), encoded
