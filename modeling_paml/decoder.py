"""The multi-stage decoder and the prediction head (sections 3.4 and 3.5)."""

import torch
from torch import Tensor, nn

from .attention import SingleQueryAttention, per_phrase
from .configuration_paml import PamlConfig
from .encoder import Encoding


class Stage(nn.Module):
    """Read the phrase, then look for it in the photo (Eq. 11-14)."""

    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        size, heads, drop = config.hidden_size, config.num_attention_heads, config.attention_dropout
        self.text_attention = SingleQueryAttention(size, heads, drop)
        self.text_norm = nn.LayerNorm(size)
        self.image_attention = SingleQueryAttention(size, heads, drop)
        self.image_norm = nn.LayerNorm(size)
        self.query_norm = nn.LayerNorm(size)
        self.feed_forward = nn.Sequential(
            nn.Linear(size, config.intermediate_size),
            nn.ReLU(),
            nn.Linear(config.intermediate_size, size),
        )
        self.output_norm = nn.LayerNorm(size)

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, encoding: Encoding
    ) -> tuple[Tensor, Tensor]:
        """Return the next query, and its attention over the cells."""
        wanted, _ = self.text_attention(query, encoding.text, encoding.text, encoding.text_mask)
        wanted = self.text_norm(wanted)  # Eq. 11
        seen, attention = self.image_attention(wanted, keys, values, encoding.image_mask)
        query = self.query_norm(query + self.image_norm(seen))  # Eq. 12-13
        return self.output_norm(query + self.feed_forward(query)), attention  # Eq. 14


class Decoder(nn.Module):
    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        size = config.hidden_size
        num_stages = config.num_stages if config.use_multi_stage_decoder else 1
        self.first_query = nn.Parameter(torch.empty(size))
        self.stages = nn.ModuleList(Stage(config) for _ in range(num_stages))
        self.norm = nn.LayerNorm(size)
        self.box_head = nn.Sequential(
            nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 4)
        )

    def forward(self, keys: Tensor, encoding: Encoding) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return every stage's box, (phrases, stages, 4), and every stage's attention.

        keys: f_q, shape (phrases, cells, hidden). The values are f_v.
        """
        values = per_phrase(encoding.image, encoding.photo_index)
        query = self.first_query.expand(len(keys), -1)
        queries, attentions = [], []
        for stage in self.stages:
            query, attention = stage(query, keys, values, encoding)
            queries.append(query)
            attentions.append(attention)
        boxes_cxcywh = self.box_head(self.norm(torch.stack(queries, 1))).float().sigmoid()  # Eq. 15
        return boxes_cxcywh, tuple(attentions)
