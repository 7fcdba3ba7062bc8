"""The photons in a cell of speckle with this mean and contrast β: a negative binomial of 1 / β modes.

scipy.stats has it too, but takes longer to import than a small job does to run.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, gammaln, xlogy

from felsight.core.arrays import BoolArray, FloatArray


def probability(counts: ArrayLike, mean: ArrayLike, beta: ArrayLike) -> FloatArray:
    modes, crowding = np.divide(1, beta), np.multiply(mean, beta)
    ways = gammaln(counts + modes) - gammaln(modes) - gammaln(np.add(counts, 1))
    return np.exp(ways + xlogy(counts, crowding) - (counts + modes) * np.log1p(crowding))


def _first_count(is_reached: Callable[[FloatArray], BoolArray], start: FloatArray) -> FloatArray:
    """The least count at which a condition holds, that then holds for all larger ones. By bisection."""
    low, high = np.full(start.shape, -1.0), np.ceil(start) + 1
    while not (reached := is_reached(high) | ~np.isfinite(high)).all():
        high = np.where(reached, high, 4 * high)
    for _ in range(int(np.log2(np.max(high, initial=1, where=np.isfinite(high)) + 1)) + 1):
        middle = np.ceil((low + high) / 2)
        reached = is_reached(middle)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def upper_limit(chance: float, mean: ArrayLike, beta: ArrayLike) -> FloatArray:
    """The least count that is passed with no more than this chance."""
    modes, crowding = np.divide(1, beta), np.multiply(mean, beta)
    return _first_count(
        lambda k: betainc(k + 1, modes, crowding / (1 + crowding)) <= chance, crowding * modes
    )


def lower_limit(chance: float, mean: ArrayLike, beta: ArrayLike) -> FloatArray:
    """The least count that, with those under it, has at least this chance."""
    modes, crowding = np.divide(1, beta), np.multiply(mean, beta)
    return _first_count(lambda k: betainc(modes, k + 1, 1 / (1 + crowding)) >= chance, crowding * modes)
