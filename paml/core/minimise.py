"""Small smooth problems, such as a logistic regression, solved by L-BFGS."""

from collections.abc import Callable

import torch
from torch import Tensor


@torch.enable_grad()
def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int) -> Tensor:
    point = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([point], max_iter=steps, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        (value := loss(point)).backward()
        return value

    optimizer.step(step)
    return point.detach()
