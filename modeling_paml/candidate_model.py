"""Figure 1 on a detector's best boxes for each phrase, which gives any number of instances."""

from typing import ClassVar

import torch
from torch import Tensor

from .candidate_class_encoder import ClassEncoder, RoleClassEncoder, prefer_classes
from .candidate_decoder import CandidateDecoder, CandidateScorer, answer
from .candidate_discriminative import CandidateDiscriminativeEncoder
from .candidate_encoder import CandidateEncoder, CandidatePhotos, take
from .candidate_losses import candidate_loss
from .candidate_role_encoder import RoleEncoder
from .configuration_paml import CandidateConfig
from .layers import NoDiscriminativeEncoder
from .modeling_paml import PamlModel, PamlOutput
from .prototypes import NoPrototypes, PrototypeInheritance

# isort: split
# Older versions of transformers copy only the files that this one imports itself.
from .attention import Attention  # noqa: F401
from .boxes import to_xyxy  # noqa: F401
from .candidate_attributes import AttributeMatch  # noqa: F401
from .candidate_class_head import ClassHead  # noqa: F401
from .candidate_landmarks import Landmarks  # noqa: F401
from .candidate_lexicon import Lexicon  # noqa: F401
from .candidate_parts import PartSuppression  # noqa: F401
from .candidate_ranks import InstanceRanks  # noqa: F401
from .candidate_roles import RoleTagger  # noqa: F401
from .configuration_shared import VersionedConfig  # noqa: F401
from .detector import Detector  # noqa: F401
from .detector_owl import MODEL_TYPES  # noqa: F401
from .detector_prefix_trees import in_trees  # noqa: F401
from .fast_linear import with_onednn  # noqa: F401
from .migrations import current_name  # noqa: F401
from .pipeline_dispatch import register_pipelines  # noqa: F401

# By whether the model reads roles, and whether it was taught classes.
ENCODERS = [CandidateEncoder, ClassEncoder], [RoleEncoder, RoleClassEncoder]


class CandidateModel(PamlModel):
    config_class = CandidateConfig
    _no_split_modules: ClassVar = [
        *(encoder.__name__ for row in ENCODERS for encoder in row),
        *("CandidateDiscriminativeEncoder", "PrototypeBank", "CandidateDecoder"),
    ]

    def __init__(self, config: CandidateConfig) -> None:
        super().__init__(config)
        self.encoder = ENCODERS[config.use_roles][bool(config.classes)](config)
        self.discriminative_encoder = (
            CandidateDiscriminativeEncoder(config)
            if config.use_discriminative_encoder
            else NoDiscriminativeEncoder()
        )
        self.inheritance = PrototypeInheritance(config) if config.use_prototypes else NoPrototypes()
        self.decoder = CandidateDecoder(config)
        self.scorer = CandidateScorer(config)
        self.post_init()

    def estimate(
        self, photos: CandidatePhotos, phrase_features: Tensor, mask: Tensor, photo_index: Tensor
    ) -> dict[str, Tensor]:
        """The subject's best boxes by the teacher or the class head alone, the best first.

        `is_name` is 1 where the phrase says no more, and so the head changes its scores little.
        `is_bound` is 1 where the head cannot raise the best of them at all.
        """
        found = self.encoder.estimate(photos, phrase_features, mask, photo_index)
        scores = self.scorer.probability(found.teacher_score)
        if found.class_scores is not None:
            scores = torch.where(found.class_scores < 0, scores, found.class_scores)
        scores, tokens = scores.topk(min(self.config.num_candidates, scores.shape[1]))
        return {
            "candidate_boxes": take(photos.boxes_cxcywh, tokens, photo_index),
            "candidate_scores": scores,
            "is_name": found.is_name[:, 0].float(),
            "is_bound": found.is_bound[:, 0].float(),
        }

    def ground(
        self,
        photos: CandidatePhotos,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
        labels: Tensor | None = None,
    ) -> PamlOutput:
        if attention_mask is None:
            attention_mask = torch.ones_like(phrase_features[..., 0], dtype=torch.long)
        candidates = self.encoder(photos, phrase_features, attention_mask, photo_index)  # 3.1: f_v
        focused, similarity = self.discriminative_encoder(candidates)  # 3.2: f_disv
        keys, (neighbours, weights) = self.inheritance(focused, None)  # 3.3: f_q
        choices = self.decoder(keys, candidates)  # 3.4 and 3.5
        logits, instances = self.scorer(choices, candidates)

        loss = None
        if labels is not None:  # Eq. 16
            loss = candidate_loss(choices, logits, candidates, labels, self.config)
        choices, instances = prefer_classes(choices, instances, candidates)
        chosen = choices.logits.argmax(-1)  # at each stage
        boxes = choices.boxes_cxcywh.gather(2, chosen[..., None, None].expand(-1, -1, 1, 4))
        box, score = boxes[:, -1, 0], instances.scores.gather(1, chosen[:, -1:])[:, 0]
        is_plain = candidates.is_plain
        if candidates.is_plural is not None:
            box, score = answer(box, instances, candidates.is_plural, self.config.member_ratio)
        return PamlOutput(
            loss=loss,
            pred_boxes=box,
            scores=score,
            stage_boxes=boxes[:, :, 0],
            similarity=similarity,
            neighbours=neighbours,
            neighbour_weights=weights,
            hidden_states=(candidates.image, focused, keys),
            attentions=choices.attentions[:, :, :, None].unbind(1),
            candidate_boxes=instances.boxes_cxcywh,
            candidate_scores=instances.scores,
            candidate_tokens=candidates.tokens,
            kind_embeddings=candidates.kinds,
            is_plain=None if is_plain is None else is_plain[:, 0].float(),
        )
