"""Keeping the network from harming a shot that is more exact than it is.

The network has an error of its own, about 1% of a bright pixel. Its correction to a shot is kept where it is
well above that, as it is for noise, background or unequal gains. A smaller one is cut down to what the shot's
noise accounts for, so the answer tends to the input as the shot gets brighter.
"""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.restoration.intervals import calibrate, sharpness_factors
from felsight.streaking.restoration.shot_noise import counted_electron, shot_noise

# A correction mends a real fault if its mean square is this many times the variance that is predicted.
_FAULT_OVER_PREDICTED = 4.0
# It is taken for noise if it is this share of that variance, and of the image's mean square,
_NOISE_OVER_PREDICTED, _NOISE_OVER_POWER = 0.5, 1e-3
# unless the shot's noise is known, and the correction is this many times as large.
_MOST_OVER_NOISE = 3
# The share of a bright shot's noise that the correction removes, as measured on simulated shots. It is
# less for sharp lines.
_NOISE_REMOVED = 0.35
# Where noise is less than this share of a correction, the rest would outweigh what its removal gains.
_LEAST_NOISE_SHARE = 0.25


class _Means(NamedTuple):
    """Over each shot's healthy tubes: of the image, and the squares of it, its correction and its error."""

    level: FloatArray
    power: FloatArray
    change: FloatArray
    predicted: FloatArray
    # And the size of one electron where they were counted, or else 0.
    electron: FloatArray


@compiled
def _means(images: FloatArray, restored: FloatArray, errors: FloatArray, failed: BoolArray) -> _Means:
    shots, bins, tubes = images.shape
    means = _Means(np.zeros(shots), np.zeros(shots), np.zeros(shots), np.zeros(shots), np.zeros(shots))
    for shot in range(shots):
        share = (~failed[shot]) / (bins * (tubes - failed[shot].sum()))
        level = power = change = predicted = 0.0
        for e in range(bins):
            for tube in range(tubes):
                value = np.float64(images[shot, e, tube])
                level += share[tube] * value
                power += share[tube] * value**2
                change += share[tube] * (restored[shot, e, tube] - value) ** 2
                predicted += share[tube] * np.float64(errors[shot, e, tube]) ** 2
        means.level[shot], means.power[shot] = level, power
        means.change[shot], means.predicted[shot] = change, predicted
        means.electron[shot] = counted_electron(images[shot], failed[shot])
    return means


def _share_above(change: FloatArray, threshold: FloatArray) -> FloatArray:
    """Rises from 0 at the threshold to 1 at twice that."""
    return np.divide(change - threshold, threshold, out=np.ones_like(change), where=threshold > 0).clip(0, 1)


def _share_beyond_doubt(means: _Means) -> FloatArray:
    """How much of each correction to keep for its size alone."""
    as_fault = _share_above(means.change, _FAULT_OVER_PREDICTED * means.predicted)
    least_noise = np.maximum(_NOISE_OVER_PREDICTED * means.predicted, _NOISE_OVER_POWER * means.power)
    is_no_noise = (means.electron > 0) & (means.change > _MOST_OVER_NOISE * means.electron * means.level)
    return np.maximum(as_fault, np.where(is_no_noise, 0, _share_above(means.change, least_noise)))


def keep_to_input(images: FloatArray, failed: BoolArray, restored: FloatArray, errors: FloatArray) -> None:
    """Move the healthy tubes of `restored`, and their standard `errors`, toward the input where need be."""
    means = _means(images, restored, errors, failed)
    beyond_doubt = _share_beyond_doubt(means)
    calibrate(restored, errors, failed, beyond_doubt)
    removed = _NOISE_REMOVED / sharpness_factors(restored) ** 3
    for shot in np.flatnonzero((beyond_doubt < 1) & (means.change > 0)):
        healthy, noise = ~failed[shot], shot_noise(images[shot], failed[shot])
        spectra = images[shot][:, healthy].astype(float)
        variance = noise.electronic**2 + noise.least_electron * max(means.level[shot], 0)
        for_noise = removed[shot] * (variance / means.change[shot] - _LEAST_NOISE_SHARE)
        kept = np.clip(for_noise, beyond_doubt[shot], 1)
        blend = (kept * restored[shot][:, healthy] + (1 - kept) * spectra).clip(0)
        # Even an empty pixel's mean is uncertain, by about half an electron.
        scatter = np.sqrt(noise.electronic**2 + noise.electron * (blend + noise.electron / 4))
        if not means.electron[shot]:
            # What is held back may have been a real gain difference or background, which then stays in.
            scatter = np.hypot(scatter, restored[shot][:, healthy] - spectra)
        restored[shot][:, healthy] = blend
        errors[shot][:, healthy] = kept * errors[shot][:, healthy] + (1 - kept) * scatter
