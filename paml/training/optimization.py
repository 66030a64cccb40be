"""The optimizer's groups, and the learning rate of each at each step."""

import math

import torch
from torch import nn
from transformers import PreTrainedModel

from ..core.errors import PamlError
from .muon import MuonWithAdamW
from .recipe import NetworkRecipe, Recipe


def make_optimizer(
    model: PreTrainedModel, recipe: Recipe, bf16: bool = False, idle: tuple[str, ...] = ()
) -> torch.optim.AdamW:
    """Group the parameters by rate and by decay. Freeze the `idle` parts, and any with no rate."""
    rates = recipe.learning_rates
    groups: dict[tuple[str, bool, bool], list[nn.Parameter]] = {}
    tables = _irpe_tables(model) if "irpe" in rates else {}
    if tables:  # at such a rate, decay would wipe them out
        groups["irpe", False, False] = list(tables.values())
    for name, parameter in model.named_parameters():
        if name in tables:
            continue
        part = "head"
        if name.startswith((*model.backbone_keys, *model.fusion_keys)):
            part = "fusion" if name.startswith(model.fusion_keys) else "backbones"
        parameter.requires_grad_(rates[part] > 0 and not name.startswith(idle))
        if parameter.requires_grad:
            is_hidden = parameter.ndim == 2 and min(parameter.shape) >= 16 and part != "backbones"
            kind = part, parameter.ndim > 1, recipe.muon and is_hidden
            groups.setdefault(kind, []).append(parameter)
    settings = [
        {
            "params": parameters,
            "part": part,
            "muon": muon,
            "peak_lr": rates[part],
            "weight_decay": recipe.weight_decay if decays else 0.0,
        }
        for (part, decays, muon), parameters in groups.items()
    ]
    if not recipe.muon:
        return torch.optim.AdamW(settings, fused=True)
    optimizer = MuonWithAdamW(settings, foreach=True)
    optimizer.precision = torch.bfloat16 if bf16 else torch.float32
    return optimizer


def _irpe_tables(model: PreTrainedModel) -> dict[str, nn.Parameter]:
    """iRPE's tables start at zero and act at a size near 1, far beyond a short run's steps."""
    keys = getattr(model, "irpe_keys", ())
    if not (tables := {n: p for n, p in model.named_parameters() if n.startswith(keys)}):
        raise PamlError("irpe_lr_multiplier is for a captioner whose position_encoding is irpe")
    return tables


def rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """The share of the peak learning rate at a step, counted from 0."""
    warm = min(1.0, (step + 1) / max(1.0, recipe.warmup_ratio * total_steps))
    if recipe.schedule == "step":
        return warm * (0.1 if _has_reached(recipe.drop_epoch, recipe, step, total_steps) else 1.0)
    if recipe.schedule == "linear":
        return warm * (1 - step / total_steps)
    return warm * (1 + math.cos(math.pi * step / total_steps)) / 2


def apply_schedule(
    optimizer: torch.optim.Optimizer, recipe: Recipe, step: int, total_steps: int
) -> None:
    """Set the learning rates, and in the frozen first epochs drop the encoder's gradients.

    This stands in for a scheduler, which would have state, and step once for each process.
    """
    frozen_epochs = recipe.frozen_epochs if isinstance(recipe, NetworkRecipe) else 0
    frozen = not _has_reached(frozen_epochs, recipe, step, total_steps)
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * rate_factor(recipe, step, total_steps)
        if frozen and group["part"] in ("backbones", "fusion"):
            for parameter in group["params"]:
                parameter.grad = None


def _has_reached(epoch: int, recipe: Recipe, step: int, total_steps: int) -> bool:
    """Epochs count as shares of the run, so that `max_steps` keeps the schedule's shape."""
    return step * recipe.epochs >= epoch * total_steps
