"""Whether a shot holds streaked electrons at all, and not just noise or background."""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled

_FEWEST_PIXELS = 8
# What is left of a shot once each tube's straight line is taken off is rounding, if its power is under this
# share.
_ROUNDING = 1e-12
# In noise, neighbouring bins correlate by up to this many standard errors, or by this many chance pairs of
# counts.
_CHANCE_SIGMAS, _CHANCE_PAIRS = 3, 2
# In noise, the variance of the tubes' means stays under this many times what their pixels' scatter explains.
_CHANCE_UNEVENNESS = 6


@compiled
def has_signal(images: FloatArray, failed: BoolArray) -> BoolArray:
    """True where neighbouring bins rise and fall together, or the tubes differ far past their noise."""
    shots, bins, tubes = images.shape
    found, ramp = np.zeros(shots, np.bool_), np.linspace(-1, 1, bins)
    means, slopes, before = np.empty(tubes), np.empty(tubes), np.empty(tubes)
    for shot in range(shots):
        used = np.where(failed[shot], 0.0, 1.0)
        means[:], slopes[:], before[:] = 0, 0, 0
        filled = power = together = 0.0
        for e in range(bins):
            for t in range(tubes):
                means[t] += images[shot, e, t]
                slopes[t] += images[shot, e, t] * ramp[e]
                filled += used[t] * (images[shot, e, t] != 0)
        means /= bins
        slopes /= (ramp**2).sum()
        for e in range(bins):
            for t in range(tubes):
                shape = used[t] * (images[shot, e, t] - means[t] - slopes[t] * ramp[e])
                power = power + shape * shape
                together = together + shape * before[t]
                before[t] = shape
        if filled >= _FEWEST_PIXELS and power > _ROUNDING * (means**2 * used).sum():
            pixels = bins * used.sum()
            alike = together > (_CHANCE_SIGMAS / np.sqrt(pixels) + _CHANCE_PAIRS / filled) * power
            found[shot] = alike or bins * means[used > 0].var() > _CHANCE_UNEVENNESS * power / pixels
    return found
