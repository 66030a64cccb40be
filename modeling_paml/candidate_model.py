"""Figure 1 on a detector's best boxes for each phrase, which gives any number of instances."""

from typing import ClassVar

from torch import Tensor

from .candidate_class_encoder import ClassEncoder, prefer_classes
from .candidate_decoder import CandidateDecoder, CandidateScorer
from .candidate_discriminative import CandidateDiscriminativeEncoder
from .candidate_encoder import CandidateEncoder, CandidatePhotos
from .candidate_losses import candidate_loss
from .configuration_paml import CandidateConfig
from .layers import NoDiscriminativeEncoder
from .modeling_paml import PamlModel, PamlOutput
from .prototypes import NoPrototypes, PrototypeInheritance

# isort: split
# Older versions of transformers copy only the files that this one imports itself.
from .attention import Attention  # noqa: F401
from .boxes import to_xyxy  # noqa: F401
from .candidate_class_head import ClassHead  # noqa: F401
from .candidate_lexicon import Lexicon  # noqa: F401
from .configuration_shared import VersionedConfig  # noqa: F401
from .detector import Detector  # noqa: F401
from .detector_owl import MODEL_TYPES  # noqa: F401
from .detector_prefix_trees import in_shared_trees  # noqa: F401
from .migrations import current_name  # noqa: F401


class CandidateModel(PamlModel):
    config_class = CandidateConfig
    _no_split_modules: ClassVar = [
        *("CandidateEncoder", "ClassEncoder", "CandidateDiscriminativeEncoder"),
        *("PrototypeBank", "CandidateDecoder"),
    ]

    def __init__(self, config: CandidateConfig) -> None:
        super().__init__(config)
        self.encoder = ClassEncoder(config) if config.classes else CandidateEncoder(config)
        self.discriminative_encoder = (
            CandidateDiscriminativeEncoder(config)
            if config.use_discriminative_encoder
            else NoDiscriminativeEncoder()
        )
        self.inheritance = PrototypeInheritance(config) if config.use_prototypes else NoPrototypes()
        self.decoder = CandidateDecoder(config)
        self.scorer = CandidateScorer(config)
        self.post_init()

    def ground(
        self,
        photos: CandidatePhotos,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
        labels: Tensor | None = None,
    ) -> PamlOutput:
        candidates = self.encoder(photos, phrase_features, attention_mask, photo_index)  # 3.1: f_v
        focused, similarity = self.discriminative_encoder(candidates)  # 3.2: f_disv
        keys, (neighbours, weights) = self.inheritance(focused, None)  # 3.3: f_q
        choices = self.decoder(keys, candidates)  # 3.4 and 3.5
        logits, scores = self.scorer(choices, candidates)

        loss = None
        if labels is not None:  # Eq. 16
            loss = candidate_loss(choices, logits, candidates, labels, self.config)
        choices, scores = prefer_classes(choices, scores, candidates)
        chosen = choices.logits.argmax(-1)  # at each stage
        boxes = choices.boxes_cxcywh.gather(2, chosen[..., None, None].expand(-1, -1, 1, 4))
        return PamlOutput(
            loss=loss,
            pred_boxes=boxes[:, -1, 0],
            scores=scores.gather(1, chosen[:, -1:])[:, 0],
            stage_boxes=boxes[:, :, 0],
            similarity=similarity,
            neighbours=neighbours,
            neighbour_weights=weights,
            hidden_states=(candidates.image, focused, keys),
            attentions=choices.attentions[:, :, :, None].unbind(1),
            candidate_boxes=choices.boxes_cxcywh[:, -1],
            candidate_scores=scores,
            candidate_tokens=candidates.tokens,
        )
