"""OWL-ViT as a grounding model, to compare with."""

import torch
from transformers import OwlViTForObjectDetection, OwlViTProcessor

from processing.photos import load_photo

OWL_VIT = "google/owlvit-base-patch32"


class OwlVit:
    """For each phrase, the box with that phrase's highest logit."""

    def __init__(self) -> None:
        self.processor = OwlViTProcessor.from_pretrained(OWL_VIT)
        self.model = OwlViTForObjectDetection.from_pretrained(OWL_VIT).eval()

    @torch.inference_mode()
    def __call__(self, path: str, phrases: list[str]) -> list[list[float]]:
        photo = load_photo(path)
        text = self.processor.tokenizer(
            phrases, padding=True, truncation=True, max_length=16, return_tensors="pt"
        )
        outputs = self.model(**text, **self.processor.image_processor(photo, return_tensors="pt"))
        centre, size = outputs.pred_boxes[0, outputs.logits[0].argmax(0)].chunk(2, -1)
        corners = torch.cat([centre - size / 2, centre + size / 2], -1)
        return (corners * torch.tensor(photo.size * 2)).tolist()
