"""Physical speckle is a random field on a grid finer than the cells, with a Gaussian pupil.

A speckle's size is the full width at half height of the intensity's autocorrelation.
"""

import numpy as np
from scipy import fft

from felsight.core.arrays import Array, FloatArray, IntArray

FWHM_PER_SIGMA = 2.3548
SMALLEST_CELLS, LARGEST_CELLS = 0.3, 12.0
# Plane waves with less of the largest amplitude than this are left out. They hold 10⁻⁵ of the light.
_FAINTEST_WAVE = 3e-3


def oversampling(size_cells: float) -> int:
    """Return the number of grid points along a cell's side."""
    return int(np.clip(np.ceil(4.5 / size_cells), 3 if size_cells < 4 else 2, 9))


def pupil(shape: tuple[int, int], size: float) -> FloatArray:
    """Return the standard deviation of each plane wave's two parts, for a mean intensity of 1."""
    # The transform wraps round, so it is made larger than the frame.
    sides = [fft.next_fast_len(side + int(3 * size)) for side in shape]
    rows, columns = (np.exp(-2 * (np.pi * size / FWHM_PER_SIGMA * fft.fftfreq(side)) ** 2) for side in sides)
    spreads = np.outer(rows, columns).astype(np.float32)
    inside = spreads > _FAINTEST_WAVE
    return np.where(inside, spreads / np.sqrt(2 * (spreads[inside] ** 2).sum()), np.float32(0))


def mode_intensities(rng: np.random.Generator, count: int, shape: tuple[int, int], size: float) -> FloatArray:
    """Draw independent fully coherent patterns of mean 1, with the size in grid points."""
    spreads = pupil(shape, size)
    inside, waves = spreads > 0, np.zeros((count, *spreads.shape), np.complex64)
    amplitudes = rng.standard_normal((count, 2 * inside.sum()), np.float32).view(np.complex64)
    waves[:, inside] = amplitudes * spreads[inside]
    field = fft.fft2(waves, overwrite_x=True)[:, : shape[0], : shape[1]]
    return field.real**2 + field.imag**2


def cell_correlation(size_cells: float, lags: IntArray, points: int = 16) -> FloatArray:
    """Return one mode's covariance of cells `lags` apart along one axis. Its square at lag 0 is β."""
    within = (np.arange(points) - np.arange(points)[:, None]).ravel() / points
    return np.exp(-0.5 * ((lags[:, None] + within) * FWHM_PER_SIGMA / size_cells) ** 2).mean(axis=1)


_SIZES = np.geomspace(0.05, LARGEST_CELLS, 60)
_PROFILES = np.array([cell_correlation(size, np.arange(30)) for size in _SIZES])
_NEIGHBOUR = _PROFILES[:, 1] / _PROFILES[:, 0]
_AREAS = (2 * _PROFILES.sum(axis=1) / _PROFILES[:, 0] - 1) ** 2


def size_from_correlation(neighbour: float) -> float:
    """Return the speckle size in cells at which neighbouring cells have this correlation coefficient."""
    return float(np.interp(neighbour, _NEIGHBOUR, _SIZES))


def cells_in_speckle(neighbour: FloatArray | float) -> FloatArray:
    """Return the correlation coefficient summed over all lags, given that of nearest neighbours."""
    return np.asarray(np.interp(neighbour, _NEIGHBOUR, _AREAS))


def binned(values: Array, factor: int) -> Array:
    """Sum over squares of the last two axes. A square cut by the far edge keeps what it has."""
    if factor == 1:
        return values
    for axis in (-2, -1):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], factor), axis=axis)
    return values
