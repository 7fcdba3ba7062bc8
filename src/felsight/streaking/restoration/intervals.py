"""The last correction to the any-ring network's errors, measured on the project's simulated pulses.

The network learned them on a mixture of rings and pulses. On a SASE pulse it misses more fine structure than
it expects, and the more so the fewer the tubes. In rebuilt tubes it is too cautious.
"""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration.views import VIEW_BINS

# Factors for pixels with signal, on rings of these many tubes.
_TUBES = (8, 16, 32)
_HEALTHY = (1.22, 1.1, 1.0)
_REBUILT = (1.1, 0.9, 0.76)
# The factor for an empty pixel, whose error is the restored value itself and so is known closely. It gives
# way to the others up to this share of the shot's maximum.
_EMPTY, _SIGNAL_SHARE = 0.995, 0.02
# Lines narrower than a bin are harder still. Sharpness is the mean square step from bin to bin, over the
# image's mean square. Between these two sharpnesses, errors grow from the first factor to the second.
_SHARPNESSES, _SHARP_FACTORS = (0.12, 0.42), (1.0, 1.85)


def sharpness_factors(restored: FloatArray) -> FloatArray:
    """By shot. Only a ring with less than a view of bins is likely to have such lines."""
    if restored.shape[1] >= VIEW_BINS:
        return np.ones(len(restored))
    images = restored.astype(float)
    steps, power = ((values**2).sum(axis=(1, 2)) for values in (np.diff(images, axis=1), images))
    return np.interp(steps / power.clip(1e-300), _SHARPNESSES, _SHARP_FACTORS)


def calibrate(restored: FloatArray, errors: FloatArray, failed: BoolArray, noisy: FloatArray) -> None:
    """Scale `errors` in place. `noisy` is 1 for a shot where noise rules, and 0 for a very bright one."""
    healthy, rebuilt = (np.interp(failed.shape[1], _TUBES, factors) for factors in (_HEALTHY, _REBUILT))
    factors = np.where(failed, rebuilt, ((healthy * sharpness_factors(restored)) ** noisy)[:, None]).astype(
        np.float32
    )[:, None]
    knee = _SIGNAL_SHARE * restored.max(axis=(1, 2), keepdims=True).clip(1e-30)
    errors *= _EMPTY + np.minimum(restored, knee) * ((factors - _EMPTY) / knee)
