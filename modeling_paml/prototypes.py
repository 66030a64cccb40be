"""Multiple-neighbour prototype discovering and inheriting (section 3.3)."""

from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F
from transformers import initialization as init

from .configuration_paml import PamlConfig
from .layers import affine_matrix

SMOOTHING = 1e-5  # ε of Algorithm 1
DEAD = 1e-3  # a prototype with a smaller cluster than this is seeded again
MIN_TEMPERATURE = 1e-2


class Neighbours(NamedTuple):
    """Each token's nearest prototypes and their weights, both (..., k)."""

    indices: Tensor
    weights: Tensor


class PrototypeBank(nn.Module):
    """Algorithm 1. The prototypes follow the tokens by moving averages, and get no gradient."""

    prototypes: Tensor  # E
    cluster_sizes: Tensor  # S
    cluster_sums: Tensor  # C

    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        count, size = config.num_prototypes, config.prototype_size
        self.num_neighbours = config.num_neighbours
        self.update_rate = config.prototype_update_rate
        self.temperature = nn.Parameter(torch.empty(()))
        self.register_buffer("prototypes", torch.empty(count, size))
        self.register_buffer("cluster_sizes", torch.empty(count))
        self.register_buffer("cluster_sums", torch.empty(count, size))

    def init_own_weights(self) -> None:
        init.ones_(self.temperature)
        for buffer in self.buffers():
            init.zeros_(buffer)

    def forward(
        self, tokens: Tensor, mask: Tensor | None, factors: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Neighbours]:
        """Replace each of `tokens` (..., size) with a mix of its nearest prototypes.

        Padding, where `mask` is false, never enters the bank. Freezing τ freezes the bank, so
        that an adapter which is trained elsewhere in the model can be saved without it.

        factors: a narrow matrix and a wide one, whose product is the tokens. The search then
            costs only the narrow one's width.
        """
        learns = self.training and self.temperature.requires_grad
        with torch.autocast(tokens.device.type, enabled=False):
            points = tokens.detach().flatten(0, -2).float()
            real = slice(None) if mask is None else mask.flatten()
            if learns:
                self.seed_dead_prototypes(points[real])
            index, weight = self.nearest(*factors or [points])
            if learns:
                self.update(points[real], Neighbours(index[real], weight[real]))
            table = self.prototypes.to(torch.float32, copy=learns)  # the next pass changes it
            mixed = F.embedding_bag(index, table, per_sample_weights=weight, mode="sum")  # line 12

        # Line 13, written so that the weights keep their gradient and τ learns.
        mixed = mixed.view_as(tokens).to(tokens.dtype) + (tokens - tokens.detach())
        shape = (*tokens.shape[:-1], -1)
        return mixed, Neighbours(index.view(shape), weight.detach().view(shape))

    def nearest(self, points: Tensor, widen: Tensor | None = None) -> Neighbours:
        """Lines 1-3. ‖X‖² is left out, since it changes neither the order nor the softmax."""
        prototypes = self.prototypes.float()
        table = prototypes.T if widen is None else widen @ prototypes.T
        closeness = torch.addmm(-prototypes.square().sum(-1), points, table, alpha=2)
        closeness, index = closeness.topk(self.num_neighbours)
        # Squared distances grow with the width. Unscaled, one neighbour could take all the weight.
        scale = prototypes.shape[1] ** 0.5
        temperature = self.temperature.float().clamp(min=MIN_TEMPERATURE) * scale
        return Neighbours(index, (closeness / temperature).softmax(-1))

    @torch.no_grad()
    def update(self, points: Tensor, neighbours: Neighbours) -> None:
        """Lines 5-10, over the tokens of all processes."""
        index, weight = neighbours
        sizes = points.new_zeros(self.cluster_sizes.shape)
        sizes.index_add_(0, index.flatten(), weight.flatten())
        chosen, order = index.flatten().sort(stable=True)  # each prototype's tokens are a bag
        starts = torch.searchsorted(chosen, torch.arange(len(sizes), device=chosen.device))
        tokens, shares = order // self.num_neighbours, weight.flatten()[order]
        sums = F.embedding_bag(tokens, points, starts, mode="sum", per_sample_weights=shares)
        sizes, sums = _sum_over_processes(sizes), _sum_over_processes(sums)
        if not sums.isfinite().all():
            return
        sizes = self.cluster_sizes.float().lerp(sizes, self.update_rate)
        sums = self.cluster_sums.float().lerp(sums, self.update_rate)
        total = sizes.sum()
        sizes = (sizes + SMOOTHING) / (total + len(sizes) * SMOOTHING) * total
        self.cluster_sizes.copy_(sizes)
        self.cluster_sums.copy_(sums)
        self.prototypes.copy_(sums / sizes[:, None])

    @torch.no_grad()
    def seed_dead_prototypes(self, points: Tensor) -> None:
        """Move unused prototypes, which at first is all of them, onto evenly spaced tokens."""
        dead = (self.cluster_sizes < DEAD).nonzero()[:, 0]
        if not len(dead):
            return
        start, total = _place_among_processes(len(points), points.device)
        dead = dead[:total]
        chosen = torch.arange(len(dead), device=points.device) * total // len(dead) - start
        mine = (chosen >= 0) & (chosen < len(points))
        seeds = points.new_zeros(len(dead), points.shape[-1])
        seeds[mine] = points[chosen[mine]]
        seeds = _sum_over_processes(seeds)
        if seeds.isfinite().all():
            self.prototypes[dead] = self.cluster_sums[dead] = seeds.to(self.prototypes.dtype)
            self.cluster_sizes[dead] = 1


class PrototypeInheritance(nn.Module):
    """Blend each token with its prototypes (Eq. 9-10). A 1 x 1 convolution is a linear layer."""

    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        self.expand = nn.Linear(config.hidden_size, config.prototype_size)
        self.bank = PrototypeBank(config)
        self.gate = nn.Linear(2 * config.prototype_size, 2)
        # The result is only ever attention's keys, where a bias has no effect.
        self.contract = nn.Linear(config.prototype_size, config.hidden_size, bias=False)

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Neighbours]:
        own = self.expand(features)
        inherited, neighbours = self.bank(own, mask, self.factor(features, own))
        shares = self.gate(torch.cat([inherited, own], -1)).softmax(-1)  # Eq. 9
        blend = torch.addcmul(inherited * shares[..., :1], own, shares[..., 1:])
        return self.contract(blend), neighbours  # Eq. 10

    def factor(self, features: Tensor, own: Tensor) -> tuple[Tensor, Tensor] | None:
        """Write `own` as [features, 1] times a matrix, where that saves time and no precision."""
        size = features.shape[-1]
        if self.training or own.shape[-1] <= size or own.dtype != torch.float32:
            return None
        narrow = F.pad(features.flatten(0, -2), (0, 1), value=1)
        return narrow.detach(), affine_matrix(self.expand, size, own).detach()


class NoPrototypes(nn.Module):
    """The ablation of Tables 6 and 7: f_disv goes on as it is, and has no neighbours."""

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, tuple[None, None]]:
        return features, (None, None)


def _sum_over_processes(values: Tensor) -> Tensor:
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(values)
    return values


def _place_among_processes(count: int, device: torch.device) -> tuple[int, int]:
    """Return how many tokens the earlier processes hold, and how many all of them do."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return 0, count
    counts = torch.zeros(distributed.get_world_size(), dtype=torch.long, device=device)
    counts[distributed.get_rank()] = count
    distributed.all_reduce(counts)
    return int(counts[: distributed.get_rank()].sum()), int(counts.sum())
