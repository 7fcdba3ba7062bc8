"""The last correction to the any-ring network's errors, measured on the project's simulated pulses.

The network learned them on a mixture of rings and pulses, so it misses more than it expects of a shot with
fringes or sharp lines. Where electrons were counted, the shot itself shows how much.
"""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration.correction import Correction, quotient
from felsight.streaking.restoration.shot_noise import ShotNoise
from felsight.streaking.restoration.views import VIEW_BINS

# Factors for pixels with signal, on rings of these many tubes.
_TUBES = (8, 16, 32)
_COUNTED = (1.02, 0.98, 0.93)
_ANALOGUE = (1.15, 1.08, 1.0)
_REBUILT = (0.92, 0.75, 0.68)
# What the network misses in the healthy tubes, it misses in the rebuilt ones by this power of that factor.
_REBUILT_POWER = 1.5
# This share of a correction's mean square is noise that it removed.
_NOISE_IN_CHANGE = 0.92
# How much that mean square scatters, over how much the predicted variance does. Both are relative.
_CHANGE_SCATTER = 0.25
# The variance that a shot shows is kept within these multiples of the predicted one.
_SHOWN_VARIANCES = (0.3, 4.0)
# The factor for an empty pixel, whose error is the restored value itself and so is known closely. It gives
# way to the others up to this share of the shot's maximum.
_EMPTY, _SIGNAL_SHARE = 0.995, 0.02
# Sharpness is the mean square step from bin to bin, over the image's mean square. Between these two
# sharpnesses, errors grow from the first factor to the second.
_SHARPNESSES, _SHARP_FACTORS = (0.12, 0.42), (1.0, 1.6)
# Where electrons were counted, the noise shows most of that, and this power of the factor is left.
_SHARP_POWER_IF_COUNTED = 0.25
# Electronic noise can hide a whole signal, which then comes back as nearly blank. Its errors are at least
# this share of that noise, and that floor goes as its peak rises through these multiples of the noise.
_HIDDEN_ERROR, _HIDDEN_PEAKS = 0.5, (0.5, 2.0)


def _factors_from_sharpness(restored: FloatArray) -> FloatArray:
    """By shot. Only a ring with less than a view of bins is likely to have lines narrower than a bin."""
    if restored.shape[1] >= VIEW_BINS:
        return np.ones(len(restored))
    images = restored.astype(float)
    steps, power = ((values**2).sum(axis=(1, 2)) for values in (np.diff(images, axis=1), images))
    return np.interp(quotient(steps, power), _SHARPNESSES, _SHARP_FACTORS)


def _factors_from_noise(correction: Correction) -> FloatArray:
    """Where the noise is known, the error is what the correction left of it."""
    change, predicted, noise = correction.change, correction.predicted, correction.noise
    # A correction as large as the noise mends more than noise, and then says nothing of the error.
    least = predicted * np.minimum(quotient(change, noise), 1) ** 2
    shown = quotient(np.maximum(noise - _NOISE_IN_CHANGE * change, least), predicted).clip(*_SHOWN_VARIANCES)
    weight = 1 / (1 + (_CHANGE_SCATTER * quotient(change, predicted)) ** 2)
    return np.sqrt(1 + weight * (shown - 1))


def calibrate(
    restored: FloatArray, errors: FloatArray, failed: BoolArray, correction: Correction, noise: ShotNoise
) -> None:
    """Scale `errors` in place."""
    is_counted = noise.is_counted
    counted, analogue, rebuilt = (
        np.interp(failed.shape[1], _TUBES, row) for row in (_COUNTED, _ANALOGUE, _REBUILT)
    )
    sharp = _factors_from_sharpness(restored)
    shown = np.where(is_counted, _factors_from_noise(correction) * sharp**_SHARP_POWER_IF_COUNTED, sharp)
    healthy = shown * np.where(is_counted, counted, analogue)
    in_rebuilt = rebuilt * shown.clip(1) ** _REBUILT_POWER
    factors = np.where(failed, in_rebuilt[:, None], healthy[:, None]).astype(np.float32)[:, None]
    peaks = restored.max(axis=(1, 2))
    knee = _SIGNAL_SHARE * peaks[:, None, None].clip(1e-30)
    errors *= _EMPTY + np.minimum(restored, knee) * ((factors - _EMPTY) / knee)
    hidden = noise.electronic * np.interp(
        quotient(peaks, noise.electronic), _HIDDEN_PEAKS, (_HIDDEN_ERROR, 0)
    )
    dim = np.flatnonzero(hidden)
    errors[dim] = np.hypot(errors[dim], hidden[dim, None, None])
