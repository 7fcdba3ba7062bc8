"""The last step of calibration: tuning a simulated twin of the frames until its spectra match theirs.

The formula for the spectrum takes the light as even across a window. Speckle of a few pixels is not, and
in crowded frames that would put the gain out by 10% or more. The twin has such speckle, and clipping and
rounding too. It keeps its random numbers from one trial to the next, so that differences are smooth.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.optimize import lsq_linear

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.calibration.spectrum import CLOUDS_PX, GROUPS, Response, Spectrum
from felsight.xpfs.simulation.clouds import add_cloud, cloud_table

_FRAMES, _SIDE, _EDGE, _MARKS, _LOOKUP = 400, 56, 3, 1 << 16, 8192
_STAGES, _PATTERNS = 5, 100
# Each parameter's step for a derivative, the width of its prior, and its limits.
_STEP, _PRIOR, _LOWEST, _HIGHEST = np.transpose(
    [
        (0.03, 0.5, -0.5, 0.5),  # log gain
        (0.04, 0.3, -0.5, 0.5),  # log noise
        (0.05, 0.5, -2.0, 2.0),  # pedestal, in noise widths
        (0.05, 0.4, -1.0, 1.0),  # log cloud width
        (0.15, 0.4, -1.0, 1.0),  # stretch of the cloud widths
        (0.30, 0.2, 0.0, 1.44),  # variance of the gain, in units of 0.01
        (0.05, 0.5, -2.0, 2.0),  # log rate
        (0.15, 0.5, -1.0, 1.0),  # stretch of the tiles' rates
        (0.15, 1.0, 0.01, 1.0),  # β
        (0.1, 0.7, 0.001, 0.97),  # correlation of neighbouring pixels' speckle
        (0.3, 1.0, 0.0, 1.0),  # how far the speckle also varies within a pixel
        (0.12, 0.5, -0.8, 0.8),  # skew of the cloud widths
    ]
)


@compiled
def _add_photons(
    rates: FloatArray,
    chances: FloatArray,
    marks: FloatArray,
    clouds: IntArray,
    table: FloatArray,
    charge: FloatArray,
) -> None:
    """Poisson numbers a quarter pixel, by inversion: a small change of rate then moves few photons."""
    pixel = 0
    for frame in range(len(rates)):
        for row in range(rates.shape[1]):
            for column in range(rates.shape[2]):
                pixel += 1
                rate, above = rates[frame, row, column], chances[frame, row, column]
                if above > rate:
                    continue
                term, count = np.exp(-rate), 0
                above += term
                while above < 1 and count < 60:
                    at = (pixel * 40503 + count * 7919) % len(marks)
                    add_cloud(
                        charge[frame],
                        (row + marks[at, 0]) / 2,
                        (column + marks[at, 1]) / 2,
                        table[clouds[at]],
                        marks[at, 2],
                    )
                    count += 1
                    term *= rate / count
                    above += term


@compiled
def _histogram(
    images: FloatArray, window: FloatArray, low: float, scale: float, bin_of: IntArray
) -> FloatArray:
    counts, reach = np.zeros(bin_of[-1] + 1), len(window) - 1
    down = np.empty(images.shape[2], np.float32)
    sums = np.empty(images.shape[2] - reach, np.float32)
    for image in images:
        for y in range(len(image) - reach):
            down[:], sums[:] = 0, 0
            for k, weight in enumerate(window):
                for x in range(len(down)):
                    down[x] += weight * image[y + k, x]
            for k, weight in enumerate(window):
                moved = down[k:]
                for x in range(len(sums)):
                    sums[x] += weight * moved[x]
            for value in sums:
                if not np.isnan(value):
                    counts[bin_of[np.uint32(min(max((value - low) * scale + 1, 0), len(bin_of) - 1))]] += 1
    return counts[1:]


def recounted(spectrum: Spectrum, images: FloatArray) -> FloatArray:
    """The counts that other images give in a spectrum's bins."""
    low, scale = spectrum.edges[0], _LOOKUP / float(np.ptp(spectrum.edges))
    bin_of = np.searchsorted(spectrum.edges, low + (np.arange(_LOOKUP + 2) - 0.5) / scale)
    return _histogram(np.ascontiguousarray(images), np.array(spectrum.window, np.float32), low, scale, bin_of)


@lru_cache(maxsize=4)
def _random_numbers(seed: int) -> tuple[FloatArray, ...]:
    rng, shape = np.random.default_rng(seed), (_FRAMES, _SIDE, _SIDE)
    uniform = rng.random((_FRAMES, 2 * _SIDE, 2 * _SIDE), np.float32), rng.random((_MARKS, 3))
    return rng.standard_normal(shape, np.float32), rng.standard_normal(_MARKS), *uniform


@lru_cache(maxsize=6)
def _modes(seed: int, correlation: float) -> FloatArray:
    """Coherent patterns on half pixels, whose neighbouring pixels have this correlation coefficient."""
    lags = np.arange(_SIDE) / 2
    spectrum = (
        2 * np.sqrt(correlation) ** lags**2 @ np.cos(2 * np.pi * fft.fftfreq(2 * _SIDE) * 2 * lags[:, None])
        - 1
    )
    along = np.sqrt(spectrum.clip(0)).astype(np.float32)
    parts = np.random.default_rng([seed, 1]).standard_normal(
        (_PATTERNS + 2, 2 * _SIDE, 4 * _SIDE), np.float32
    )
    field = fft.fft2(parts.view(np.complex64) * np.outer(along, along), norm="ortho")
    return (field.real**2 + field.imag**2) / 2


def _light(seed: int, beta: float, correlation: float, within: float) -> FloatArray:
    """Speckle of mean 1: as many whole modes as this β allows, and part of one more or of even light."""
    modes, whole = _modes(seed, correlation), min(int(1 / beta), 3)
    if whole in (1, 2):
        each = (whole + np.sqrt(max(whole * (beta * (whole + 1) - 1), 0))) / (whole * (whole + 1))
        weights = [each] * whole + [1 - whole * each]
    else:
        weights = [np.sqrt(beta / 3)] * 3
    patterns = (np.float32(weight) * modes[at : at + _PATTERNS] for at, weight in enumerate(weights))
    fine = sum(patterns, np.full(1, 1 - sum(weights), np.float32))
    light = np.float32(within) * fine + np.float32(1 - within) * fine[:, ::2, ::2].repeat(2, axis=1).repeat(
        2, axis=2
    )
    return np.tile(light, (_FRAMES // _PATTERNS, 1, 1))


@dataclass(frozen=True)
class Twin:
    start: Response
    spectra: list[Spectrum]
    digitise: Callable[[FloatArray], FloatArray]

    def response(self, x: FloatArray) -> tuple[Response, FloatArray]:
        """The response at these parameters, and the cloud widths that its shares now belong to."""
        start, mean = self.start, self.start.cloud_shares @ CLOUDS_PX
        moved = replace(
            start,
            gain=start.gain * np.exp(x[0]),
            noise=start.noise * np.exp(x[1]),
            pedestal=start.pedestal + start.noise * x[2],
            gain_spread=np.sqrt(x[5]) / 10,
        )
        away = CLOUDS_PX - mean
        spread = np.sqrt(start.cloud_shares @ away**2) + 0.02
        skewed = np.minimum(away**2 / spread, 4 * spread) - spread
        return moved, ((mean + away * (1 + x[4]) + skewed * x[11]) * np.exp(x[3])).clip(0.02, 1.3)

    def counts(self, x: FloatArray, seed: int) -> FloatArray:
        response, sigmas = self.response(x)
        noise, heights, chances, marks = _random_numbers(seed)
        tiles = np.take(
            self.spectra[0].levels, np.searchsorted(GROUPS, (np.arange(_FRAMES) + 0.5) / _FRAMES) - 1
        )
        tiles = (tiles - self.start.pedestal).clip(1e-6 * response.gain)
        rates = tiles ** (1 + x[7])
        rates *= np.exp(x[6]) * tiles.mean() / rates.mean() / response.gain
        light = _light(seed, x[8], x[9], x[10]) * (rates / 4).astype(np.float32)[:, None, None]
        clouds = np.searchsorted(np.cumsum(response.cloud_shares)[:-1], marks[:, 2])
        photons = np.column_stack([marks[:, :2], 1 + response.gain_spread * heights])
        charge = noise * np.float32(
            response.noise / response.gain * np.sqrt(1 - max(response.shared_noise, 0))
        )
        charge += noise[:, :1, :1] * np.float32(
            response.noise / response.gain * np.sqrt(max(response.shared_noise, 0))
        )
        _add_photons(light, chances, photons, clouds, cloud_table(sigmas[: clouds.max() + 1]), charge)
        adu = self.digitise(
            charge[:, _EDGE:-_EDGE, _EDGE:-_EDGE] * np.float32(response.gain) + np.float32(response.pedestal)
        )
        counts = [recounted(spectrum, adu) for spectrum in self.spectra]
        return np.concatenate(
            [c * s.counts.sum() / c.sum() for c, s in zip(counts, self.spectra, strict=True)]
        )


@dataclass(frozen=True)
class Match:
    response: Response
    cloud_sigmas_px: FloatArray
    # Relative.
    gain_error: float
    spectra: list[Spectrum]
    fitted: list[FloatArray]


def _slopes(twin: Twin, x: FloatArray, here: FloatArray, moves: FloatArray, both_ways: bool) -> FloatArray:
    """The change of the counts with each parameter, from trials along the rows of `moves`."""
    flipped = np.abs(moves - (x + moves).clip(_LOWEST, _HIGHEST) + x).sum(axis=1) > 1e-9
    moves = np.where(flipped[:, None], -moves, moves)
    ahead = (x + moves).clip(_LOWEST, _HIGHEST)
    behind = (x - moves * both_ways).clip(_LOWEST, _HIGHEST)
    changes = [
        twin.counts(a, 0) - (twin.counts(b, 0) if both_ways else here)
        for a, b in zip(ahead, behind, strict=True)
    ]
    return np.linalg.lstsq(ahead - behind, changes)[0].T


def match(twin: Twin, hold_gain: bool, hold_pedestal: bool) -> Match:
    """Gauss-Newton steps, with the slopes from one set of random numbers and the misfit from others."""
    measured = np.concatenate([spectrum.counts for spectrum in twin.spectra])
    scarcity = twin.spectra[0].counts.sum() / (_FRAMES * (_SIDE - 2 * _EDGE) ** 2)
    errors = np.sqrt((measured + 3) * (1 + scarcity / 3) + (0.004 * measured) ** 2)
    ends = np.cumsum([len(spectrum.counts) for spectrum in twin.spectra])
    errors[ends - 1] *= 10
    free = np.flatnonzero([not hold_gain, True, not hold_pedestal, *[True] * 9])
    x = np.array([0, 0, 0, 0, 0, 100 * twin.start.gain_spread**2, 0, 0, 0.6, 0.6, 0.5, 0])
    centre, moves = x * (np.arange(len(x)) != 5), np.diag(_STEP)[free]
    for stage in range(_STAGES):
        slopes = _slopes(twin, x, twin.counts(x, 0), moves, both_ways=stage > 0)[:, free]
        before = x.copy()
        for seeds in ((1,), (1,), (1, 2, 3)) if stage else ((0,), (0,)):
            fitted = np.mean([twin.counts(x, seed) for seed in seeds], axis=0)
            # Bins that a real detector's quirks spoil lose their say.
            weights = 1 / np.hypot(errors, (measured - fitted) / 8)
            design = np.vstack([slopes * weights[:, None], np.diag(2 / _PRIOR[free])])
            target = np.concatenate([(measured - fitted) * weights, (2 * (centre - x) / _PRIOR)[free]])
            step = lsq_linear(design, target, ((_LOWEST - x)[free], (_HIGHEST - x)[free]), "bvls").x
            x[free] += step * min(1, 3 / np.abs(step / _STEP[free]).max())
            x = x.clip(_LOWEST, _HIGHEST)
        # Overlapping windows and an inexact twin call for this factor, found on simulated detectors.
        gain_error = 0.0 if hold_gain else 5 * float(np.sqrt(np.linalg.inv(design.T @ design)[0, 0]))
        if gain_error < 0.004 or (stage and abs(x[0] - before[0]) < gain_error / 2):
            break
        # Along a combination that barely changes the spectra, a short trial would measure only noise.
        _, strengths, directions = np.linalg.svd(design * _STEP[free], full_matrices=False)
        moves = np.zeros_like(moves)
        moves[:, free] = directions * _STEP[free] * np.minimum(40 / strengths, 2.5)[:, None]
    _random_numbers.cache_clear()
    _modes.cache_clear()
    return Match(*twin.response(x), gain_error, twin.spectra, np.split(fitted + slopes @ step, ends[:-1]))
