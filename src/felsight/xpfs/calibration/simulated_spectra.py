"""Simulate the spectra of the frames, for the last step of calibration to match them to the measured ones.

The formula for the spectrum takes the light as even across a window. Speckle of a few pixels is not, and
in crowded frames that would put the gain out by 10% or more. The simulation has such speckle, and clipping
and rounding too. It keeps its random numbers from one trial to the next, so that differences are smooth.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.calibration.spectrum import CLOUDS_PX, GROUPS, ChargeSpectrum, DetectorResponse
from felsight.xpfs.simulation.clouds import add_cloud, cloud_table

# The simulated frames are squares, of which a rim that has lost charge over the edge is cut off.
_FRAMES, _SIDE, _RIM = 400, 56, 3
PIXELS = _FRAMES * (_SIDE - 2 * _RIM) ** 2
# The frames share this many speckle patterns, and their photons this many draws of place, cloud and charge.
_PATTERNS, _DRAWS = 100, 1 << 16
# Two primes that scatter a quarter pixel's photons over those draws, and the most photons that it takes.
_PIXEL_STRIDE, _PHOTON_STRIDE, _MOST_PHOTONS = 40503, 7919, 60
# A histogram's uneven bins are looked up in a table of this many even ones.
_LOOKUP = 8192
_NARROWEST_PX, _WIDEST_PX = 0.02, 1.3


class SimulationParameters(NamedTuple):
    """These say how the simulation differs from its start. Those of the light describe it outright."""

    log_gain: float = 0.0
    log_noise: float = 0.0
    # In noise widths.
    pedestal: float = 0.0
    log_cloud: float = 0.0
    # Of the cloud widths about their mean.
    cloud_stretch: float = 0.0
    # Of one photon's charge, in units of 0.01.
    gain_variance: float = 0.0
    log_rate: float = 0.0
    # Of the tiles' rates, in the logarithm.
    rate_stretch: float = 0.0
    beta: float = 0.6
    # Of neighbouring pixels' speckle.
    correlation: float = 0.6
    # How far the speckle also varies within a pixel.
    within_pixel: float = 0.5
    cloud_skew: float = 0.0


class _RandomNumbers(NamedTuple):
    noise: FloatArray
    # For each draw of a photon, a normal number for its charge.
    heights: FloatArray
    # For each quarter pixel, a uniform number for how many photons it gets.
    uniforms: FloatArray
    # For each draw, uniform numbers for its place (row, column), and for its cloud.
    places: FloatArray
    clouds: FloatArray


@compiled
def _add_photons(
    rates: FloatArray,
    uniforms: FloatArray,
    places: FloatArray,
    heights: FloatArray,
    clouds: IntArray,
    table: FloatArray,
    charge: FloatArray,
) -> None:
    """Add each quarter pixel's Poisson photons by inversion, so that a small change of rate moves few."""
    pixel = 0
    for frame in range(len(rates)):
        for row in range(rates.shape[1]):
            for column in range(rates.shape[2]):
                pixel += 1
                rate, above = rates[frame, row, column], uniforms[frame, row, column]
                if above > rate:
                    continue
                term, count = np.exp(-rate), 0
                above += term
                while above < 1 and count < _MOST_PHOTONS:
                    draw = (pixel * _PIXEL_STRIDE + count * _PHOTON_STRIDE) % _DRAWS
                    row_px, column_px = (row + places[draw, 0]) / 2, (column + places[draw, 1]) / 2
                    add_cloud(charge[frame], row_px, column_px, table[clouds[draw]], heights[draw])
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


def recounted(spectrum: ChargeSpectrum, images: FloatArray) -> FloatArray:
    """Return the counts that other images give in a spectrum's bins."""
    low, scale = spectrum.edges[0], _LOOKUP / float(np.ptp(spectrum.edges))
    bin_of = np.searchsorted(spectrum.edges, low + (np.arange(_LOOKUP + 2) - 0.5) / scale)
    return _histogram(np.ascontiguousarray(images), np.array(spectrum.window, np.float32), low, scale, bin_of)


@lru_cache(maxsize=4)
def _random_numbers(seed: int) -> _RandomNumbers:
    rng = np.random.default_rng(seed)
    uniforms, uniform = rng.random((_FRAMES, 2 * _SIDE, 2 * _SIDE), np.float32), rng.random((_DRAWS, 3))
    noise, heights = rng.standard_normal((_FRAMES, _SIDE, _SIDE), np.float32), rng.standard_normal(_DRAWS)
    return _RandomNumbers(noise, heights, uniforms, uniform[:, :2].copy(), uniform[:, 2])


@lru_cache(maxsize=6)
def _modes(seed: int, correlation: float) -> FloatArray:
    """Return coherent patterns on half pixels, with this correlation between neighbouring pixels."""
    lags = np.arange(_SIDE) / 2
    cosines = np.cos(4 * np.pi * fft.fftfreq(2 * _SIDE) * lags[:, None])
    spectrum = 2 * np.sqrt(correlation) ** lags**2 @ cosines - 1
    along = np.sqrt(spectrum.clip(0)).astype(np.float32)
    parts = np.random.default_rng([seed, 1]).standard_normal(
        (_PATTERNS + 2, 2 * _SIDE, 4 * _SIDE), np.float32
    )
    field = fft.fft2(parts.view(np.complex64) * np.outer(along, along), norm="ortho")
    return (field.real**2 + field.imag**2) / 2


def _light(seed: int, beta: float, correlation: float, within: float) -> FloatArray:
    """Return speckle of mean 1: as many whole modes as β allows, and part of one more or of even light."""
    modes, whole = _modes(seed, correlation), min(int(1 / beta), 3)
    if whole in (1, 2):
        each = (whole + np.sqrt(max(whole * (beta * (whole + 1) - 1), 0))) / (whole * (whole + 1))
        weights = [each] * whole + [1 - whole * each]
    else:
        weights = [np.sqrt(beta / 3)] * 3
    patterns = (np.float32(weight) * modes[at : at + _PATTERNS] for at, weight in enumerate(weights))
    fine = sum(patterns, np.full(1, 1 - sum(weights), np.float32))
    coarse = fine[:, ::2, ::2].repeat(2, axis=1).repeat(2, axis=2)
    light = np.float32(within) * fine + np.float32(1 - within) * coarse
    return np.tile(light, (_FRAMES // _PATTERNS, 1, 1))


def forget_random_numbers() -> None:
    """Free the random numbers, which take a hundred megabytes."""
    _random_numbers.cache_clear()
    _modes.cache_clear()


@dataclass(frozen=True)
class SpectrumSimulation:
    start: DetectorResponse
    spectra: list[ChargeSpectrum]
    digitise: Callable[[FloatArray], FloatArray]

    def response(self, at: SimulationParameters) -> DetectorResponse:
        return replace(
            self.start,
            gain=self.start.gain * np.exp(at.log_gain),
            noise=self.start.noise * np.exp(at.log_noise),
            pedestal=self.start.pedestal + self.start.noise * at.pedestal,
            gain_spread=np.sqrt(at.gain_variance) / 10,
        )

    def cloud_sigmas_px(self, at: SimulationParameters) -> FloatArray:
        """Return the widths that the response's shares belong to at these parameters."""
        mean = self.start.cloud_shares @ CLOUDS_PX
        away = CLOUDS_PX - mean
        spread = np.sqrt(self.start.cloud_shares @ away**2) + _NARROWEST_PX
        skewed = np.minimum(away**2 / spread, 4 * spread) - spread
        sigmas = (mean + away * (1 + at.cloud_stretch) + skewed * at.cloud_skew) * np.exp(at.log_cloud)
        return sigmas.clip(np.minimum(CLOUDS_PX, _NARROWEST_PX), _WIDEST_PX)

    def _rates(self, at: SimulationParameters, gain: float) -> FloatArray:
        """Return each frame's photons per pixel. The frames follow the distribution of the measured tiles."""
        groups = np.searchsorted(GROUPS, (np.arange(_FRAMES) + 0.5) / _FRAMES) - 1
        tiles = (np.take(self.spectra[0].levels, groups) - self.start.pedestal).clip(1e-6 * gain)
        rates = tiles ** (1 + at.rate_stretch)
        return rates * (np.exp(at.log_rate) * tiles.mean() / rates.mean() / gain)

    def counts(self, at: SimulationParameters, seed: int) -> FloatArray:
        """Return the simulated spectra end to end, each scaled to the total of the measured one."""
        response, random = self.response(at), _random_numbers(seed)
        quarter_rates = (self._rates(at, response.gain) / 4).astype(np.float32)
        light = _light(seed, at.beta, at.correlation, at.within_pixel) * quarter_rates[:, None, None]
        clouds = np.searchsorted(np.cumsum(response.cloud_shares)[:-1], random.clouds)
        table = cloud_table(self.cloud_sigmas_px(at)[: clouds.max() + 1])
        noise, shared = response.noise / response.gain, max(response.shared_noise, 0)
        charge = random.noise * np.float32(noise * np.sqrt(1 - shared))
        charge += random.noise[:, :1, :1] * np.float32(noise * np.sqrt(shared))
        heights = 1 + response.gain_spread * random.heights
        _add_photons(light, random.uniforms, random.places, heights, clouds, table, charge)
        inner = charge[:, _RIM:-_RIM, _RIM:-_RIM]
        adu = self.digitise(inner * np.float32(response.gain) + np.float32(response.pedestal))
        scaled = []
        for spectrum in self.spectra:
            counts = recounted(spectrum, adu)
            scaled.append(counts * spectrum.counts.sum() / counts.sum())
        return np.concatenate(scaled)
