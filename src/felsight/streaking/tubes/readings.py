"""Read the few numbers by which a tube is judged in each shot, and fit the ring's streak."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.orientation import fit_terms

# A few counted electrons may fall in the same bins twice by chance. A spectrum is stuck if it fills the first
# number of bins and repeats twice, or the second and repeats once.
_FEWEST_STUCK_BINS, _SURELY_STUCK_BINS = 4, 12
# These sizes draw the streak toward zero where the tubes with signal cannot fix it. Their weights sum to 1.
_STREAK_SIZES = np.sqrt([1e6, 1e3, 1e3])


class Readings(NamedTuple):
    """These are what a tube is judged by, each as (shot, detector)."""

    yields: FloatArray
    # The yield's variance, from second differences along energy. A sharp line makes it too large.
    noise: FloatArray
    # How many bins are not zero.
    filled: FloatArray
    # Whether the spectrum is that of the shot before, or has one value throughout, unlike most others.
    stuck: BoolArray
    # Σ y exp(iθ), with θ from −π to π across the window. A line shows as its size and phase; flat noise
    # cancels.
    line: Array


class _SpectrumSums(NamedTuple):
    """These are sums along energy, as (shot, detector)."""

    squared_bends: FloatArray
    # How many bins differ from zero, from the shot before, and from the first bin.
    filled: FloatArray
    changed: FloatArray
    uneven: FloatArray


@compiled
def _sums_along_energy(spectra: FloatArray) -> _SpectrumSums:
    """Sum spectra (shot, detector, energy). The first shot is compared with the second."""
    shots, tubes, bins = spectra.shape
    size, zero, one = (shots, tubes), np.float32(0), np.float32(1)
    sums = _SpectrumSums(np.empty(size), np.empty(size), np.empty(size), np.empty(size))
    for shot in range(shots):
        earlier = abs(shot - 1) % shots
        for tube in range(tubes):
            bends = filled = changed = uneven = zero
            for e in range(bins):
                value = spectra[shot, tube, e]
                filled += one if value != 0 else zero
                changed += one if value != spectra[earlier, tube, e] else zero
                uneven += one if value != spectra[shot, tube, 0] else zero
            for e in range(bins - 2):
                middle = spectra[shot, tube, e + 1]
                bends += ((spectra[shot, tube, e + 2] - middle) - (middle - spectra[shot, tube, e])) ** 2
            sums.squared_bends[shot, tube], sums.filled[shot, tube] = bends, filled
            sums.changed[shot, tube], sums.uneven[shot, tube] = changed, uneven
    return sums


def _alone_at_zero(values: FloatArray) -> BoolArray:
    return (values == 0) & ((values > 0).mean(axis=1, keepdims=True) > 0.5)


def read_tubes(images: FloatArray) -> Readings:
    bins = images.shape[1]
    phases = ((np.arange(bins, dtype=np.float32) + 0.5) / bins - 0.5) * np.float32(2 * np.pi)
    plain = np.array([np.ones_like(phases), np.cos(phases), np.sin(phases)]) @ images
    total, real, imaginary = plain.astype(float).swapaxes(0, 1)
    sums = _sums_along_energy(np.ascontiguousarray(images.swapaxes(1, 2), np.float32))
    repeats = _alone_at_zero(sums.changed) & (sums.filled >= _FEWEST_STUCK_BINS)
    lasts = np.roll(repeats, 1, axis=0) | np.roll(repeats, -1, axis=0)
    is_constant = _alone_at_zero(sums.uneven) & (sums.filled > 0)
    stuck = is_constant | (repeats & (lasts | (sums.filled >= _SURELY_STUCK_BINS)))
    # A second difference has 1 + 4 + 1 times a bin's variance.
    return Readings(total, sums.squared_bends / 6, sums.filled, stuck, real + 1j * imaginary)


class Streak(NamedTuple):
    """This is a sinusoid round the ring through the lines' phases θ. Each field is (shot, detector)."""

    # The shift toward each tube, and its derivative by the tube's angle.
    along: FloatArray
    across: FloatArray
    # Where the other tubes put this one's line.
    predicted: FloatArray


def fit_streak(line: Array, usable: BoolArray, angles_rad: FloatArray) -> Streak:
    cosines, sines = np.cos(angles_rad), np.sin(angles_rad)
    basis = np.array([np.ones_like(cosines), cosines, sines])
    weights = np.where(usable, np.abs(line), 0)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    # The fit of each tube's unit vector gives the matrix from the lines' positions to the terms.
    solver = fit_terms(np.eye(len(angles_rad)), weights, basis, _STREAK_SIZES)
    positions = np.angle(line)
    centre, x, y = (solver @ positions[..., None]).transpose(1, 0, 2)
    along = x * cosines + y * sines
    leverage = (solver * basis).sum(axis=1).clip(max=0.99)
    return Streak(along, y * cosines - x * sines, (centre + along - leverage * positions) / (1 - leverage))
