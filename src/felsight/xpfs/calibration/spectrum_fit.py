"""Finding pedestal, noise, gain and cloud widths from the photon spectrum."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from felsight.core.arrays import FloatArray, interpolation_weights
from felsight.core.errors import InputError, NoSignal
from felsight.xpfs.calibration.spectrum import (
    CLOUDS_PX,
    WINDOWS,
    Response,
    Spectrum,
    tile_levels,
    window_sums,
)

_FEWEST_LIT = 300
_TOP_PHOTONS = 3.6
_NO_GAIN = (
    "Calibrate on frames with sparser photons, or write adu_per_photon and noise_adu in a detector file."
)


@dataclass(frozen=True)
class Fit:
    response: Response
    spectra: list[Spectrum]
    # Relative.
    gain_error: float
    # Reduced χ².
    misfit: float


def empty_level(values: FloatArray) -> tuple[float, float]:
    """A first guess at pedestal and noise from sorted values: their lowest peak, and its width below."""
    low, middle = values[[len(values) // 2000, len(values) // 2]]
    counts, edges = np.histogram(values[:: 1 + len(values) // 500_000], 60, (low, low + 1.5 * (middle - low)))
    smooth = np.convolve(counts, np.hanning(9), "same")
    falls = np.flatnonzero((smooth < 0.8 * np.maximum.accumulate(smooth)) & (smooth > 0.1 * smooth.max()))
    peak = edges[np.argmax(smooth[: falls[0]] if len(falls) else smooth)] + (edges[1] - edges[0]) / 2
    below = np.searchsorted(values, values.dtype.type(peak))
    return float(peak), float(peak - values[int(0.1336 * below)]) / 1.5


def _one_width(sigma_px: float) -> FloatArray:
    return interpolation_weights(sigma_px, CLOUDS_PX)


def _misfits(spectra: list[Spectrum], response: Response) -> FloatArray:
    return np.concatenate([spectrum.misfit(response) for spectrum in spectra])


def _refine(spectra: list[Spectrum], start: Response, hold_gain: bool, rounds: int) -> Fit:
    def response(x: FloatArray) -> Response:
        pedestal, noise, gain, spread, shared = x[:5]
        return Response(
            start.pedestal + start.noise * pedestal,
            start.noise * np.exp(noise),
            start.gain * np.exp(0 if hold_gain else gain),
            np.sqrt(spread) / 10,
            x[5:] / x[5:].sum(),
            shared / 10,
        )

    def residuals(x: FloatArray) -> FloatArray:
        # Weak pulls settle what the data leave free. The spread's is towards a real detector's few percent.
        pulls = [30 * (x[5:].sum() - 1), *0.1 * x[:3], 3 * x[3]]
        misfits = _misfits(spectra, response(x))
        return np.concatenate([4 * np.arcsinh(misfits / 4), pulls])

    def slopes(x: FloatArray) -> FloatArray:
        here = residuals(x)
        return np.transpose([(residuals(x + nudge) - here) / 1e-3 for nudge in 1e-3 * np.eye(len(x))])

    spread, shared = np.clip([100 * start.gain_spread**2, 10 * start.shared_noise], 0.01, 1.4)
    first = np.concatenate([[0, 0, 0, spread, shared], start.cloud_shares.clip(0.003, 0.99)])
    bounds = [-2, -0.7, -0.5, 0, -0.2, *[0] * len(CLOUDS_PX)], [2, 0.7, 0.5, 1.44, 5, *[2] * len(CLOUDS_PX)]
    found = least_squares(residuals, first, slopes, bounds, ftol=2e-3, max_nfev=rounds)
    misfit = 2 * found.cost / len(found.fun)
    free = np.concatenate([[True] * 5, found.x[5:] > 0.02])
    variance = np.linalg.pinv(found.jac[:, free].T @ found.jac[:, free])[2, 2] * max(misfit, 1)
    # The windows overlap, and so hold each photon several times.
    return Fit(response(found.x), spectra, 0.0 if hold_gain else float(2 * np.sqrt(variance)), misfit)


def _lit(sums: FloatArray, side: int, empty: Response) -> FloatArray:
    """The sums over squares of this side that stand clear of the noise, less the pedestal."""
    zero = side**2 * empty.pedestal
    return sums[np.searchsorted(sums, np.float32(zero + 4.2 * side * empty.noise)) :] - zero


def _first_guess(
    sums: list[FloatArray], levels: tuple[float, ...], empty: Response, gain: float | None
) -> Response:
    """The best of the starts near each gain that the spectrum favours, if it is clearly the best."""
    typical = float(np.quantile(max(_lit(sums[1], 2, empty), _lit(sums[0], 1, empty), key=len), 0.6))
    gains = [gain] if gain else np.geomspace(max(typical / 7, 3 * empty.noise), 5 * typical, 36)
    spectra = [Spectrum.of(sums[at], WINDOWS[at], levels, empty, 5 * typical) for at in (0, 1, 3)]
    widths = [_one_width(width) for width in (0.07, 0.19, 0.36, 0.52, 0.75)]
    grid = [[replace(empty, gain=g, cloud_shares=shares) for shares in widths] for g in gains]
    costs = np.array([[np.log1p(_misfits(spectra, start) ** 2).sum() for start in row] for row in grid])
    guesses: list[Fit] = []
    while len(guesses) < 3 and np.isfinite(costs).any():
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        guesses.append(_refine(spectra, grid[row][column], bool(gain), 10))
        costs[np.abs(np.log(np.divide(gains, gains[row]))) < 0.3] = np.inf
    best = min(guesses, key=lambda guess: guess.misfit)
    for rival in guesses:
        pair = best.response.gain, rival.response.gain
        if rival.misfit < 1.15 * best.misfit and abs(np.log(pair[0] / pair[1])) > 0.2:
            raise InputError(
                f"The photon spectrum fits {pair[0]:.4g} and {pair[1]:.4g} ADU a photon about as well. "
                f"{_NO_GAIN}"
            )
    return best.response


def fit_spectrum(images: FloatArray, pedestal: float, noise: float, gain: float | None = None) -> Fit:
    """Fit images in ADU with NaN for unusable pixels.

    `pedestal` and `noise` are guesses; a `gain` is held.
    """
    sums = [window_sums(images, window) for window in WINDOWS]
    if len(sums[-1]) < 2000:
        raise NoSignal(f"{len(sums[0]):,} usable pixels are too few to calibrate from. Give more frames.")
    empty = Response(pedestal, noise, 1.0, 0.03, _one_width(0.3))
    lit = max(len(_lit(sums[side - 1], side, empty)) for side in (1, 2))
    if lit < _FEWEST_LIT + 1e-4 * len(sums[0]):
        raise NoSignal("These frames hold too few photons to calibrate from. Give frames taken with beam.")
    # Tiles large enough that their own shot noise adds little.
    levels = tile_levels(images, max(16, int(np.sqrt(150 * len(sums[0]) / lit))))
    start = _first_guess(sums, levels, empty, gain)
    spectra = [
        Spectrum.of(s, w, levels, start, _TOP_PHOTONS * start.gain)
        for s, w in zip(sums, WINDOWS, strict=True)
    ]
    return _refine(spectra, start, bool(gain), 15)
