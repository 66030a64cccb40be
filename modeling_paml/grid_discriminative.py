"""The discriminative encoder (section 3.2) on a grid: keep what the phrase is about."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import per_phrase
from .configuration_paml import GridConfig
from .grid_attention import GRID_ATTENTIONS, WordAttention
from .grid_encoder import Encoding
from .layers import Relevance


class GridDiscriminativeEncoder(GradientCheckpointingLayer):
    def __init__(self, config: GridConfig) -> None:
        super().__init__()
        size, heads, drop = config.hidden_size, config.num_attention_heads, config.attention_dropout
        self.match_attention = WordAttention(size, heads, drop)
        self.match_image = nn.Linear(size, size)
        self.match_text = nn.Linear(size, size, bias=False)
        self.relevance = Relevance(config)
        self.guide_attention = WordAttention(size, heads, drop)
        self.alpha = nn.Linear(size, size, bias=False)
        self.beta = nn.Linear(size, size, bias=False)
        context_attention = GRID_ATTENTIONS[config.position_encoding]
        self.context_attention = context_attention(size, heads, drop, config.grid_size)
        self.image_norm = nn.LayerNorm(size)
        self.context_norm = nn.LayerNorm(size)

    def forward(self, encoding: Encoding) -> tuple[Tensor, Tensor]:
        """Return f_disv (phrases, cells, hidden) and the similarity map (phrases, cells)."""
        image, text, image_mask, text_mask, photo_index, *_ = encoding

        weights, words = self.match_attention(image, text, text_mask, photo_index)  # Eq. 1
        matched = weights @ self.match_text(words)
        directions = per_phrase(F.normalize(self.match_image(image), dim=-1), photo_index)
        similarity = (matched * directions).sum(-1) / matched.norm(dim=-1).clamp(min=1e-6)  # Eq. 2

        weights, words = self.guide_attention(image, text, text_mask, photo_index)
        gain, shift = weights @ self.alpha(words), weights @ self.beta(words)
        modulated = torch.addcmul(shift, gain, per_phrase(image, photo_index))  # Eq. 6
        context = self.context_attention(modulated, image, image_mask, photo_index)  # Eq. 7

        features = per_phrase(self.image_norm(image), photo_index) + self.context_norm(context)
        return features * self.relevance(similarity)[..., None], similarity  # Eq. 8
