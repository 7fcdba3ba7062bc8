"""Measure a run's noise law from its own shots.

Analogue signals come in any unit, and traces share each electron between bins.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.retrieval.fitter import NoiseLaw

# The median of χ² with one degree of freedom.
_MEDIAN_SQUARE = 0.455
# Pixels of more electrons than this count less and less: there, a misfit would pass for noise.
_FAINT = 10.0
# Bins are taken to share their noise where its sum over neighbours is this much more than its own.
_SHARED = 1.25
# How much the tubes' noise usually differs.
_TUBE_SPREAD = 0.2
# One round may change the size of an electron by this factor.
_LARGEST_CHANGE = 10.0


class _Line(NamedTuple):
    slope: float
    intercept: float


def rough_noise(images: FloatArray, failed: BoolArray) -> NoiseLaw:
    """Return the law before any fit, from how far bright pixels lie from their two neighbours' mean."""
    level = (images[:, :-2] + images[:, 1:-1] + images[:, 2:]) / 3
    bright = ~failed[:, None] & (level > 0.2 * np.quantile(level, 0.99, axis=(1, 2), keepdims=True).clip(0))
    ratios = np.diff(images.astype(float), 2, axis=1)[bright] ** 2 / (6 * level[bright])
    electron = max(float(np.median(ratios)) / _MEDIAN_SQUARE, 1e-6 * float(images.max()))
    # Only noise makes a value negative, and it does so in half of the empty pixels.
    return NoiseLaw(electron, 3 * float(np.mean(images.clip(max=0).astype(float) ** 2)))


def _regressed(squares: FloatArray, means: FloatArray, weights: FloatArray) -> _Line:
    """Return the line through squared residuals against the mean, with an intercept of zero or more."""
    centre, level = (np.average(values, weights=weights) for values in (means, squares))
    spread = float(np.vdot(weights, (means - centre) ** 2))
    slope = float(np.vdot(weights * (means - centre), squares)) / max(spread, 1e-30)
    if level < slope * centre:
        return _Line(float(level / centre), 0.0)
    return _Line(float(slope), float(level - slope * centre))


def measured_noise(images: FloatArray, fits: FloatArray, used: BoolArray, before: NoiseLaw) -> NoiseLaw:
    """Return the law that fits the residuals' sums over a whole line. Arrays are (shot, energy, tube)."""
    unit = before.electron
    residuals, means = np.where(used, images - fits, 0) / unit, fits.clip(0) / unit
    # A Poisson residual's square has a variance of m + 2m².
    variances = means + before.floor / unit**2 + 0.2
    weights = used / (variances + 2 * variances**2) / (1 + means / _FAINT) ** 2
    squares = residuals**2
    line = _regressed(squares, means, weights)
    reach = max(2, images.shape[1] // 30)
    with_neighbours = residuals * correlate1d(residuals, np.ones(2 * reach + 1), axis=1, mode="constant")
    summed = _regressed(with_neighbours, means, weights)
    if summed.slope > _SHARED * line.slope:
        line, squares = summed, with_neighbours
    slope = float(np.clip(line.slope, 1 / _LARGEST_CHANGE, _LARGEST_CHANGE))
    expected = slope * means + line.intercept
    found, wanted, information = (
        (weights * values).sum(axis=(0, 1)) for values in (squares, expected, expected**2)
    )
    # Each tube's ratio is drawn toward 1 as far as it is uncertain.
    trust = information / (information + 3 / _TUBE_SPREAD**2)
    factors = 1 + trust * ((found / wanted.clip(1e-30)).clip(1 / 3, 3) - 1)
    return NoiseLaw(slope * unit, line.intercept * unit**2, factors)
