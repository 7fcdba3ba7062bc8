"""Muon is descent with momentum, whose matrix-shaped updates are made orthogonal.

PyTorch's own version works in bfloat16, which most CPUs emulate slowly, and takes no convolutions.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


def orthogonal(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 with a quintic Newton-Schulz iteration."""
    tall = matrix.shape[0] > matrix.shape[1]
    wide = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide.T if tall else wide


class Muon(torch.optim.Optimizer):
    """Updates are sized like Adam's, so that one learning rate serves both."""

    def __init__(self, weights: Iterable[nn.Parameter], lr: Tensor, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            shrinking = 1 - group["lr"] * group["weight_decay"]
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                velocity = self.state[weight]["velocity"]
                velocity.lerp_(weight.grad, 1 - group["momentum"])
                update = orthogonal(weight.grad.lerp(velocity, group["momentum"]).flatten(1))
                weight.mul_(shrinking)
                weight.addcmul_(
                    update.reshape(weight.shape), group["lr"], value=-0.2 * max(update.shape) ** 0.5
                )
