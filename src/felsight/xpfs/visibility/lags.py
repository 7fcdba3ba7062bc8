"""Define the offsets between cells at which photon pairs are counted, and their four bands.

A lag is (|down|, |across|), so it holds up to four offsets. Pairs are ordered: two photons make two.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.speckle import FWHM_PER_SIGMA

# One cell, cells that share a side, cells that share a corner, and all further ones. A counter's errors lie
# in the first three, so they are kept apart.
BANDS = 4
SAME, SIDE, CORNER, OUTER = range(BANDS)


@dataclass(frozen=True)
class Lags:
    """Lags are all offsets up to a reach. Arrays hold them flat, row by row."""

    reach: int
    # The speckle's rough size in cells, down and across. It sets the outer band's weights, and so decides
    # only how well the photons are used.
    size: tuple[float, float] = (1.0, 1.0)

    def __len__(self) -> int:
        return (self.reach + 1) ** 2

    @cached_property
    def offsets(self) -> IntArray:
        """Return the lags in cells, (down or across, lag)."""
        return np.indices((self.reach + 1,) * 2).reshape(2, -1)

    @cached_property
    def band(self) -> IntArray:
        return np.where(self.offsets.max(axis=0) > 1, OUTER, self.offsets.sum(axis=0))

    @cached_property
    def weight(self) -> FloatArray:
        exponent = 0.5 * ((self.offsets.T * FWHM_PER_SIGMA / self.size) ** 2).sum(axis=1)
        outer = self.band == OUTER
        weight = np.ones(len(self))
        weight[outer] = np.exp(exponent[outer].min(initial=np.inf) - exponent[outer])
        return weight

    @cached_property
    def to_bands(self) -> FloatArray:
        """Return the matrix (lag, band) that sums pairs."""
        return self.weight[:, None] * (self.band[:, None] == np.arange(BANDS))

    def band_means(self, expected: FloatArray) -> FloatArray:
        """Return the matrices (..., lag, band) that average ratios, given the pairs `expected` (..., lag)."""
        weights = expected[..., None] * self.to_bands
        return weights / np.maximum(weights.sum(axis=-2, keepdims=True), 1e-300)

    def products(self, image: FloatArray, index: IntArray, regions: int) -> FloatArray:
        """Return the sum of products of an image's cells over the pairs in one region, (region, lag)."""
        sums = np.zeros((regions, self.reach + 1, self.reach + 1))
        for down in range(self.reach + 1):
            for across in range(-self.reach if down else 0, self.reach + 1):
                orders = 2 if down or across else 1
                sums[:, down, abs(across)] += orders * lagged(image, index, regions, down, across)
        return sums.reshape(regions, -1)


@compiled
def lagged(image: FloatArray, index: IntArray, regions: int, down: int, across: int) -> FloatArray:
    """Return each region's sum of products of cells at one offset."""
    sums = np.zeros(regions)
    for panel in range(len(image)):
        for y in range(image.shape[1] - down):
            # A run of cells in one region is summed in a register.
            current, running = 0, 0.0
            for x in range(max(0, -across), image.shape[2] - max(0, across)):
                region = index[panel, y, x]
                if region >= 0 and index[panel, y + down, x + across] == region:
                    if region != current:
                        sums[current] += running
                        current, running = region, 0.0
                    running += image[panel, y, x] * image[panel, y + down, x + across]
            sums[current] += running
    return sums
