"""Fit how unevenly each region is lit. The run's mean image is not that: it holds static speckle too."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.ndimage import gaussian_filter
from scipy.special import xlogy

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.xpfs.visibility.lags import Lags, lagged
from felsight.xpfs.visibility.regions import Regions

# The polynomials that are tried. They are fitted to square tiles, of which a region has no more than this.
_DEGREES, _MOST_TILES = (1, 2, 4, 6), 6000
# A polynomial needs this many speckles, and as many photons, for each of its terms.
_LEAST_PER_TERM = 12
# The χ² that each term must gain, and what leaving even light must gain beyond that.
_TERM_COST, _UNEVEN_COST = 3, 5
# The standard errors by which far cells must correlate before the profile follows the counts.
_SIGNIFICANT = 3.5
# It then follows them over this many speckle sizes, and at least this many cells.
_SMOOTHING_SIZES, _LEAST_SMOOTHING = 1.3, 1.5
# How well the variance that a fit's noise adds is known, relatively: as a χ² of some ten terms is.
_NOISE_ERROR = 0.4
# Shares of a region's cells from the dimmest up. They are finer where a few bright cells may hold most pairs.
LEVEL_SHARES = np.diff([0, 0.2, 0.4, 0.6, 0.8, 0.92, 0.97, 0.99, 0.997, 0.999, 1])
# Offsets round two squares, in units of the distance at which speckle no longer correlates.
_FAR = np.array(
    [
        (r * y, r * x)
        for r in (1, 1.5)
        for y, x in [(1, -1), (1, -0.5), (1, 0), (1, 0.5), (1, 1), (0.5, 1), (0, 1), (0.5, -1)]
    ]
)


@dataclass(frozen=True)
class LightProfile:
    """A LightProfile gives p, each cell's share of its region's light."""

    # The fitted photons, (panel, row, column). The rest is by region.
    light: FloatArray
    # What turns a sum of products of that light into Σpp', free of the fit's noise; and its relative error.
    scale: FloatArray
    error: FloatArray
    # Σp²
    same: FloatArray
    # The light per cell over the region's mean, in the groups of `LEVEL_SHARES`.
    levels: FloatArray

    def products(self, regions: Regions, lags: Lags) -> FloatArray:
        """Return Σpp', as (region, lag)."""
        return self.scale[:, None] * lags.products(self.light, regions.index, len(regions.labels))


def _poisson_fit(basis: FloatArray, counts: Array, exposure: Array, start: FloatArray) -> FloatArray:
    fitted = start
    for _ in range(8):
        working = np.log(fitted / exposure) + (counts / fitted - 1).clip(max=3)
        weighted = basis.T * fitted
        weights = np.linalg.lstsq(weighted @ basis, weighted @ working, rcond=1e-11)[0]
        fitted, before = exposure * np.exp((basis @ weights).clip(-40, 40)), fitted
        if np.abs(fitted - before).sum() < 1e-3 * counts.sum():
            break
    return fitted * counts.sum() / fitted.sum()


def _smooth(
    rows: IntArray, columns: IntArray, counts: FloatArray, flat: FloatArray, area: float
) -> tuple[FloatArray, float]:
    """Return the counts under the lowest log-polynomial that fits, and the variance that its noise adds.

    `area` is the number of cells in a speckle.
    """
    side = int(np.ceil(np.sqrt(len(rows) / _MOST_TILES)))
    _, tile = np.unique(rows // side * (columns.max() + 1) + columns // side, return_inverse=True)
    seen, exposure, cells = np.bincount(tile, counts), np.bincount(tile, flat), np.bincount(tile)
    y, x = (2 * (np.bincount(tile, v) / cells - v.min()) / max(np.ptp(v), 1) - 1 for v in (rows, columns))
    fits, sizes = [exposure * seen.sum() / exposure.sum()], [0]
    for degree in _DEGREES:
        terms = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
        if min(len(rows) / area, seen.sum()) < _LEAST_PER_TERM * len(terms):
            break
        down, across = legvander(y, degree), legvander(x, degree)
        basis = np.transpose([down[:, i] * across[:, j] for i, j in terms])
        fits.append(_poisson_fit(basis, seen, exposure, fits[-1]))
        sizes.append(len(terms) - 1)
    fitted = (fits[-1] / exposure)[tile] * flat
    # Scatter beyond shot noise is static speckle, whose cells vary together.
    scatter = 1 + area * max(((counts - fitted) ** 2).sum() / max(fitted.sum(), 1e-9) - 1, 0)
    costs = [
        -2 * xlogy(seen, fit).sum() / scatter + _TERM_COST * size + (_UNEVEN_COST if size else 0)
        for fit, size in zip(fits, sizes, strict=True)
    ]
    best = int(np.argmin(costs))
    return (fits[best] / exposure)[tile] * flat, sizes[best] * scatter / max(seen.sum(), 1)


def _misses_some(counts: FloatArray, fitted: FloatArray, regions: Regions, reach: int) -> BoolArray:
    """Tell, by region, whether what the fit leaves clearly correlates further than any speckle does."""
    offsets, count = np.rint(reach * _FAR).astype(int), len(regions.labels)
    seen, expected = (
        np.array([lagged(image, regions.index, count, *offset) for offset in offsets])
        for image in (counts - fitted, fitted)
    )
    total = np.maximum(expected.sum(axis=0), 1e-30)
    excess = seen.sum(axis=0) / total
    variance = ((seen - excess * expected) ** 2).sum(axis=0) / total**2 + 1 / total
    return excess > _SIGNIFICANT * np.sqrt(variance)


def _follow_locally(
    counts: FloatArray, fitted: FloatArray, inside: BoolArray, sigma: float, area: float
) -> float:
    """Bend `fitted` to the smoothed counts, in place. Returns the relative variance that their noise adds."""
    for _ in range(3):
        seen, expected = (
            gaussian_filter(np.where(inside, image, 0), (0, sigma, sigma), mode="constant")[inside]
            for image in (counts, fitted)
        )
        fitted[inside] *= (seen + 1e-9) / (expected + 1e-9)
    shot_noise = counts[inside].sum()
    static = max(((counts - fitted)[inside] ** 2).sum() - shot_noise, 0)
    # 0.194 / σ² is the sum of squares of the kernel that three passes make.
    leak = 0.194 / sigma**2 * (shot_noise + area * static)
    return float(leak / max((fitted[inside] ** 2).sum() - leak, leak))


def _levels(light: FloatArray) -> FloatArray:
    running = np.append(0, np.cumsum(np.sort(light))) / light.sum()
    edges = np.append(0, np.cumsum(LEVEL_SHARES))
    return np.diff(np.interp(edges, np.linspace(0, 1, len(running)), running)) / LEVEL_SHARES


def fit_profile(counts: FloatArray, regions: Regions, speckle_cells: float, area: float) -> LightProfile:
    """Fit the smooth light to the sum of all frames (panel, row, column).

    Each panel of a region has its own polynomial. Where that misses a peak or an edge, the profile follows
    the counts down to a scale of a few speckles.
    """
    count = len(regions.labels)
    fitted = np.zeros(counts.shape)
    noise = np.zeros(count)
    levels = np.ones((count, len(LEVEL_SHARES)))
    order = np.argsort(regions.index, axis=None, kind="stable")
    members = np.split(order, np.searchsorted(regions.index.flat[order], np.arange(count)))[1:]
    totals = regions.totals(counts)
    for region in np.flatnonzero(totals):
        panels, rows, columns = np.unravel_index(members[region], counts.shape)
        for panel in np.unique(panels):
            here = panel, rows[panels == panel], columns[panels == panel]
            part = counts[here].sum()
            if part:
                fitted[here], added = _smooth(*here[1:], counts[here], regions.sensitivity[here], area)
                noise[region] += added * part / totals[region]
        noise[region] += (len(np.unique(panels)) - 1) / totals[region]
    reach = max(2, int(np.ceil(2 * speckle_cells)))
    for region in np.flatnonzero(_misses_some(counts, fitted, regions, reach)):
        box = tuple(slice(at.min(), at.max() + 1) for at in np.unravel_index(members[region], counts.shape))
        sigma = max(_LEAST_SMOOTHING, _SMOOTHING_SIZES * speckle_cells)
        noise[region] = _follow_locally(counts[box], fitted[box], regions.index[box] == region, sigma, area)
    for region in np.flatnonzero(totals):
        levels[region] = _levels(fitted.flat[members[region]])
    scale = 1 / (1 + noise) / np.maximum(regions.totals(fitted), 1e-30) ** 2
    return LightProfile(fitted, scale, _NOISE_ERROR * noise, scale * regions.totals(fitted**2), levels)
