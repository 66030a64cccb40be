"""The two ends of Oscar's stream: words and regions going in, and words coming out."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_oscar import OscarConfig
from .oscar_positions import RegionBlock, box_numbers, region_sines

IGNORED = -100  # the label of a place that is not learnt
MIN_VARIANCE = 1e-3


class WordEmbeddings(nn.Module):
    """BERT's. The tags are its second segment, and their places follow the longest caption's."""

    def __init__(self, config: OscarConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.mask_token_id = config.mask_token_id
        self.words = nn.Embedding(config.vocab_size, size)
        self.places = nn.Embedding(config.max_caption_length + config.max_tag_length, size)
        self.segments = nn.Embedding(2, size)
        self.norm = nn.LayerNorm(size, eps=1e-12)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, ids: Tensor, first_place: int = 0, segment: int = 0) -> Tensor:
        places = self.places.weight[first_place : first_place + ids.shape[1]]
        return self.dropout(self.norm(self.words(ids) + places + self.segments.weight[segment]))


class Standardization(nn.Module):
    """Most of a detector's feature vector is the same in every region, which slows learning."""

    mean: Tensor
    log_deviation: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.empty(size))
        self.register_buffer("log_deviation", torch.empty(size))

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        """features: (regions, size). A feature that hardly varies is not blown up."""
        variance, mean = torch.var_mean(_normalize(features), 0, correction=0)
        self.mean.copy_(mean)
        self.log_deviation.copy_(variance.clamp(min=MIN_VARIANCE).log() / 2)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.log_deviation.float().exp()


def _normalize(features: Tensor) -> Tensor:
    """Detectors differ in their scale."""
    return F.layer_norm(features.float(), features.shape[-1:])


class RegionEmbeddings(nn.Module):
    """The paper's Figure 2, below Oscar."""

    def __init__(self, config: OscarConfig) -> None:
        super().__init__()
        self.use_sine = config.position_encoding == "sine"
        self.standardization = (
            Standardization(config.region_size) if config.standardize_regions else nn.Identity()
        )
        self.projection = nn.Linear(config.region_size + 6, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, eps=1e-12)
        self.dropout = nn.Dropout(config.dropout)
        self.block = RegionBlock(config) if config.position_encoding == "irpe" else None

    def forward(
        self, features: Tensor, boxes_cxcywh: Tensor, mask: Tensor, masks: Tensor | None
    ) -> Tensor:
        size, dtype = self.projection.in_features - 6, self.projection.weight.dtype
        if not features.shape[-1]:  # no photo has a region
            features = F.pad(features, (0, size))
        if features.shape[-1] != size:
            raise ValueError(f"the model takes {size} features a region, not {features.shape[-1]}")
        features = self.standardization(_normalize(features))
        if self.use_sine:
            features = features + region_sines(boxes_cxcywh, masks, size)
        vectors = torch.cat([features, box_numbers(boxes_cxcywh)], -1).to(dtype)
        regions = self.dropout(self.norm(self.projection(vectors)))
        return regions if self.block is None else self.block(regions, mask, boxes_cxcywh)


class WordHead(nn.Module):
    """BERT's masked-token head, over the tokens that training has met.

    Captions use a quarter of BERT's vocabulary, and scoring all of it would cost as much as a small
    model's layers do.
    """

    is_known: Tensor

    def __init__(self, config: OscarConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.transform = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.LayerNorm(size))
        self.bias = nn.Parameter(torch.empty(config.vocab_size))
        self.register_buffer("is_known", torch.empty(config.vocab_size, dtype=torch.bool))

    @torch.no_grad()
    def meet(self, counts: Tensor) -> None:
        """Add the tokens that `counts` has. Each new one starts as likely as it is frequent."""
        is_new = (counts > 0) & ~self.is_known
        self.bias[is_new] = (counts / counts.sum()).log()[is_new].to(self.bias.dtype)
        self.is_known |= is_new

    def can_learn(self, labels: Tensor | None) -> Tensor | None:
        """Which places have a label that is a known token."""
        if labels is None:
            return None
        wanted = (labels != IGNORED) & self.is_known[labels.clamp(min=0)]
        if self.training and (labels[~wanted] != IGNORED).any():
            warnings.warn("words that are new to the model need model.add_words", stacklevel=2)
        return wanted

    def over_vocabulary(self, logits: Tensor, known: Tensor, wanted: Tensor) -> Tensor:
        """Spread the wanted places' logits for `known` ids to (captions, places, vocabulary)."""
        rows = logits.new_full((len(logits), len(self.is_known)), -torch.inf)
        everywhere = logits.new_zeros(*wanted.shape, len(self.is_known))
        everywhere[wanted] = rows.index_copy(1, known, logits)
        return everywhere

    def scorer(self, embeddings: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Return the known tokens' ids, and a function from states to their logits."""
        ids = self.is_known.nonzero()[:, 0]
        if not len(ids):
            raise ValueError("this model is untrained, and knows no words yet")
        table, bias = embeddings[ids], self.bias[ids]
        return ids, lambda states: F.linear(self.transform(states), table, bias).float()
