"""OWL-ViT (Minderer and others, 2022) as a frozen encoder, whose two towers are aligned already."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig, PreTrainedModel

MODEL_TYPE = "owlvit"
PROMPT, PROMPT_LENGTH = "a photo of", 3
PIECES = 3  # the most word pieces that stand for one of OWL-ViT's tokens


class Tokens(NamedTuple):
    """What the image tower knows of each patch, as (photos, tokens, ...).

    A token's logit for a query is `keys @ query + shifts`. Padding has a box of no size.
    objectness: the log-sum-exp of its logits for all the everyday names. best_names: the likeliest.
    """

    features: Tensor
    keys: Tensor
    shifts: Tensor
    boxes_cxcywh: Tensor
    objectness: Tensor
    best_names: Tensor

    @classmethod
    def unpack(cls, packed: Tensor, config: PreTrainedConfig) -> "Tokens":
        widths = config.vision_config.hidden_size, config.projection_dim, 1, 4, 1, 1
        return cls(*packed.split(widths, -1))


class Lexicon(nn.Module):
    """Fixed tables of words."""

    names: Tensor  # the text tower's queries for everyday names
    pieces: Tensor  # each of OWL-ViT's tokens in the text backbone's word pieces, padded with zeros
    prompt: Tensor  # the tokens of PROMPT

    def __init__(self, config: PreTrainedConfig, num_names: int) -> None:
        super().__init__()
        pieces = torch.empty(config.text_config.vocab_size, PIECES, dtype=torch.int32)
        self.register_buffer("names", torch.empty(num_names, config.projection_dim))
        self.register_buffer("pieces", pieces)
        self.register_buffer("prompt", torch.empty(PROMPT_LENGTH, dtype=torch.int32))

    def prompted(self, input_ids: Tensor) -> Tensor:
        """OWL-ViT learnt that a name is absent only from prompts, and judges it better in one."""
        prompt = self.prompt.to(input_ids.dtype).expand(input_ids.shape[0], -1)
        return torch.cat([input_ids[:, :1], prompt, input_ids[:, 1:]], 1)

    def respell(self, input_ids: Tensor, embeddings: nn.Module) -> Tensor:
        """Embed OWL-ViT's tokens for a BERT, so that one tokenizer serves both, token for token.

        A token that is several word pieces there gets the sum of their embeddings.
        """
        pieces = self.pieces[input_ids]
        vectors = embeddings(pieces)
        is_real = (pieces > 0).to(vectors.dtype)[..., None]
        return (vectors * is_real).sum(-2) / is_real.sum(-2).clamp(min=1).sqrt()


def owl_vit_class() -> type[PreTrainedModel]:
    from transformers import OwlViTForObjectDetection  # late, since the grid has no use for it

    return OwlViTForObjectDetection


@torch.no_grad()
def embed_patches(owl: PreTrainedModel, pixel_values: Tensor, names: Tensor) -> Tensor:
    """Return the fields of `Tokens` side by side, so that a cache holds them as one array."""
    dtype = owl.layer_norm.weight.dtype  # `owl.dtype` fails on `DataParallel`'s replicas
    grid = owl.image_embedder(pixel_values.to(dtype), interpolate_pos_encoding=True)[0]
    features, head = grid.flatten(1, 2), owl.class_head
    scales = F.elu(head.logit_scale(features)) + 1
    keys = F.normalize(head.dense0(features), dim=-1) * scales
    bias = owl.compute_box_bias(*grid.shape[1:3]).to(grid.device)
    boxes_cxcywh = (owl.box_head(features).float() + bias).sigmoid()
    shifts = head.logit_shift(features) * scales
    logits = (keys @ names.T).float() + shifts
    naming = logits.logsumexp(-1, keepdim=True), logits.argmax(-1, keepdim=True)
    parts = features, keys, shifts, boxes_cxcywh, *naming
    return torch.cat([part.float() for part in parts], -1)
