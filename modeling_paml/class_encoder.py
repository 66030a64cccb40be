"""The encoder of a model that was taught classes. Any other phrase gets what it got before."""

from typing import Any

import torch
from torch import Tensor

from .attention import per_phrase
from .candidate_encoder import (
    PADDING_LOGIT,
    CandidateEncoder,
    Candidates,
    PhotoTokens,
    prominence,
    take,
)
from .class_head import ClassHead
from .class_names import ClassNames
from .configuration_paml import PamlConfig
from .owl_vit import Tokens

# In a longer phrase, the class's log-odds take this share of OWL-ViT's logit, which lies lower.
CLASS_SHARE, LOGIT_GAP = 0.7, 1.5


class ClassEncoder(CandidateEncoder):
    def __init__(self, config: PamlConfig) -> None:
        super().__init__(config)
        owl, self.num_classes = config.vision_config, len(config.classes or ())
        self.class_names = ClassNames(self.num_classes, owl.text_config.vocab_size)
        self.class_head = ClassHead(self.num_classes, owl)

    @property
    def phrase_readers(self) -> tuple[Any, ...]:
        return *super().phrase_readers, self.class_names

    def embed_phrases(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """What `ClassNames` says of the phrase comes before each token's other features."""
        features = super().embed_phrases(input_ids, attention_mask)
        classes, is_name, is_bare = (
            each.to(features.dtype) for each in self.class_names(input_ids)
        )
        whole = torch.cat([classes, is_bare[:, None]], -1)[:, None].expand(-1, is_name.shape[1], -1)
        return torch.cat([whole, is_name[..., None], features], -1)

    def encode_photos(
        self, photo_features: Tensor, pixel_mask: Tensor | None, grid_size: int | None = None
    ) -> PhotoTokens:
        odds, boxes = self.class_head(Tokens.unpack(photo_features, self.vision_backbone.config))
        photos = super().encode_photos(photo_features, pixel_mask, grid_size)
        return photos._replace(class_odds=odds, class_boxes=boxes)

    def forward(
        self,
        photos: PhotoTokens,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
    ) -> Candidates:
        assert photos.class_odds is not None and photos.class_boxes is not None
        widths = self.num_classes, 1, 1, *self.widths
        classes, bare, named, words, queries = phrase_features.split(widths, -1)
        is_bare, is_taught = bare[:, 0] > 0, classes[:, 0].amax(-1, keepdim=True) > 0
        share = torch.where(is_bare, 1.0, CLASS_SHARE) * is_taught  # (phrases, 1)

        with torch.autocast(words.device.type, enabled=False):
            odds = per_phrase(photos.class_odds, photo_index)
            odds = torch.where(classes[:, :1] > 0, odds, PADDING_LOGIT).amax(-1)
            logits = _blend(self.match(photos, queries, photo_index), odds, share)
            tokens = self.select(logits, per_phrase(prominence(photos), photo_index) * ~is_bare)
            own, odds = self.gather(photos, tokens, queries, photo_index), odds.gather(1, tokens)

            places = torch.arange(words.shape[1], device=words.device)
            last = places[-1] if attention_mask is None else attention_mask.sum(-1)[:, None] - 1
            is_about_it = (named[..., 0] > 0) | (places == 0) | (places == last)
            boxes = take(photos.class_boxes, tokens, photo_index)
            own = own._replace(
                logits=_blend(own.logits, odds[..., None], (share * is_about_it)[:, None]),
                boxes_cxcywh=torch.where(is_taught[..., None], boxes, own.boxes_cxcywh),
            )
        scores = torch.where(is_taught, self.class_head.probability(odds), -1.0)
        candidates = self.describe(own, words, attention_mask)
        return candidates._replace(class_scores=scores, is_class_name=is_bare)


def _blend(logits: Tensor, odds: Tensor, share: Tensor) -> Tensor:
    return logits + share * (odds - LOGIT_GAP - logits)
