"""The encoder of a model that was taught classes. Any other phrase gets what it got before."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .attention import per_phrase
from .boxes import TINY
from .candidate_class_head import ClassHead
from .candidate_decoder import Choices, Instances
from .candidate_encoder import (
    PADDING_LOGIT,
    CandidateEncoder,
    CandidatePhotos,
    Candidates,
    Estimate,
    take,
)
from .candidate_lexicon import ClassNames
from .candidate_role_encoder import RoleEncoder
from .candidate_roles import NOUN
from .configuration_paml import CandidateConfig


class ClassEncoder(CandidateEncoder):
    def __init__(self, config: CandidateConfig) -> None:
        super().__init__(config)
        self.num_classes = len(config.classes or ())
        self.class_names = ClassNames(self.num_classes, self.sizes.vocab_size)
        self.class_head = ClassHead(self.num_classes, self.sizes, config)

    @property
    def phrase_readers(self) -> tuple[Any, ...]:
        return *super().phrase_readers, self.class_names

    def embed_phrases(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """What `ClassNames` says of the phrase comes before each token's other features."""
        features = super().embed_phrases(input_ids, attention_mask)
        is_named = self.class_names(input_ids)[0].any(-1, keepdim=True)  # "glasses" is no "glass"
        found = self.class_names(torch.where(is_named, input_ids, self.singular(input_ids)))
        classes, is_name, is_bare = (each.to(features.dtype) for each in found)
        whole = torch.cat([classes, is_bare[:, None]], -1)[:, None].expand(-1, is_name.shape[1], -1)
        return torch.cat([whole, is_name[..., None], features], -1)

    def encode_photos(
        self, photo_features: Tensor, pixel_mask: Tensor | None, grid_size: int | None = None
    ) -> CandidatePhotos:
        logits, boxes = self.class_head(self.unpack(photo_features))
        photos = super().encode_photos(photo_features, pixel_mask, grid_size)
        return photos._replace(class_logits=logits, class_boxes=boxes)

    def forward(
        self,
        photos: CandidatePhotos,
        phrase_features: Tensor,
        attention_mask: Tensor,
        photo_index: Tensor,
    ) -> Candidates:
        assert photos.class_boxes is not None
        widths = self.num_classes, 1, 1, *self.widths
        classes, bare, named, words, queries = phrase_features.split(widths, -1)
        is_bare, is_taught = bare[:, 0] > 0, classes[:, 0].amax(-1, keepdim=True) > 0
        is_described = ~is_bare & self.has_attributes(words)
        share = torch.where(is_described, self.config.class_share, 1.0) * is_taught  # (phrases, 1)

        with torch.autocast(words.device.type, enabled=False):
            taught = self.match_classes(photos, classes, photo_index)
            logits = self.blend(self.match(photos, queries, photo_index), taught, share)
            bonus = per_phrase(self.prominence(photos), photo_index) * ~is_bare
            tokens = self.select(logits, bonus)
            own = self.gather(photos, tokens, words, queries, photo_index)
            taught = taught.gather(1, tokens)

            places = torch.arange(words.shape[1], device=words.device)
            last = attention_mask.sum(-1)[:, None] - 1
            is_about_it = (named[..., 0] > 0) | (places == 0) | (places == last)
            boxes = take(photos.class_boxes, tokens, photo_index)
            own = own._replace(
                logits=self.blend(own.logits, taught[..., None], (share * is_about_it)[:, None]),
                boxes_cxcywh=torch.where(is_taught[..., None], boxes, own.boxes_cxcywh),
                class_scores=torch.where(is_taught, self.class_head.probability(taught), -1.0),
            )
        return self.describe(own, words, queries, attention_mask)._replace(is_class_name=is_bare)

    def estimate(
        self, photos: CandidatePhotos, phrase_features: Tensor, mask: Tensor, photo_index: Tensor
    ) -> Estimate:
        found = super().estimate(photos, phrase_features, mask, photo_index)
        classes = phrase_features[..., : self.num_classes]
        scores = self.class_head.probability(self.match_classes(photos, classes, photo_index))
        is_taught = classes[:, 0].amax(-1, keepdim=True) > 0
        scores = torch.where(is_taught, scores, -1.0)
        return found._replace(is_bound=found.is_bound & ~is_taught, class_scores=scores)

    def has_attributes(self, words: Tensor) -> Tensor | bool:
        """Whether the subject's query says more than its class. Without roles, any word may."""
        return True

    def match_classes(
        self, photos: CandidatePhotos, classes: Tensor, photo_index: Tensor
    ) -> Tensor:
        """Each phrase's best logit among its classes, (phrases, tokens)."""
        assert photos.class_logits is not None
        logits = per_phrase(photos.class_logits, photo_index)
        return torch.where(classes[:, :1] > 0, logits, PADDING_LOGIT).amax(-1)

    def blend(self, logits: Tensor, class_logits: Tensor, share: Tensor) -> Tensor:
        return logits + share * (class_logits - self.config.class_logit_offset - logits)


class RoleClassEncoder(ClassEncoder, RoleEncoder):
    """The class head's logits go in for the subject's."""

    def forward(
        self,
        photos: CandidatePhotos,
        phrase_features: Tensor,
        attention_mask: Tensor,
        photo_index: Tensor,
    ) -> Candidates:
        """A class is familiar. None is a kind of another just for having its tokens, as x12 has
        those of x21.
        """
        found = super().forward(photos, phrase_features, attention_mask, photo_index)
        assert found.kinds is not None and found.is_class_name is not None
        assert found.class_scores is not None and found.novelty is not None
        veto = found.kinds.new_tensor([[[0], [0]], [[-1], [1]]])  # on the head that compares words
        veto = veto * found.is_class_name[..., None, None]
        novelty = found.novelty * (found.class_scores[:, :1] < 0)
        return found._replace(kinds=torch.cat([found.kinds, veto], -1), novelty=novelty)

    def has_attributes(self, words: Tensor) -> Tensor:
        return self._split(words)[1].has_attributes

    def read_roles(self, input_ids: Tensor) -> tuple[Tensor, Tensor]:
        """A class's name is one noun, whatever the tagger makes of "sku-4471" or "left-glove"."""
        roles, singular_ids = super().read_roles(input_ids)
        is_name = self.class_names(input_ids)[1]
        return roles.where(~is_name, NOUN), singular_ids.where(~is_name, input_ids)

    def blend(self, logits: Tensor, class_logits: Tensor, share: Tensor) -> Tensor:
        """With attributes it takes log-probabilities, since the red one may not be the surest."""
        scale, shift = self.class_head.calibration.float()
        log_scores = -F.softplus(-scale * class_logits - shift)  # ONNX's logsigmoid can be infinite
        return super().blend(logits, log_scores.where(share < 1, class_logits), share)


def prefer_classes(
    choices: Choices, instances: Instances, candidates: Candidates
) -> tuple[Choices, Instances]:
    """A phrase about a taught class gets the class head's boxes, and a bare name also its scores.

    A longer phrase's choice is weighed by those scores, or "left" could win over the noun.
    """
    class_scores, is_name = candidates.class_scores, candidates.is_class_name
    if class_scores is None or is_name is None:
        return choices, instances
    is_taught = class_scores >= 0
    prior = torch.where(is_taught, class_scores.clamp(min=TINY), 1.0).log()
    logits, boxes = candidates.logits[:, None], candidates.boxes_cxcywh[:, None]
    choices = choices._replace(
        logits=torch.where(is_name[:, None], logits, choices.logits + prior[:, None]),
        boxes_cxcywh=torch.where(is_taught[:, None, :, None], boxes, choices.boxes_cxcywh),
    )
    own = torch.where(is_taught[..., None], candidates.boxes_cxcywh, instances.boxes_cxcywh)
    return choices, Instances(own, torch.where(is_name, class_scores, instances.scores))
