"""The parts of Figure 1 that are the same on a grid and on candidates."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoModel, PreTrainedConfig
from transformers import initialization as init

from .attention import SingleQueryAttention
from .configuration_paml import PamlConfig

MIN_WIDTH = 1e-2  # keeps σ and b from crossing zero


def new_backbone(config: PreTrainedConfig) -> Any:
    return AutoModel.from_config(config, **without_pooler(config))


def without_pooler(config: PreTrainedConfig) -> dict[str, bool]:
    """The arguments that leave out a backbone's pooler, which would never get a gradient."""
    arguments = inspect.signature(MODEL_MAPPING[type(config)].__init__).parameters
    return {"add_pooling_layer": False} if "add_pooling_layer" in arguments else {}


def affine_matrix(layer: nn.Module, size: int, like: Tensor) -> Tensor:
    """The matrix that takes [x, 1] to `layer(x)`, for an x of `size` numbers.

    It comes from the layer's outputs, since an adapter leaves the weights as they were.
    """
    basis = torch.eye(size + 1, size, device=like.device, dtype=like.dtype)
    weight, bias = layer(basis).split(size)
    return torch.cat([weight - bias, bias])


class Relevance(nn.Module):
    """Weigh each image token by how well it matches the phrase (Eq. 3-5)."""

    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        self.use_printed_gaussian = config.use_printed_gaussian
        learns_balance = config.use_gaussian and config.use_laplacian and config.learn_balance
        self.sigma = nn.Parameter(torch.empty(())) if config.use_gaussian else None
        self.spread = nn.Parameter(torch.empty(())) if config.use_laplacian else None  # b
        self.balance = nn.Parameter(torch.empty(())) if learns_balance else None  # λ

    def init_own_weights(self) -> None:
        for name, parameter in self.named_parameters():
            init.constant_(parameter, {"sigma": 0.5, "spread": 1.0, "balance": 0.5}[name])

    def forward(self, similarity: Tensor) -> Tensor:
        """similarity: cosine in [-1, 1], shape (phrases, tokens)."""
        gap = 1 - similarity
        curves = []
        if self.sigma is not None:
            distance = 1 - similarity.square() if self.use_printed_gaussian else gap.square()
            curves.append(torch.exp(-distance / (2 * self.sigma.clamp(min=MIN_WIDTH).square())))
        if self.spread is not None:
            curves.append(torch.exp(-gap.abs() / self.spread.clamp(min=MIN_WIDTH)))
        if len(curves) < 2:
            return curves[0] if curves else similarity
        gaussian, laplacian = curves
        balance = 0.5 if self.balance is None else self.balance
        return balance * gaussian + (1 - balance) * laplacian


class NoDiscriminativeEncoder(nn.Module):
    """The ablation of Tables 6 and 7: f_v goes on as it is, and there is no similarity."""

    def forward(self, encoding: Any) -> tuple[Tensor, None]:
        return encoding.image, None


class DecoderStage(nn.Module):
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
        self, query: Tensor, keys: Tensor, encoding: Any, mask: Tensor | None, prior: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the next query, and its attention. `encoding` has f_l, and f_v as the values."""
        text, _ = self.text_attention(query, encoding.text, encoding.text, encoding.text_mask)
        text = self.text_norm(text)  # Eq. 11
        seen, attention = self.image_attention(text, keys, encoding.image, mask, prior)
        query = self.query_norm(query + self.image_norm(seen))  # Eq. 12-13
        return self.output_norm(query + self.feed_forward(query)), attention  # Eq. 14


class MultiStageDecoder(nn.Module):
    """Section 3.4's stages and first query. Each network adds its own prediction head."""

    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        num_stages = config.num_stages if config.use_multi_stage_decoder else 1
        self.first_query = nn.Parameter(torch.empty(config.hidden_size))
        self.stages = nn.ModuleList(DecoderStage(config) for _ in range(num_stages))

    def init_own_weights(self) -> None:
        init.zeros_(self.first_query)


class Correction(nn.Linear):
    """A linear layer that starts at zero, so that what it is added to starts unchanged."""

    def init_own_weights(self) -> None:
        init.zeros_(self.weight)
        init.zeros_(self.bias)


class Calibrated(nn.Module):
    """A part that gives scores, which the paper does not have."""

    calibration: Tensor  # a scale and a shift of the logits, fitted on validation rows

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("calibration", torch.empty(2))

    def init_own_weights(self) -> None:
        init.copy_(self.calibration, torch.tensor([1.0, 0.0]))

    def probability(self, logits: Tensor) -> Tensor:
        scale, shift = self.calibration.float()
        return (scale * logits.detach() + shift).sigmoid()

    def logit_of(self, probability: float) -> Tensor:
        scale, shift = self.calibration.float()
        return (scale.new_tensor(probability).logit(1e-6) - shift) / scale
