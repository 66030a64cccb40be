"""Muon (Jordan and others, 2024) for some groups, and AdamW for the rest, as one optimizer.

torch has a Muon, but it always works in bf16, which is many times slower on most CPUs.
"""

from collections import defaultdict

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.7750, 2.0315)


class MuonWithAdamW(torch.optim.AdamW):
    """In a group with `muon` set, each matrix moves along its orthogonalised momentum."""

    precision = torch.float32  # of the orthogonalisation

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group["muon"]):
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    by_shape[matrix.shape].append(matrix)
            for shape, matrices in by_shape.items():
                momenta = torch.stack(list(map(self._look_ahead, matrices)))
                directions = orthogonalise(momenta.to(self.precision))
                for matrix, direction in zip(matrices, directions, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    # Scaled to the size of AdamW's steps, so that one rate serves both.
                    matrix.sub_(direction, alpha=group["lr"] * 0.2 * max(shape) ** 0.5)
                    matrix.grad = None  # AdamW passes over what has no gradient
        super().step()

    def _look_ahead(self, matrix: Tensor) -> Tensor:
        """Nesterov's momentum."""
        state, gradient = self.state[matrix], matrix.grad
        assert gradient is not None
        if not state:  # AdamW looks for a step in each state that it loads
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring all singular values of each matrix near 1, by five Newton-Schulz steps."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
