"""How unevenly each region is lit. The run's mean image is not that: it also holds any static speckle."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import xlogy

from felsight.core.arrays import Array, FloatArray, IntArray, compiled
from felsight.xpfs.regions import Regions

_DEGREES, _MOST_TILES, _GROUPS = (1, 2, 4, 6), 6000, 8
# Offsets round two squares, in units of the distance at which speckle no longer correlates.
_FAR = np.array(
    [
        (r * y, r * x)
        for r in (1, 1.5)
        for y, x in [(1, -1), (1, -0.5), (1, 0), (1, 0.5), (1, 1), (0.5, 1), (0, 1), (0.5, -1)]
    ]
)


@dataclass(frozen=True)
class Profile:
    """By region, with p each cell's share of the region's light."""

    # Σp², and Σpp' over pairs of neighbours.
    same: FloatArray
    next: FloatArray
    # The light a cell over the region's mean, in eight equal groups of cells.
    levels: FloatArray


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
    """Expected counts under the lowest log-polynomial that fits, and the variance that its noise adds.

    `area` is the number of cells in a speckle.
    """
    side = int(np.ceil(np.sqrt(len(rows) / _MOST_TILES)))
    _, tile = np.unique(rows // side * (columns.max() + 1) + columns // side, return_inverse=True)
    seen, exposure, cells = np.bincount(tile, counts), np.bincount(tile, flat), np.bincount(tile)
    y, x = (2 * (np.bincount(tile, v) / cells - v.min()) / max(np.ptp(v), 1) - 1 for v in (rows, columns))
    fits, sizes = [exposure * seen.sum() / exposure.sum()], [0]
    for degree in _DEGREES:
        terms = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
        if min(len(rows) / area, seen.sum()) < 12 * len(terms):
            break
        down, across = legvander(y, degree), legvander(x, degree)
        fits.append(
            _poisson_fit(
                np.transpose([down[:, i] * across[:, j] for i, j in terms]), seen, exposure, fits[-1]
            )
        )
        sizes.append(len(terms) - 1)
    fitted = (fits[-1] / exposure)[tile] * flat
    # Scatter beyond shot noise is static speckle, whose cells vary together.
    scatter = 1 + area * max(((counts - fitted) ** 2).sum() / max(fitted.sum(), 1e-9) - 1, 0)
    costs = [
        -2 * xlogy(seen, fit).sum() / scatter + 3 * size + 5 * (size > 0)
        for fit, size in zip(fits, sizes, strict=True)
    ]
    best = int(np.argmin(costs))
    return (fits[best] / exposure)[tile] * flat, sizes[best] * scatter / max(seen.sum(), 1)


@compiled
def _lagged(image: FloatArray, index: IntArray, regions: int, down: int, across: int) -> FloatArray:
    """By region, the sum of products of cells at this offset."""
    sums = np.zeros(regions)
    for panel in range(len(image)):
        for y in range(image.shape[1] - down):
            for x in range(max(0, -across), image.shape[2] - max(0, across)):
                region = index[panel, y, x]
                if region >= 0 and index[panel, y + down, x + across] == region:
                    sums[region] += image[panel, y, x] * image[panel, y + down, x + across]
    return sums


def _unexplained(counts: FloatArray, fitted: FloatArray, regions: Regions, reach: int) -> FloatArray:
    """Relative variance of what the polynomial missed, if clearly there: it correlates beyond any speckle."""
    offsets = np.rint(reach * _FAR).astype(int)
    seen, expected = (
        np.array([_lagged(image, regions.index, len(regions.labels), *offset) for offset in offsets])
        for image in (counts - fitted, fitted)
    )
    total = np.maximum(expected.sum(axis=0), 1e-30)
    excess = seen.sum(axis=0) / total
    error = np.sqrt(((seen - excess * expected) ** 2).sum(axis=0) / total**2 + 1 / total)
    near, far = seen.reshape(2, 8, -1).sum(axis=1) / expected.reshape(2, 8, -1).sum(axis=1).clip(1e-30)
    # A smooth profile's correlation falls as a parabola, which is followed back to zero distance.
    squares = (offsets**2).reshape(2, -1).sum(axis=1)
    at_zero = near + (near - far).clip(0, near.clip(0)) * squares[0] / (squares[1] - squares[0])
    everything = regions.totals((counts - fitted) ** 2 - counts) / regions.totals(fitted**2).clip(1e-30)
    return np.where(excess > 3.5 * error, np.minimum(at_zero, everything).clip(0), 0)


def fit_profile(counts: FloatArray, regions: Regions, speckle_cells: float, area: float) -> Profile:
    """From the sum of all frames (panel, row, column). Each panel of a region has its own polynomial."""
    count = len(regions.labels)
    fitted, noise, levels = np.zeros(counts.shape), np.zeros(count), np.ones((count, _GROUPS))
    order = np.argsort(regions.index, axis=None, kind="stable")
    for region, cells in enumerate(
        np.split(order, np.searchsorted(regions.index.flat[order], np.arange(count)))[1:]
    ):
        panels, rows, columns = np.unravel_index(cells, counts.shape)
        if not (total := counts.flat[cells].sum()):
            continue
        for panel in np.unique(panels):
            here = panel, rows[panels == panel], columns[panels == panel]
            if part := counts[here].sum():
                fitted[here], added = _smooth(*here[1:], counts[here], regions.sensitivity[here], area)
                noise[region] += added * part / total
        noise[region] += (len(np.unique(panels)) - 1) / total
        groups = np.array_split(
            np.sort(fitted.flat[cells]).repeat(_GROUPS if len(cells) < _GROUPS else 1), _GROUPS
        )
        levels[region] = [group.mean() * len(cells) / total for group in groups]
    scale = (1 + _unexplained(counts, fitted, regions, max(2, int(np.ceil(2 * speckle_cells))))) / (1 + noise)
    scale /= np.maximum(regions.totals(fitted), 1e-30) ** 2
    beside = sum(_lagged(fitted, regions.index, count, *offset) for offset in ((0, 1), (1, 0)))
    return Profile(scale * regions.totals(fitted**2), scale * beside, levels)
