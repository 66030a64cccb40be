"""The discriminative encoder (section 3.2) on candidates, whose boxes are their positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Attention
from .boxes import GEOMETRY_SIZE, box_geometry
from .candidate_encoder import Candidates
from .configuration_paml import CandidateConfig
from .layers import Correction, Relevance


class TextAttention(Attention):
    def forward(self, image: Tensor, candidates: Candidates) -> Tensor:  # type: ignore[override]
        """What each of `image` reads in its phrase (Eq. 1)."""
        words = self.keys_and_values(candidates.text)
        return self.attend(self.queries(image), *words, candidates.text_mask)


class BoxAttention(Attention):
    """Eq. 7. The boxes' geometry enters the logits, and also the values: so a candidate can learn
    what share of its rivals is to its left.
    """

    def __init__(self, size: int, num_heads: int, dropout: float) -> None:
        super().__init__(size, num_heads, dropout)
        self.relation_query = nn.Linear(size, num_heads * (GEOMETRY_SIZE + 1))
        self.relation_value = nn.Linear(num_heads * GEOMETRY_SIZE, size, bias=False)

    def forward(  # type: ignore[override]
        self, tokens: Tensor, image: Tensor, geometry: Tensor, gap: Tensor
    ) -> Tensor:
        """Take queries and keys from `tokens`, and values from `image`.

        gap: how far each candidate's match lies under the best one's.
        """
        queries = self.relation_query(tokens).unflatten(-1, (self.num_heads, -1))
        bias = queries[..., 1:] @ geometry.mT + (queries[..., :1] + 1) * gap[:, None, None] / 2
        logits = self.queries(tokens) @ self.split_heads(self.key(tokens)).mT
        weights = (logits + bias.transpose(1, 2)).softmax(-1)
        weights = F.dropout(weights, self.dropout, self.training)
        read = (weights @ self.split_heads(self.value(image))).transpose(1, 2).flatten(2)
        placed = (weights.transpose(1, 2) @ geometry).flatten(2)
        return self.output(read) + self.relation_value(placed)


class ContextLayer(GradientCheckpointingLayer):
    """Eq. 6-7, and then a feed-forward layer, so that several can be stacked."""

    def __init__(self, config: CandidateConfig) -> None:
        super().__init__()
        size, heads, drop = config.hidden_size, config.num_attention_heads, config.attention_dropout
        self.guide_attention = TextAttention(size, heads, drop)
        self.alpha = nn.Linear(size, size)
        self.beta = nn.Linear(size, size, bias=False)
        self.context_attention = BoxAttention(size, heads, drop)
        self.context_norm = nn.LayerNorm(size)
        self.feed_forward = nn.Sequential(
            nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size)
        )
        self.output_norm = nn.LayerNorm(size)

    def forward(
        self, image: Tensor, candidates: Candidates, geometry: Tensor, gap: Tensor
    ) -> Tensor:
        guide = self.guide_attention(image, candidates)
        modulated = torch.addcmul(self.beta(guide), self.alpha(guide), image)  # Eq. 6
        context = self.context_attention(modulated, image, geometry, gap)  # Eq. 7
        image = self.context_norm(image + modulated + context)
        return self.output_norm(image + self.feed_forward(image))


class CandidateDiscriminativeEncoder(nn.Module):
    def __init__(self, config: CandidateConfig) -> None:
        super().__init__()
        size, heads, drop = config.hidden_size, config.num_attention_heads, config.attention_dropout
        self.similarity_scale = config.similarity_scale
        self.match_attention = TextAttention(size, heads, drop)
        self.match_text = Correction(size, size)
        self.relevance = Relevance(config)
        self.layers = nn.ModuleList(ContextLayer(config) for _ in range(config.num_context_layers))

    def forward(self, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Return f_disv (phrases, candidates, hidden) and the similarity (phrases, candidates).

        Eq. 2 starts from the detector's logit, and learns a correction. The best candidate has 1.
        """
        context = image = candidates.image
        matched = self.match_text(self.match_attention(image, candidates))  # Eq. 1
        match = candidates.logits + (matched * image).sum(-1) / image.shape[-1] ** 0.5
        gap = (match - match.amax(-1, keepdim=True)).to(image.dtype)
        similarity = 1 + 2 * torch.tanh(gap / self.similarity_scale)  # Eq. 2

        geometry = box_geometry(candidates.boxes_cxcywh, candidates.boxes_cxcywh).to(image.dtype)
        for layer in self.layers:
            context = layer(context, candidates, geometry, gap)
        return (image + context) * self.relevance(similarity)[..., None], similarity  # Eq. 8
