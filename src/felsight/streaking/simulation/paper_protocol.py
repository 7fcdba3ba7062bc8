"""Make shots as Meier et al. did: random peaks, saturated pixels, Gaussian noise and min-max scaling."""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.forward import PAPER_FWHM_PER_SIGMA, PHASE_STEPS, add_streaks, streak_pattern
from felsight.streaking.physics.instrument import PAPER

MOST_PEAKS = 20
LARGEST_KICK_EV = 100.0
_BINS = PAPER.energy_bins
# A peak's FWHM on each axis is up to this many steps, and it is followed for so many standard deviations.
_WIDEST_PEAK, _REACH = 7, 4.5
# Fewer than this many single pixels of the spectrogram are raised too.
_HOT_PIXELS = 15
_SATURATED_SHARE, _LARGEST_SIGMA = 0.1, 0.1
_EMISSION = PAPER.emission.astype(np.float32)


@compiled
def _add_peak(rng: np.random.Generator, spectra: FloatArray, phase: int, kick_ev: float) -> None:
    height = rng.random()
    time_sigma = max(_WIDEST_PEAK * rng.random(), 1e-3) / PAPER_FWHM_PER_SIGMA
    energy_sigma = max(_WIDEST_PEAK * rng.random(), 1e-3) / PAPER_FWHM_PER_SIGMA
    centre = int(rng.random() * (_BINS - 2 * kick_ev) + kick_ev)
    reach = int(_REACH * energy_sigma)
    first, last = max(0, centre - reach), min(_BINS, centre + reach + 1)
    line = np.exp(-0.5 * ((np.arange(first, last) - centre) / energy_sigma) ** 2)
    for step in range(-int(_REACH * time_sigma), int(_REACH * time_sigma) + 1):
        weight = height * np.exp(-0.5 * (step / time_sigma) ** 2)
        row = spectra[(phase + step) % PHASE_STEPS]
        for e in range(last - first):
            row[first + e] += weight * line[e]


@compiled
def _streaked(
    rng: np.random.Generator, kicks_ev: FloatArray, peaks: IntArray, phase: int, pattern: FloatArray
) -> FloatArray:
    tubes = np.zeros((len(kicks_ev), pattern.shape[1], _BINS), np.float32)
    for shot, kick in enumerate(kicks_ev):
        spectra = np.zeros((PHASE_STEPS, _BINS), np.float32)
        for _ in range(peaks[shot]):
            _add_peak(rng, spectra, phase if phase >= 0 else int(rng.random() * PHASE_STEPS), kick)
        for _ in range(int(rng.random() * _HOT_PIXELS)):
            spectra[int(rng.random() * PHASE_STEPS), int(rng.random() * _BINS)] += rng.random()
        add_streaks(spectra, kick * pattern, tubes[shot])
    return tubes


def min_max(images: FloatArray) -> FloatArray:
    """Put each shot on a scale of 0 to 1. A constant shot becomes zero."""
    low = images.min(axis=(1, 2), keepdims=True)
    span = images.max(axis=(1, 2), keepdims=True) - low
    return (images - low) / np.where(span > 0, span, 1)


def clean_images(
    rng: np.random.Generator, shots: int, peaks: IntArray | None = None, phase: int = -1
) -> tuple[FloatArray, FloatArray]:
    """Return min-max scaled images (shot, energy, detector) and their kicks in eV.

    `peaks` fixes each shot's number of peaks, and `phase` puts them all at one phase step.
    """
    kicks = rng.uniform(0, LARGEST_KICK_EV, shots)
    peaks = rng.integers(1, MOST_PEAKS + 1, shots) if peaks is None else peaks
    tubes = _streaked(rng, kicks, peaks, phase, streak_pattern(PAPER))
    return min_max(np.ascontiguousarray(tubes.transpose(0, 2, 1)) * _EMISSION), kicks


@compiled
def _stretch(pixels: FloatArray) -> None:
    """Apply `min_max` to one flat image, in place."""
    low = high = pixels[0]
    for value in pixels:
        low, high = min(low, value), max(high, value)
    span = high - low if high > low else np.float32(1)
    for at in range(len(pixels)):
        pixels[at] = (pixels[at] - low) / span


@compiled
def _spoil(rng: np.random.Generator, images: FloatArray, failed: BoolArray) -> None:
    for shot in range(len(images)):
        image = images[shot]
        pixels = image.reshape(-1)
        # The gaps between saturated pixels are fewer to draw than the pixels.
        at = rng.geometric(_SATURATED_SHARE) - 1
        while at < len(pixels):
            pixels[at] = 1
            at += rng.geometric(_SATURATED_SHARE)
        _stretch(pixels)
        sigma = _LARGEST_SIGMA * rng.random()
        for at in range(len(pixels)):
            pixels[at] += sigma * rng.standard_normal()
        _stretch(pixels)
        for tube in range(image.shape[1]):
            if failed[shot, tube]:
                image[:, tube] = 0
        _stretch(pixels)


def add_noise(rng: np.random.Generator, clean: FloatArray, failed: BoolArray) -> FloatArray:
    """Saturate a tenth of the pixels, add Gaussian noise of σ ~ U(0, 0.1), and zero the failed detectors."""
    noisy = np.array(clean, np.float32, order="C")
    _spoil(rng, noisy, failed)
    return noisy
