"""Muon (Jordan et al., 2024), scaled to take AdamW's learning rates (Liu et al., 2025)."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from .sharding import like, whole


def orthogonalize(matrices: Tensor) -> Tensor:
    """Brings the singular values of (count, rows, columns) near 1, by five quintic Newton-Schulz iterations."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, stacks matrices of one shape and stays in fp32, which is far faster on a CPU."""

    def __init__(self, groups: list[dict[str, Any]], momentum: float) -> None:
        super().__init__(groups, {"momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
                    if not self.state[parameter]:
                        self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            for shape, parameters in by_shape.items():
                gradients = [parameter.grad for parameter in parameters]
                momenta = [self.state[parameter]["momentum"] for parameter in parameters]
                torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
                nesterov = whole(torch.stack(gradients).lerp_(torch.stack(momenta), group["momentum"])).flatten(2)
                updates = list(map(like, orthogonalize(nesterov).reshape(-1, *shape), parameters))
                torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(parameters, updates, alpha=-group["lr"] * 0.2 * max(nesterov.shape[1:]) ** 0.5)
