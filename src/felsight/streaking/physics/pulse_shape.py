"""What is read from a time profile that is sampled in equal steps."""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled


@compiled
def full_width(profile: FloatArray) -> float:
    """The FWHM in steps, between the outermost crossings of half the height."""
    half = profile.max() / 2
    first, last = 0, len(profile) - 1
    while profile[first] < half:
        first += 1
    while profile[last] < half:
        last -= 1
    width = float(last - first)
    if first > 0:
        width += (profile[first] - half) / (profile[first] - profile[first - 1])
    if last < len(profile) - 1:
        width += (profile[last] - half) / (profile[last] - profile[last + 1])
    return width


def mean_and_rms(values: FloatArray, weights: FloatArray) -> tuple[float, float]:
    mean = float(values @ weights / weights.sum())
    return mean, float(np.sqrt((values - mean) ** 2 @ weights / weights.sum()))
