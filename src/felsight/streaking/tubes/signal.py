"""Tell whether a shot holds streaked electrons at all, and not just noise or background."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled

_FEWEST_PIXELS = 8
# What is left of a shot once each tube's straight line is taken off is rounding, if its power is under this
# share.
_ROUNDING = 1e-12
# In noise, neighbouring bins correlate by up to this many standard errors, or by this many accidental pairs
# of counts.
_NOISE_SIGMAS, _ACCIDENTAL_PAIRS = 3, 2
# In noise, the variance of the tubes' means stays under this many times what their pixels' scatter explains.
_NOISE_UNEVENNESS = 6


class _SignalPower(NamedTuple):
    """These are each shot's sums over the healthy tubes, once each tube's straight line is taken off."""

    power: FloatArray
    # Of each bin times the one before.
    together: FloatArray
    # The pixels that were not zero.
    filled: FloatArray


@compiled
def _add_up(
    images: FloatArray, used: FloatArray, lines: FloatArray, ramp: FloatArray, sums: _SignalPower
) -> None:
    """Fill `sums`. `lines` holds each tube's mean and its slope along `ramp`, as (shot, 2, tube)."""
    shots, bins, tubes = images.shape
    for shot in range(shots):
        power = together = filled = 0.0
        for e in range(bins):
            earlier = e - 1 if e else 0
            for t in range(tubes):
                mean, slope = lines[shot, 0, t], lines[shot, 1, t]
                shape = used[shot, t] * (images[shot, e, t] - mean - slope * ramp[e])
                before = images[shot, earlier, t] - mean - slope * ramp[earlier]
                power += shape * shape
                together += shape * before if e else 0.0
                filled += used[shot, t] if images[shot, e, t] else 0.0
        sums.power[shot], sums.together[shot], sums.filled[shot] = power, together, filled


def has_signal(images: FloatArray, failed: BoolArray) -> BoolArray:
    """Say where neighbouring bins rise and fall together, or the tubes differ far past their noise."""
    bins, used = images.shape[1], np.where(failed, 0.0, 1.0)
    ramp = np.linspace(-1, 1, bins)
    lines = np.array([np.full(bins, 1 / bins), ramp / (ramp @ ramp)]) @ images
    sums = _SignalPower(*np.empty((3, len(images))))
    _add_up(images, used, lines, ramp, sums)
    means, tubes = lines[:, 0] * used, used.sum(axis=1).clip(1)
    unevenness = (used * (means - (means.sum(axis=1) / tubes)[:, None]) ** 2).sum(axis=1) / tubes
    from_noise = _NOISE_SIGMAS / np.sqrt(bins * tubes) + _ACCIDENTAL_PAIRS / sums.filled.clip(1)
    is_filled = (sums.filled >= _FEWEST_PIXELS) & (sums.power > _ROUNDING * (means**2).sum(axis=1))
    is_uneven = bins * unevenness > _NOISE_UNEVENNESS * sums.power / (bins * tubes)
    return is_filled & ((sums.together > from_noise * sums.power) | is_uneven)
