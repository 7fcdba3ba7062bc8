"""Photon pairs over those that light without speckle would give.

With shares p and frame totals T, pairs / (Σ T(T − 1) Σ pp') estimates (1 + β ρ) / (1 + β S Σ p²). Here ρ is
the correlation coefficient at that lag, and S the number of cells in a speckle. Conditioning on T removes
the bias that a per-frame mean adds at low counts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.xpfs.visibility.lags import BANDS, SAME, Lags
from felsight.xpfs.visibility.pair_sums import PairSums

# With fewer pairs expected than this, β would be noise with an error bar that does not hold either.
_FEWEST_PAIRS = 1.0
# With fewer frames of weight, or fewer pairs, their scatter may be much too small by chance.
_FEW_FRAMES, _FEW_PAIRS = 30, 100
# A region that is hardly larger than a speckle shows part of its contrast. This limits what is made up for.
_LARGEST_SPECKLE_SHARE, _LEAST_LEVERAGE = 0.3, 0.05


@dataclass(frozen=True)
class Chance:
    """By region, what turns T(T − 1) into the pairs that chance gives."""

    lags: Lags
    # (region, lag): Σpp'.
    products: FloatArray
    # Σp² of the rough shares, in which the pairs lost to cuts were counted.
    rough_squares: FloatArray

    @property
    def same(self) -> FloatArray:
        return self.products[:, 0]

    @cached_property
    def in_bands(self) -> FloatArray:
        return self.products @ self.lags.to_bands

    @cached_property
    def band_means(self) -> FloatArray:
        return self.lags.band_means(self.products)

    @cached_property
    def counted_share(self) -> FloatArray:
        """(region, band): a weighted band is as noisy as this many plain pairs for each of its own."""
        return self.in_bands / np.maximum(self.products @ self.lags.to_bands**2, 1e-300)

    def expected(self, chance: FloatArray, lost: FloatArray, products: FloatArray) -> FloatArray:
        return (chance[..., None] * products - lost * (self.same / self.rough_squares)[:, None]).clip(0)

    def speckle_share(self, correlation: FloatArray) -> FloatArray:
        """S Σp², by region."""
        return np.minimum(self.products @ correlation, np.maximum(self.same, _LARGEST_SPECKLE_SHARE))


def quotient(pairs: FloatArray, expected: FloatArray) -> FloatArray:
    return np.where(expected > 0, pairs / np.maximum(expected, 1e-300), 1)


def leverage(
    ratio: FloatArray, speckle_share: FloatArray | float, slope: FloatArray | float = 1
) -> FloatArray:
    """What undoes the conditioning on the frames' totals, and a `slope` of the ratio with β."""
    return 1 / np.maximum(slope - ratio * speckle_share, _LEAST_LEVERAGE)


@dataclass(frozen=True)
class Ratios:
    """Of sums whose last leading axis is the region."""

    sums: PairSums
    chance: Chance

    @cached_property
    def expected(self) -> FloatArray:
        return self.chance.expected(self.sums.chance, self.sums.lost, self.chance.in_bands)

    @cached_property
    def values(self) -> FloatArray:
        return quotient(self.sums.pairs, self.expected)

    @property
    def usable(self) -> BoolArray:
        return self.expected[..., SAME] >= _FEWEST_PAIRS

    @cached_property
    def kbar(self) -> FloatArray:
        """The photons a cell that a typical pair finds round it."""
        return (self.sums.triple_chance / self.sums.chance.clip(1) * self.chance.same).clip(0)

    def variance(self, weights: FloatArray, floor: FloatArray) -> FloatArray:
        """Of a weighted sum of the ratios, from the frames' scatter. It holds where cells correlate too."""
        sums, outer = self.sums, self.sums.outer
        per_pair = np.where(self.expected > 0, weights / self.expected.clip(1e-300), 0)
        per_chance = (per_pair * (sums.pairs + sums.lost)).sum(axis=-1) / sums.chance.clip(1e-300)
        residual = np.concatenate([per_pair, -per_chance[..., None]], axis=-1)
        scatter = np.einsum("...i,...ij,...j->...", residual, outer, residual).clip(0)
        scatter *= sums.frames / np.maximum(sums.frames - 1, 1)
        frames_of_weight = sums.chance**2 / outer[..., BANDS, BANDS].clip(1e-300)
        is_doubtful = (frames_of_weight < _FEW_FRAMES) | (sums.pairs[..., SAME] < _FEW_PAIRS)
        return np.where(is_doubtful, np.maximum(scatter, floor), scatter)

    def raw_beta(self, speckle_share: FloatArray | float, area: float) -> tuple[FloatArray, FloatArray]:
        """β from the pairs within single cells, as they were counted, and its error. NaN with too few."""
        ratio = self.values[..., SAME]
        lever = leverage(ratio, speckle_share)
        beta, excess = (ratio - 1) * lever, (ratio - 1).clip(0)
        crowding = excess * self.kbar
        # The negative binomial's variance.
        floor = (
            2 * (1 + excess) * (1 + 2 * crowding + area * crowding**2) / self.expected[..., SAME].clip(1e-9)
        )
        error = (1 + beta * speckle_share) * lever * np.sqrt(self.variance(np.eye(BANDS)[SAME], floor))
        return np.where(self.usable, beta, np.nan), np.where(self.usable, np.abs(error), np.nan)
