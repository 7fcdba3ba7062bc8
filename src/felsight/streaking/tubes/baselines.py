"""These are the paper's two baselines, which need no training."""

import numpy as np
from scipy.ndimage import uniform_filter

from felsight.core.arrays import BoolArray, FloatArray


def mean_of_neighbours(images: FloatArray, failed: BoolArray) -> FloatArray:
    """Each failed detector becomes the mean of the nearest healthy one on either side."""
    tubes = np.arange(failed.shape[1])
    sides = []
    for direction in (1, -1):
        round_the_ring = (tubes[:, None] + direction * tubes) % len(tubes)
        nearest = round_the_ring[tubes, failed[:, round_the_ring].argmin(axis=2)]
        sides.append(np.take_along_axis(images, nearest[:, None], axis=2))
    return (sides[0] + sides[1]) / 2


def wiener(images: FloatArray, failed: BoolArray) -> FloatArray:
    """Apply Lim's adaptive filter over 3 × 3 pixels, with the mean local variance as the noise.

    Gaps are filled first.
    """
    filled = mean_of_neighbours(images, failed).astype(float)
    mean, square = (uniform_filter(values, (1, 3, 3), mode="constant") for values in (filled, filled**2))
    variance = square - mean**2
    noise = variance.mean(axis=(1, 2), keepdims=True)
    return (mean + (1 - noise / np.maximum(variance, 1e-300)).clip(0) * (filled - mean)).astype(np.float32)
