"""Choose which detectors fail in a simulated shot, and set failed detectors to zero."""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled


def most_failed(tubes: int) -> int:
    """Return how many failures a ring's model is trained to rebuild."""
    return min(5, tubes // 3)


def without_failed(images: FloatArray, failed: Array) -> FloatArray:
    """Return a copy in single precision, with 0 in the tubes where `failed` (shot, detector) is not 0."""
    healthy = np.array(images, np.float32, order="C")
    shots, tubes = np.nonzero(failed)
    healthy[shots, :, tubes] = 0
    return healthy


@compiled
def draw_failures(rng: np.random.Generator, counts: IntArray, tubes: int, related: float) -> BoolArray:
    """Fail `counts[shot]` detectors, as (shot, detector).

    After the first, each is with probability `related` (the paper's ξ) the neighbour or the opposite of a
    failed one, if there is such a detector left. Otherwise it is any healthy one.
    """
    failed = np.zeros((len(counts), tubes), np.bool_)
    for shot in range(len(counts)):
        row = failed[shot]
        for _ in range(counts[shot]):
            uniform = rng.random()
            if uniform < related / 2:
                choices = np.flatnonzero((np.roll(row, 1) | np.roll(row, -1)) & ~row)
            else:
                choices = np.flatnonzero(np.roll(row, tubes // 2) & ~row)
            if uniform >= related or len(choices) == 0:
                choices = np.flatnonzero(~row)
            row[choices[int(rng.random() * len(choices))]] = True
    return failed


@dataclass(frozen=True)
class Scenario:
    """A Scenario has `fewest` to `most` failures, placed at random or in one of the paper's patterns."""

    fewest: int
    most: int
    related: float = 0.0
    # The second failure lies this many detectors from the first.
    apart: int = 0
    # These detectors, numbered from 1, and no others.
    fixed: tuple[int, ...] = ()

    def draw(self, rng: np.random.Generator, shots: int, tubes: int) -> BoolArray:
        if self.fixed:
            return np.tile(np.isin(np.arange(1, tubes + 1), self.fixed), (shots, 1))
        if self.apart:
            first = draw_failures(rng, np.ones(shots, np.int64), tubes, 0.0)
            return first | np.roll(first, self.apart, axis=1)
        return draw_failures(rng, rng.integers(self.fewest, self.most + 1, shots), tubes, float(self.related))


# What the paper's models are trained on, and "0-5" for ours.
REGIMES = {
    "0-5": Scenario(0, 5),
    "1tof": Scenario(1, 1),
    "2tof": Scenario(2, 2),
    "3tof": Scenario(3, 3),
    "general": Scenario(1, 3),
    "spec": Scenario(2, 2, fixed=(8, 13)),
    "1-4": Scenario(1, 4),
    "1-5": Scenario(1, 5),
}

# The columns of the paper's Tables 3 to 10.
SCENARIOS = {
    "0": Scenario(0, 0),
    "1": Scenario(1, 1),
    "2": Scenario(2, 2),
    "3": Scenario(3, 3),
    "1-3": Scenario(1, 3, related=1),
    "neighbours": Scenario(2, 2, apart=1),
    "opposite": Scenario(2, 2, apart=8),
    "8,13": REGIMES["spec"],
    "4": Scenario(4, 4),
    "5": Scenario(5, 5),
    "1-4": Scenario(1, 4, related=1),
    "1-5": Scenario(1, 5, related=1),
}
