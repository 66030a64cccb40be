"""A faster matrix product for frozen towers on AMD's CPUs.

PyTorch leaves `nn.Linear` to MKL, which does not use AVX-512 there. oneDNN does, at twice the rate.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


def cpu_features() -> Mapping[str, Any]:
    """Empty where torch is too old to tell."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def prefers_onednn() -> bool:
    features = cpu_features()
    is_amd = str(features.get("cpu_name")).startswith("AMD")
    return is_amd and bool(features.get("avx512_f")) and torch.backends.mkldnn.is_available()


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_plain = input.is_cpu and input.dtype == self.weight.dtype == torch.float32
        is_watched = torch.is_grad_enabled() or torch.compiler.is_compiling()
        if not is_plain or is_watched or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        return super().forward(input.to_mkldnn()).to_dense()


def with_onednn(network: Network) -> Network:
    """The same network, whose linear layers use oneDNN in inference where that is faster."""
    for module in network.modules() if prefers_onednn() else ():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear
    return network
