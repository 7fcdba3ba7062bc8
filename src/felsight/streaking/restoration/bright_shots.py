"""Keeping the network from harming a shot that is more exact than it is.

The network has an error of its own, about 1% of a bright pixel. Where the error that it predicts is well
above the shot's noise, its correction is cut down, so the answer tends to the input as the shot gets
brighter. The constants were measured on simulated shots.
"""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration.correction import Correction, quotient
from felsight.streaking.restoration.shot_noise import ShotNoise

# Between these predicted variances, over the noise's, the network goes from trusted to not.
_PREDICTED_OVER_NOISE = (0.8, 1.8)
# Where the noise is known only roughly, it is taken as no more than this many times the correction.
_MOST_NOISE_OVER_CHANGE = 3.0
# Between these mean squares, over the predicted variance, a correction comes to mend a real fault, such as a
# spike, and is trusted again.
_FAULT_OVER_PREDICTED = (4.0, 8.0)
# Well before that it may mend one, such as a gain difference or background, and the errors must allow for it.
_SUSPECT_OVER_PREDICTED = (0.15, 0.3)
# Of a bright shot's noise, the correction removes this share even where there are fringes.
_NOISE_REMOVED = 0.035
# Where noise is less than this share of a correction, its removal would gain next to nothing.
_LEAST_NOISE_SHARE = 0.5
# A correction of less than this share of the noise says nothing of any fault.
_WITHIN_NOISE = 0.7


def trust_in(correction: Correction) -> FloatArray:
    """From 1 for a shot whose correction is kept whole, to 0 for one where the input is the better."""
    noise = np.clip(_MOST_NOISE_OVER_CHANGE * correction.change, correction.least_noise, correction.noise)
    for_noise = np.interp(quotient(correction.predicted, noise), _PREDICTED_OVER_NOISE, (1, 0))
    for_fault = np.interp(quotient(correction.change, correction.predicted), _FAULT_OVER_PREDICTED, (0, 1))
    return np.maximum(for_noise, for_fault)


def keep_to_input(
    images: FloatArray,
    failed: BoolArray,
    noise: ShotNoise,
    correction: Correction,
    restored: FloatArray,
    errors: FloatArray,
) -> None:
    """Move the healthy tubes of `restored`, and their standard `errors`, toward the input where need be."""
    trust = trust_in(correction)
    held = np.flatnonzero(trust < 1)

    def of_held(by_shot: FloatArray) -> FloatArray:
        return by_shot[held, None, None].astype(np.float32)

    # That share of a correction leaves the least error.
    for_noise = _NOISE_REMOVED * (quotient(correction.least_noise, correction.change) - _LEAST_NOISE_SHARE)
    kept = of_held(np.clip(for_noise, trust, 1))
    change, predicted = restored[held] - images[held], errors[held]
    blend = (images[held] + kept * change).clip(0)
    # Even an empty pixel's mean is uncertain, by about half an electron.
    scatter = of_held(noise.electronic) ** 2 + of_held(noise.electron) * (blend + of_held(noise.electron) / 4)
    beyond_noise = quotient(correction.change - _WITHIN_NOISE * correction.noise, correction.predicted)
    suspicion = of_held(np.interp(beyond_noise, _SUSPECT_OVER_PREDICTED, (0, 1)))
    # What is held back of a real fault stays in the answer, and is known no better than the network says.
    fault = suspicion * (1 - kept) ** 2 * (change**2 + of_held(beyond_noise.clip(0, 1)) ** 2 * predicted**2)
    blend_errors = of_held(trust) * predicted + (1 - of_held(trust)) * np.sqrt(scatter + fault)
    is_healthy = ~failed[held, None]
    restored[held] = np.where(is_healthy, blend, restored[held])
    errors[held] = np.where(is_healthy, blend_errors, predicted)
