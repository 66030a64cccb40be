"""Operators that export badly, spelt out as matrix products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class PlainOperators(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        plain: dict[Any, Any] = {
            F.embedding_bag: _weighted_rows,  # would be a loop
            F.scaled_dot_product_attention: _attention,  # would have guards against NaN
            F.interpolate: _interpolate,  # would take a tenth of the vision tower's time
        }
        return plain.get(func, func)(*args, **kwargs or {})


def _weighted_rows(index: Tensor, table: Tensor, per_sample_weights: Tensor, **_: Any) -> Tensor:
    return (per_sample_weights[:, None] @ F.embedding(index, table))[:, 0]


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    logits = query * (scale or query.shape[-1] ** -0.5) @ key.mT
    if is_causal:
        places = torch.arange(key.shape[-2], device=key.device)
        attn_mask = places[:, None] >= places
    if attn_mask is not None:
        is_bias = attn_mask.is_floating_point()
        logits = logits + (attn_mask if is_bias else torch.where(attn_mask, 0.0, -torch.inf))
    return logits.softmax(-1) @ value


def _interpolate(grid: Tensor, size: Any = None, **options: Any) -> Tensor:
    """Position embeddings for another size. Resizing an identity matrix gives one axis's map."""
    if options.get("mode") != "bicubic" or not isinstance(size, tuple):
        return F.interpolate(grid, size, **options)
    rows, columns = (
        F.interpolate(torch.eye(old)[None, None], (new, old), **options)[0, 0]
        for old, new in zip(grid.shape[2:], size, strict=True)
    )
    tokens = grid.permute(0, 2, 3, 1)
    resized = columns @ (rows @ tokens.flatten(2)).unflatten(-1, tokens.shape[2:])
    return resized.permute(0, 3, 1, 2)
