"""A Recipe says how a network is optimised."""

from typing import Literal

from felsight.core.settings import Settings
from felsight.options.shared import Optimiser

_PLATEAU_PATIENCE = 3


class Recipe(Settings):
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float = 0.01
    optimiser: Optimiser = "muon"
    schedule: Literal["linear", "plateau", "constant"] = "linear"
    # The validation loss is taken after each epoch. "best" keeps the epoch where it was lowest.
    epochs: int = 20
    keep: Literal["last", "best"] = "last"
    # The last few epochs are also saved, as an ensemble.
    snapshots: int = 0
    # Train only the weights whose names begin with this.
    only: str = ""
    # Run the layers in bfloat16. Weights, losses and validation stay in single precision.
    half: bool = False
    seed: int = 0

    @property
    def epoch_ends(self) -> list[int]:
        return sorted({max(1, self.steps * (epoch + 1) // self.epochs) for epoch in range(self.epochs)})

    def rate(self, step: int, losses: list[float]) -> float:
        """Return the learning rate at a step, given the validation losses so far.

        "linear" warms up, holds, and falls to zero over the last 80%. "plateau" falls tenfold whenever
        the loss has not improved for more than three epochs.
        """
        if self.schedule == "linear":
            warm_up = (step + 1) / min(200, 0.03 * self.steps + 1)
            return self.learning_rate * min(1, warm_up, (1 - step / self.steps) / 0.8)
        if self.schedule == "constant":
            return self.learning_rate
        rate, best, stalled = self.learning_rate, float("inf"), 0
        for loss in losses:
            best, stalled = (loss, 0) if loss < best - 1e-8 else (best, stalled + 1)
            if stalled > _PLATEAU_PATIENCE:
                rate, stalled = rate / 10, 0
        return rate
