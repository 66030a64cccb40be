"""Where a token is: DETR's sine encoding, and iRPE's buckets."""

import math

import torch
from torch import Tensor

# iRPE's piecewise function gives offsets of 0, 1, 2 to 3, and 4 or more a bucket each.
ALPHA, BETA, GAMMA = 1.9, 3.8, 15.2
REACH = int(BETA)
NUM_BUCKETS = (2 * REACH + 1) ** 2


def bucket(offsets: Tensor) -> Tensor:
    """iRPE's piecewise function: near offsets stay apart, and far ones share a bucket."""
    size = offsets.abs().float()
    far = ALPHA + (BETA - ALPHA) * (size / ALPHA).log() / math.log(GAMMA / ALPHA)
    return (offsets.sign() * torch.where(size <= ALPHA, size, far).round().clamp(max=BETA)).long()


def pair_buckets(down: Tensor, across: Tensor) -> Tensor:
    """iRPE's product method: one number for the buckets of both offsets."""
    return (bucket(down) + REACH) * (2 * REACH + 1) + bucket(across) + REACH


def sine_positions(grid_size: int, size: int, device: torch.device) -> Tensor:
    """DETR's encoding of each cell, shape (cells, size): the row's channels, then the column's."""
    place = torch.arange(1, grid_size + 1, device=device) * (2 * math.pi / grid_size)
    frequency = 10_000 ** -(torch.arange(0, size // 2, 2, device=device) / (size // 2))
    angle = place[:, None] * frequency
    line = torch.stack([angle.sin(), angle.cos()], -1).flatten(1)
    return torch.cat([line.repeat_interleave(grid_size, 0), line.repeat(grid_size, 1)], -1)
