"""Groups of shots that each get a contrast of their own."""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError

MOST_GROUPS = 500


@dataclass(frozen=True)
class Grouping:
    """Which per-shot value sorts the shots into groups, and the multiple that it is rounded to."""

    name: str | None = None
    step: float | None = None

    def __call__(self, batch: Batch) -> FloatArray:
        """Each shot's group."""
        if not self.name:
            return np.zeros(len(batch))
        values = batch.values[self.name].astype(float)
        if self.step:
            values = np.rint(values / self.step) * self.step
        unique, back = np.unique(values, return_inverse=True)
        check_groups(len(unique))
        # Rounded, so that a value stored in single precision is the one that was typed.
        digits = 7 if batch.values[self.name].dtype == np.float32 else 13
        rounded = np.array([f"{value:.{digits}g}" for value in unique], float)
        # Adding zero turns −0 into 0.
        return rounded[back] + 0.0


def check_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(
            f"The shots fall into more than {MOST_GROUPS} groups. Round their values with --group-step."
        )
