"""A detector's photon spectrum is the distribution of the charge summed in small windows.

At a local rate λ that sum is compound Poisson, and its characteristic function is
exp(λ ∫ (exp(iω g h) − 1) dA − ω²σ²/2), with g the gain and h the share of a cloud inside the window.
λ itself varies: from tile to tile as measured, and within a tile as speckle of any contrast does. Letting it
vary more than that would let faint photons in bright specks pass for strong ones.
"""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import scipy
from scipy import fft
from scipy.ndimage import correlate1d
from scipy.special import gammainc, gammaincinv, ndtr

from felsight.core.arrays import Array, FloatArray
from felsight.xpfs.physics.detector import NO_CLOUD_PX
from felsight.xpfs.physics.speckle import binned

# Along one axis. Small windows show how charge is shared; large ones show whole photons.
WINDOWS = ((1.0,), (1.0, 1.0), (1.0, 1.0, 1.0), (0.5, 1.0, 1.0, 0.5), (0.5, 1.0, 1.0, 1.0, 0.5))
CLOUDS_PX = np.array([NO_CLOUD_PX, 0.03, 0.07, 0.12, 0.19, 0.27, 0.36, 0.46, 0.57, 0.7, 0.85, 1.05])
# The grids of photons per pixel, and of the share of a cloud that lies in a window.
_RATES = np.concatenate([[0, 0.004, 0.012], 0.025 * 1.33 ** np.arange(20)])
_SHARES = np.linspace(0, 1, 201)
_SPREAD_NODES, _SPREAD_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
# A real detector is never quite the model, and its fullest bins would otherwise decide the fit.
_MODEL_TOLERANCE = 0.015
# Sums past the end of the transform's grid wrap round to its start, weakened by this many powers of e.
_DAMPING = 7


@dataclass(frozen=True)
class DetectorResponse:
    pedestal: float
    noise: float
    gain: float
    gain_spread: float
    cloud_shares: FloatArray
    # The part of the noise's variance that neighbouring pixels have in common.
    shared_noise: float = 0.0


def _spread_over(places: FloatArray, weights: FloatArray, size: int) -> Array:
    """Spread weights at fractional places onto whole ones, keeping their sum and their mean."""
    below = places.astype(int).clip(0, size - 2)
    part = np.minimum(places - below, 1)
    return np.bincount(below, weights * (1 - part), size) + np.bincount(below + 1, weights * part, size)


@cache
def _share_areas(window: tuple[float, ...]) -> FloatArray:
    """Return, for each cloud width, the area in pixels from which a photon leaves each share in a window."""
    step = 1 / 100
    offsets = np.arange(step / 2, len(window) / 2 + 4, step)[:, None] - (
        np.arange(len(window) + 1) - len(window) / 2
    )
    along = [-np.diff(ndtr(offsets / sigma)) @ window for sigma in CLOUDS_PX]
    places = [np.outer(h[h > 1e-4], h[h > 1e-4]).ravel() * (len(_SHARES) - 1) for h in along]
    return np.array([_spread_over(at, np.full(len(at), 4 * step**2), len(_SHARES)) for at in places])


def _group_edges(groups: int) -> FloatArray:
    """Return cumulative shares that split a distribution into groups, finer in its upper tail."""
    return np.concatenate(
        [np.linspace(0, 0.9, groups - 8, endpoint=False), 1 - 0.1 * 0.45 ** np.arange(8), [1]]
    )


GROUPS = _group_edges(20)
# Mean intensity within each group, for speckle from a little past full contrast to none.
_SPECKLE = [np.diff(gammainc(m + 1, gammaincinv(m, GROUPS))) / np.diff(GROUPS) for m in (0.85, 2.5, 8, 1e4)]


def tile_levels(images: FloatArray, side: int) -> tuple[float, ...]:
    """Return the mean value of square tiles, as the mean within each group of their distribution."""
    sums, pixels = (
        binned(values, side).ravel() for values in (np.nan_to_num(images), 1.0 * np.isfinite(images))
    )
    order = np.argsort(sums / np.maximum(pixels, 1))
    running = np.interp(
        GROUPS * pixels.sum(), np.cumsum([0, *pixels[order]]), np.cumsum([0, *sums[order].astype(float)])
    )
    return tuple(np.diff(running) / np.diff(GROUPS) / pixels.sum())


@lru_cache(maxsize=8)
def _rate_mixtures(levels: tuple[float, ...], pedestal: float, gain: float) -> FloatArray:
    """Return the distributions over `_RATES` that the fit may combine, (mixture, rate)."""
    rates = (np.array(levels) - pedestal).clip(0) / gain
    weights = np.outer(*[np.diff(GROUPS)] * 2).ravel()
    spreads = [
        np.outer(scale * rates, speckle).ravel() for speckle in _SPECKLE for scale in (0.5, 0.85, 1.0, 1.2)
    ]
    places = [np.interp(spread, _RATES, np.arange(len(_RATES))) for spread in spreads]
    return np.array([_spread_over(at, weights, len(_RATES)) for at in places])


def window_sums(images: FloatArray, window: tuple[float, ...]) -> FloatArray:
    """Return the sorted sums over every place of the window that holds no NaN."""
    for axis in (-2, -1) if len(window) > 1 else ():
        images = correlate1d(images, window, axis, mode="constant", cval=np.nan)
    return np.sort(images[np.isfinite(images)])


def _cubic(values: FloatArray, places: FloatArray) -> FloatArray:
    """Interpolate along the last axis with Lagrange's cubic."""
    at, x = places.astype(int), places % 1
    weights = -x * (x - 1) * (x - 2), 3 * (x * x - 1) * (x - 2), -3 * x * (x + 1) * (x - 2), x * (x * x - 1)
    return sum((values[:, at + step] * weight / 6 for step, weight in enumerate(weights, -1)), np.zeros(1))


@dataclass(frozen=True)
class ChargeSpectrum:
    """A ChargeSpectrum is a histogram of window sums. Its last bin holds all above the last edge."""

    window: tuple[float, ...]
    edges: FloatArray
    counts: FloatArray
    levels: tuple[float, ...]

    @classmethod
    def of(
        cls,
        sums: FloatArray,
        window: tuple[float, ...],
        levels: tuple[float, ...],
        near: DetectorResponse,
        top: float,
    ) -> "ChargeSpectrum":
        zero, sigma = near.pedestal * sum(window) ** 2, near.noise * float(np.dot(window, window))
        edges = [-3.5 * sigma]
        while edges[-1] < top + 3 * sigma:
            edges.append(edges[-1] + max(0.5 * sigma, 0.025 * edges[-1]))
        at = (zero + np.array(edges)).astype(sums.dtype)
        counts = np.diff(np.searchsorted(sums, at), append=len(sums))
        return cls(window, at.astype(float), counts.astype(float), levels)

    def _probabilities(self, response: DetectorResponse) -> FloatArray:
        """Return the probability of each bin under each mixture of rates, (bin, mixture)."""
        area, own = sum(self.window) ** 2, np.dot(self.window, self.window) ** 2
        variance = response.noise**2 * (own + response.shared_noise * (area**2 - own))
        # The grid depends on the bins alone, so the fit is smooth in every parameter.
        span, finest = self.edges[-1] - self.edges[0], self.edges[1] - self.edges[0]
        size = min(fft.next_fast_len(int(2 * span / finest) + 64, real=True), 4096)
        step, start = 1.6 * span / size, self.edges[0] - 0.2 * span
        charges = np.outer(1 + response.gain_spread * _SPREAD_NODES, response.gain * _SHARES).clip(0)
        areas = np.outer(
            _SPREAD_WEIGHTS / _SPREAD_WEIGHTS.sum(), response.cloud_shares @ _share_areas(self.window)
        )
        damping = np.exp(-_DAMPING * np.arange(size) / size)
        one = fft.rfft(_spread_over(charges.ravel() / step, areas.ravel(), size) * damping) - areas.sum()
        s = (_DAMPING + 2j * np.pi * np.arange(len(one))) / (size * step)
        # The added step²/12 makes a running sum of samples equal the integral.
        empty = np.exp(s**2 * (variance + step**2 / 12) / 2 - s * (area * response.pedestal - start))
        kept = np.abs(empty) > 1e-8
        mixtures = _rate_mixtures(self.levels, response.pedestal, response.gain)
        spectra = mixtures @ np.exp(_RATES[:, None] * one[kept]) * empty[kept]
        below = np.cumsum(fft.irfft(spectra, size) / damping, axis=1)
        return np.diff(_cubic(below, (self.edges - start) / step - 0.5), append=1.0).T

    @property
    def errors(self) -> FloatArray:
        return np.sqrt(self.counts + 3 + (_MODEL_TOLERANCE * self.counts) ** 2)

    def fitted(self, response: DetectorResponse) -> FloatArray:
        """Return the best mixture's counts. Cosmic rays and Bragg spots add freely to the last bin."""
        overflow = np.arange(len(self.counts)) == len(self.counts) - 1
        probabilities = np.column_stack([self._probabilities(response), overflow]) * self.counts.sum()
        weights, _ = scipy.optimize.nnls(
            probabilities / self.errors[:, None], self.counts / self.errors, maxiter=2000
        )
        return probabilities @ weights

    def misfit(self, response: DetectorResponse) -> FloatArray:
        return (self.fitted(response) - self.counts) / self.errors
