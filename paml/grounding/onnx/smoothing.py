"""SmoothQuant (Xiao and others, 2023), for a detector's vision tower. It changes no result.

A few channels of each layer norm are thirty times the rest, and would take all of int8's range.
They are scaled down there, and up in the weights that read them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from modeling_paml.detector import Detector

MIGRATION = 0.5  # its α


@torch.no_grad()
def smooth(detector: Detector, run: Callable[[], Any]) -> dict[str, Tensor]:
    """Change the weights, and return each one's factor by its name. `run` shows the channels."""
    readers = {norm: own for layer in detector.vision_layers() for norm, own in layer.items()}
    peaks: dict[Any, Tensor] = {}
    factors: dict[Any, Tensor] = {}

    def note(norm: nn.Module, _: Any, output: Tensor) -> None:
        peaks[norm] = output.abs().flatten(0, -2).amax(0)

    hooks = [norm.register_forward_hook(note) for norm in readers]
    run()
    for hook, (norm, linears) in zip(hooks, readers.items(), strict=True):
        hook.remove()
        weights: list[Any] = [linear.weight for linear in linears]
        peak = peaks[norm].clamp(min=peaks[norm].median())  # other photos wake the quiet channels
        weight_peak = torch.cat(weights).abs().amax(0)
        scale = peak**MIGRATION / weight_peak.clamp(min=1e-3) ** (1 - MIGRATION)
        factors |= dict.fromkeys(norm.parameters(), 1 / scale) | dict.fromkeys(weights, scale)
    for weight, factor in factors.items():
        weight *= factor
    return {name: factors[w] for name, w in detector.network.named_parameters() if w in factors}
