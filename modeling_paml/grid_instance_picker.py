"""One object out of several that fit a phrase. The paper has no such step.

Where two dogs fit equally well, attention spreads over both, and the box lands between them or
around them. So the best cell becomes a seed, and the map is redrawn for the seed's object alone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .attention import per_phrase
from .boxes import grid_side
from .grid_dense_map import DenseMap
from .grid_encoder import Encoding

NUM_HEADS = 4  # ways in which a cell can resemble the seed
CHANNELS = 16
PLACES = 4  # x, y, x² and y², from the seed


class InstancePicker(nn.Module):
    """Its two last layers start at zero, so it can be added to a trained model."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.appearance = nn.Linear(size, size, bias=False)
        self.seed = nn.Linear(2 * size, size)
        self.seed_query = nn.Linear(size, size + CHANNELS)
        self.near = nn.Conv2d(NUM_HEADS + PLACES + 2, CHANNELS, 3, padding=1)
        self.far = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=2, dilation=2)
        self.shape = nn.Parameter(torch.empty(PLACES + 1, size))
        self.output = nn.Parameter(torch.empty(CHANNELS))

    def init_own_weights(self) -> None:
        init.zeros_(self.shape)
        init.zeros_(self.output)

    def forward(self, logits: Tensor, focused: Tensor, encoding: Encoding) -> DenseMap:
        appearance = per_phrase(self.appearance(encoding.photo_image), encoding.photo_index)
        return DenseMap(logits, *self.redraw(logits, focused, appearance, encoding.image_mask))

    def redraw(
        self, dense_map: Tensor, focused: Tensor, appearance: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the new map and the one-hot seed, each (phrases, cells) like `dense_map`.

        focused, appearance: f_disv, and a projection of f_v, each (phrases, cells, hidden).
        """
        ranking = dense_map if mask is None else dense_map.masked_fill(~mask, -torch.inf)
        cells = torch.arange(dense_map.shape[1], device=dense_map.device)
        chosen = ranking.argmax(-1, keepdim=True)
        seed = (cells == chosen).to(focused.dtype)
        own = (seed[:, None] @ appearance)[:, 0]
        state = F.gelu(self.seed(torch.cat([(seed[:, None] @ focused)[:, 0], own], -1)))
        change, bias = self.seed_query(state).split([appearance.shape[-1], CHANNELS], -1)

        queries = F.normalize((own + change / 4).unflatten(-1, (NUM_HEADS, -1)), dim=-1)
        keys = appearance.unflatten(-1, (NUM_HEADS, -1))
        similarity = torch.einsum("phd,pchd->phc", queries, keys) / keys.shape[-1] ** 0.5
        side = grid_side(dense_map.shape[1])
        x, y = (cells % side - chosen % side), (cells // side - chosen // side)
        x, y = x * (4 / side), y * (4 / side)
        places = torch.stack([x, y, x * x / 2, y * y / 2], 1).to(appearance.dtype)
        drop = dense_map - ranking.amax(-1, keepdim=True)
        strength = torch.stack([dense_map, drop], 1).detach() / 3

        features = torch.cat([similarity, places, strength], 1).to(appearance.dtype)
        features = features if mask is None else features * mask[:, None]
        hidden = F.gelu(self.near(features.unflatten(-1, (side, side))) + bias[..., None, None])
        hidden = (hidden + F.gelu(self.far(hidden))).flatten(2)
        weights = state @ self.shape.T
        outline = (weights[:, None, :PLACES] @ places)[:, 0] + weights[:, PLACES:]
        return dense_map + 4 * (self.output @ hidden).float() + outline.float(), seed
