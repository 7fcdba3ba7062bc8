"""Random numbers made on a device."""

import numpy as np
import torch
from torch import Tensor

from felsight.core.arrays import Array

Value = Tensor | float


class Draws:
    """Seeded from a NumPy generator, so that one seed decides a whole run."""

    def __init__(self, rng: np.random.Generator, device: str) -> None:
        self.device = torch.device(device)
        self._generator = torch.Generator(self.device).manual_seed(int(rng.integers(1 << 62)))

    def tensor(self, values: Array) -> Tensor:
        """On the device, with floats in single precision."""
        return torch.tensor(
            values, dtype=torch.float32 if values.dtype.kind == "f" else None, device=self.device
        )

    def steps(self, count: int) -> Tensor:
        return torch.arange(count, dtype=torch.float32, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device)

    def log_uniform(self, low: float, high: Value, *shape: int) -> Tensor:
        return low * (high / low) ** self.uniform(*shape)

    def often(self, probability: float, usual: Value, otherwise: Tensor) -> Tensor:
        return torch.where(self.uniform(*otherwise.shape) < probability, usual, otherwise)

    def poisson(self, means: Tensor) -> Tensor:
        return torch.poisson(means, self._generator)

    def gamma(self, shapes: Tensor) -> Tensor:
        # The public distribution takes no generator.
        return torch._standard_gamma(shapes.contiguous(), self._generator)
