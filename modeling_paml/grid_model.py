"""The paper's network: Figure 1 on a grid of patches, which regresses one box a phrase."""

from typing import ClassVar

from torch import Tensor

from .configuration_paml import GridConfig
from .grid_decoder import GridDecoder, GridScorer
from .grid_dense_map import DenseMap, PlacePrior
from .grid_discriminative import GridDiscriminativeEncoder
from .grid_encoder import Encoding, GridEncoder, GridPhotos
from .grid_instance_picker import InstancePicker
from .grid_losses import grid_loss
from .layers import NoDiscriminativeEncoder
from .modeling_paml import PamlModel, PamlOutput
from .prototypes import NoPrototypes, PrototypeInheritance

# isort: split
# Older versions of transformers copy only the files that this one imports itself.
from .attention import Attention  # noqa: F401
from .boxes import to_xyxy  # noqa: F401
from .configuration_shared import VersionedConfig  # noqa: F401
from .grid_attention import GridAttention  # noqa: F401
from .migrations import current_name  # noqa: F401
from .pipeline_dispatch import register_pipelines  # noqa: F401
from .positions import bucket  # noqa: F401


class GridModel(PamlModel):
    config_class = GridConfig
    _no_split_modules: ClassVar = [
        *("GridEncoder", "GridDiscriminativeEncoder", "PrototypeBank", "GridDecoder")
    ]

    def __init__(self, config: GridConfig) -> None:
        super().__init__(config)
        self.encoder = GridEncoder(config)
        self.discriminative_encoder = (
            GridDiscriminativeEncoder(config)
            if config.use_discriminative_encoder
            else NoDiscriminativeEncoder()
        )
        self.place_prior = self.instance_picker = None
        if config.has_dense_map and config.use_place_prior:
            self.place_prior = PlacePrior(config.text_config.hidden_size)
        if config.has_dense_map and config.use_instance_picker:
            self.instance_picker = InstancePicker(config.hidden_size)
        self.inheritance = PrototypeInheritance(config) if config.use_prototypes else NoPrototypes()
        self.decoder = GridDecoder(config)
        self.scorer = GridScorer(config)
        self.post_init()

    def ground(
        self,
        photos: GridPhotos,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
        labels: Tensor | None = None,
    ) -> PamlOutput:
        encoding = self.encoder(photos, phrase_features, attention_mask, photo_index)  # 3.1: f_v
        focused, similarity = self.discriminative_encoder(encoding)  # 3.2: f_disv
        keys, (neighbours, weights) = self.inheritance(focused, encoding.image_mask)  # 3.3: f_q
        dense_map = self.draw_dense_map(encoding, focused, similarity)
        decoding = self.decoder(keys, encoding, dense_map)  # 3.4 and 3.5
        logits = self.scorer(decoding, encoding, similarity)

        boxes, loss = decoding.stage_boxes, None
        if labels is not None:  # Eq. 16
            loss = grid_loss(boxes, logits, dense_map, encoding.image_mask, labels, self.config)
        return PamlOutput(
            loss=loss,
            pred_boxes=boxes[:, -1],
            scores=self.scorer.probability(logits),
            stage_boxes=boxes,
            similarity=similarity,
            neighbours=neighbours,
            neighbour_weights=weights,
            hidden_states=(encoding.image, focused, keys),
            attentions=decoding.attentions[:, :, :, None].unbind(1),
        )

    def draw_dense_map(
        self, encoding: Encoding, focused: Tensor, similarity: Tensor
    ) -> DenseMap | None:
        """Not in the paper: a map of where the object is, for the decoder to start from."""
        config = self.config
        if not config.has_dense_map:
            return None
        logits = config.dense_map_scale * (similarity.float() - config.dense_map_offset)
        if self.place_prior is not None:
            logits = logits + self.place_prior(encoding.words, encoding.text_mask, logits.shape[1])
        if self.instance_picker is None:
            return DenseMap(logits, logits)
        return self.instance_picker(logits, focused, encoding)
